-- The REPL's loop: it reads a chunk, runs it, and shows its values (docs/daily.md).
local command, invocation, native = require('command'), require('invocation'), require('native.repl')
local complete, display, help = require('repl.completion'), require('repl.display'), require('repl.help')

local function print_help(topic) print(help.text(topic)) end

--- The name that a line such as `?nerv.apply` asks about.
local function topic_of(line)
    local is_bare_call = line:find('^%s*help%s*$') and rawget(_G, 'help') == print_help
    return is_bare_call and '' or line:match('^%s*%?%s*(.-)%s*$')
end

--- A call right after `return` would leave no frame, and its error would then name a line of this file.
local function load_expression(text)
    local plain = command.load_text('return ' .. text, '=stdin')
    return plain and command.load_text('return (function(...) return ... end)(' .. text .. '\n)', '=stdin') or plain
end

--- Reads lines until they make a chunk. An expression stands for showing it. Ctrl-C starts afresh.
---@return boolean|nil more, function|nil chunk, string|nil problem
local function read_chunk()
    local text
    while true do
        local line = native.read_line(text and '>> ' or '> ', complete)
        if line == nil then return nil end
        local topic = line and not text and topic_of(line)
        if topic then return true, function() print_help(topic) end end
        text = line and (text and text .. '\n' or '') .. line or nil
        if text then
            local chunk, problem = load_expression((text:gsub('^=', ''))), nil
            if not chunk then chunk, problem = command.load_text(text, '=stdin') end
            if chunk or not tostring(problem):find("'<eof>'$") then return true, chunk, problem end
        end
    end
end

local function show(...)
    local texts, separator = {}, '\t'
    for k = 1, select('#', ...) do
        texts[k] = display((select(k, ...)))
        if texts[k]:find('\n') then separator = '\n' end
    end
    if #texts > 0 then print(table.concat(texts, separator)) end
end

---@param run_chunk fun(chunk: function|nil, problem: string|nil) runs the one, or reports the other
return function(run_chunk)
    if rawget(_G, 'help') == nil then rawset(_G, 'help', print_help) end
    if invocation.on_terminal then io.stderr:write('Tab completes a name, ?name explains it, and Ctrl-D leaves.\n') end
    for _, chunk, problem in read_chunk do
        -- Where a pipe feeds the session, Ctrl-C ends it as it ends a script.
        if invocation.on_terminal then native.begin_chunk() end
        -- A traceback would name the chunk after a variable that it is called through.
        run_chunk(chunk and function() show(select(1, chunk)()) end, problem)
        native.end_chunk()
    end
end
