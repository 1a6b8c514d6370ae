-- Exports a layer with each function of the equations, in both precisions, and one whose weights go into a second file.
local cases = nerv.include('cases.lua')

local Functions = nerv.define('Functions', function(g, x)
    local wide, positive = 30 * x, x * x + 0.1
    local results = { g:log(positive), g:sqrt(positive), positive ^ 1.7, g:exp(x), g:gelu(3 * x, 'tanh') }
    for name in ('sigmoid tanh relu abs sin cos softplus silu gelu softmax log_softmax rowmax argmax'):gmatch('%S+') do
        table.extend(results, { g[name](g, x), g[name](g, wide) })
    end
    table.extend(results, { g:rms_norm('rms', x), g:layer_norm('norm', x), g:clip(wide, -2, 3), g:min(x, 0.2) })
    return g:concat(unpack(results)), g:time_max(x), g:linear('large', 600, x)
end)

for _, precision in ipairs({ 'Float', 'Double' }) do
    local Type = nerv['CuMatrix' .. precision]
    local layer = Functions('functions', { cumat_type = Type }, { dim_in = { 3 } })
    local metadata = { note = 'caf\233', words = { 'thé', '"' }, sizes = { width = 3 } }
    nerv.export_onnx(layer, precision .. '.onnx', { external_data = precision == 'Double', metadata = metadata })
    cases.write(precision, { Type = Type, widths = { 3 } }, function(ports) return nerv.apply(layer, ports) end)
end
