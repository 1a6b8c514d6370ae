-- The first chunk to run. Loads the library, and then does what the command line asks.
local natives, load_chunk, invocation = ...

-- The library has its own copy of the standard globals and its own `require`, so it works whatever a recipe
-- assigns to `type` or `next`, and takes no module name from the recipe.
local environment, loaded = {}, { invocation = invocation }
for _, name in ipairs({ 'ffi', 'bit', 'jit.util', 'string.buffer' }) do loaded[name] = require(name) end
for name, value in pairs(_G) do environment[name] = value end
setfenv(1, environment)

local function load_module(name)
    local part = name:match('^native%.(.*)')
    if not part then return setfenv(load_chunk(name), environment)() or true end
    local functions = {}
    for key, native in pairs(natives[part]) do
        functions[key] = type(native) == 'table' and native.raw or environment.require('basics.errors').wrap(native)
    end
    return functions
end

function environment.require(name)
    loaded[name] = loaded[name] or load_module(name)
    return loaded[name]
end

local nerv = require('nerv')
_G.nerv, _G.econf = nerv, { use_cpu = invocation.use_cpu }
for _, name in ipairs({ 'nerv', 'libnerv', 'htk_io', 'kaldi_io' }) do package.loaded[name] = nerv end

for _, name in ipairs({
    'basics.class', 'basics.utilities', 'basics.tables', 'basics.options', 'matrix.classes', 'params.classes',
    'params.repo', 'files.chunks', 'files.params', 'data.frame_buffers', 'data.seq_buffer', 'data.utterance_buffer',
    'layers.builtin', 'equations.define', 'layers.repo', 'graphs.classes', 'network.class', 'network.apply',
    'speech.readers', 'speech.utils', 'speech.writer', 'speech.nnet1.converted', 'text.reader', 'text.csv_reader',
    'dist', 'train.trainer', 'model.memory', 'model.trained', 'mistakes.keys', 'mistakes.explain',
    'debugging.gradcheck', 'debugging.summary', 'pytorch.exchange',
    'network.stream', 'matrix.draw', 'speech.edits', 'decoding.ngrams', 'decoding.decoder', 'audio.reader',
    'recognition.recogniser', 'export.onnx',
}) do require(name) end

return require('command').run(invocation)
