std = 'luajit'
max_line_length = 120
exclude_files = { 'target', 'fuzz/.package', 'tests/files' }
-- Methods keep `self` whether or not they use it.
self = false

local table_extras = { fields = { 'tostring', 'val_to_str', 'key_to_str', 'vector', 'extend', 'connect' } }
files['lua'] = { globals = { table = table_extras } }
for _, folder in ipairs({ 'tests', 'examples', 'benches', 'templates' }) do
    files[folder] = { globals = { 'nerv', 'econf', 'gconf' }, read_globals = { 'check', table = table_extras } }
end
-- Definitions for editors have no bodies.
files['types'] = { globals = { 'nerv', 'econf', 'gconf', 'table' }, unused = false }

-- A function config defines these.
local config_globals = {
    'make_sublayer_repo', 'make_layer_repo', 'get_network', 'get_decode_network', 'get_global_transf', 'make_readers',
    'make_buffer', 'get_input_order', 'get_accuracy', 'print_stat',
}
local configs = { 'examples/digits/htk_dnn.lua', 'tests/speech', 'tests/kaldi', 'tests/defaults/regression.lua' }
for _, path in ipairs(configs) do
    files[path] = { globals = config_globals }
end

-- Penlight and LuaFileSystem set globals.
files['examples/scripts_2016'] = { globals = { 'arg', unpack(config_globals) } }
files['examples/scripts_2016'].read_globals = { 'lfs', 'dir', 'file', 'path', 'tablex' }

-- These are kept exactly as NERV's users write recipes, with globals, long lines and unused arguments.
files['tests/conformance'] = { globals = { 'check', 'zoo', 'Loner' }, max_line_length = false }
-- They write `not (x <= y)` to catch NaN.
files['tests/conformance'].ignore = { '581', '212' }
files['benches/workloads.lua'] = { max_line_length = false }
files['examples/step_lm'] = {
    globals = { 'get_global_conf', 'get_layers', 'get_connections' }, max_line_length = false, unused_args = false,
}
files['examples/trainer_lm'] = { max_line_length = false }
