-- Exports random networks into the current folder, whole and as one step, beside what nerv computes.
-- nerv random.lua FIRST_SEED LAST_SEED
local cases, clocks = nerv.include('cases.lua'), nerv.include('../random/clocks.lua')
local draw_stack = nerv.include('../random/stacks.lua')
local networks = clocks.networks
-- The streams' module would define the classes of networks.lua once more.
local include = nerv.include
function nerv.include(name) return name == 'networks.lua' and networks or include(name) end
local streams = include('../random/streams.lua')

--- Nothing else may keep a model from being exported.
local REFUSALS = { 'is written with matrix methods', 'gives a CTC loss', 'looks ahead' }

local function is_exported(layer, name, step)
    local ok, problem = pcall(nerv.export_onnx, layer, name .. '.onnx', { step = step })
    for _, refusal in ipairs(REFUSALS) do
        if not ok and problem:find(refusal, 1, true) then return false end
    end
    return ok or error(name .. ': ' .. problem)
end

--- Batch normalisation starts as the identity, which would hide a mistake.
local function disturb(layer)
    for _, param in ipairs(networks.sorted_params(layer)) do
        if param.id:find('_mean$') or param.id:find('_variance$') or param.id:find('_gain$') then
            param.trans:generate(function() return 0.5 + math.random() end)
        end
    end
    return layer
end

--- Unlike nerv.apply, a network heeds its `nn_act_default`.
local function by_network(network)
    return function(ports)
        local rows, steps, info = #ports[1], ports[1][1]:nrow(), { input = {}, lengths = {}, do_train = false }
        for port, sequences in ipairs(ports) do
            info.input[port], info.lengths[port] = sequences[1]:create(rows * steps, sequences[1]:ncol()), {}
            for row, m in ipairs(sequences) do
                info.lengths[port][row] = steps
                for t = 0, steps - 1 do info.input[port]:copy_from(m, t, t + 1, t * rows + row - 1) end
            end
        end
        network:mini_batch_init(info)
        network:propagate()
        local outputs = {}
        for port, whole in ipairs(info.output) do
            outputs[port] = {}
            for row = 1, rows do
                outputs[port][row] = whole:create(steps, whole:ncol())
                for t = 0, steps - 1 do outputs[port][row]:copy_from(whole, t * rows + row - 1, t * rows + row, t) end
            end
        end
        return outputs
    end
end

local function by_apply(layer)
    return function(ports) return nerv.apply(layer, ports) end
end

local function try(name, layer, Type, compute, step)
    if not is_exported(layer, name, step) then return end
    local traits = nerv.Network('traits', layer.gconf, { network = layer.network or layer }):traits()
    cases.write(name, { Type = Type, widths = traits.input_widths, clocks = traits.input_clocks }, compute)
end

for seed = tonumber(arg[1]), tonumber(arg[2]) do
    math.randomseed(seed)
    local Type = seed % 2 == 0 and nerv.CuMatrixFloat or nerv.CuMatrixDouble
    local network = networks.draw(false)
    try('network' .. seed, network, nerv.CuMatrixDouble, by_network(network))
    try('network' .. seed .. '.step', network, nerv.CuMatrixDouble, by_network(network), true)

    local clocked = disturb(clocks.draw(false, Type))
    try('clocks' .. seed, clocked, Type, by_apply(clocked))

    local causal = disturb(streams.draw(Type))
    try('causal' .. seed, causal, Type, by_apply(causal))
    try('causal' .. seed .. '.step', causal, Type, cases.by_stream(causal, nil, #causal.dim_in > 1), true)

    local stack = draw_stack({ cumat_type = Type }).network
    try('stack' .. seed, stack, Type, by_apply(stack))
end
