-- Reads the LuaLS definitions in types/, which are the source of docs/reference.md.
local FILES = {
    'runtime', 'gconf', 'matrices', 'params', 'layers', 'equations', 'builtin_layers', 'networks', 'data', 'text',
    'speech', 'audio', 'decoding', 'recognition', 'training',
}

local texts = {}
for k, name in ipairs(FILES) do texts[k] = assert(io.open('types/' .. name .. '.lua')):read('*a') end
return dofile('lua/repl/definitions.lua')(texts)
