-- Runs an example that is a script until it has made its network, and exports that.
-- nerv scripts.lua NAME IDS SCRIPT [ARGS]...
local cases = nerv.include('cases.lua')
local name, ids, script = table.remove(arg, 1), tonumber(table.remove(arg, 1)), table.remove(arg, 1)

function nerv.Network(_, _, conf)
    nerv.export_onnx(conf.network, name .. '.onnx')
    nerv.export_onnx(conf.network, name .. '.step.onnx', { step = true })
    local inputs = { Type = nerv.MMatrixFloat, widths = { 1 }, ids = ids }
    for _, file in ipairs({ name, name .. '.step' }) do
        cases.write(file, inputs, cases.by_stream(conf.network, { outputs = { 'scores[1]' } }))
    end
    os.exit(0, true)
end

rawset(arg, 0, script)
nerv.include(script)
error('the script has made no network')
