-- The tensors of nn.LSTM, nn.GRU and nn.RNN, and of their Cell forms (docs/pytorch.md).
local layouts = require('pytorch.layouts')

local recurrent = {}

local function view(module, name, scope) return layouts.view((module.find(name, scope))) end

--- One gate: its weights on the input, its weight on the state, and its bias. Where PyTorch's two biases add up, we
--- keep only their sum, and there is no `state_bias`.
---@param state integer the number of the weight on the state
---@param input integer that of the first weight on an input
local function gate(module, place, scope, state, input)
    local inputs = input < state and { view(module, 'ltp' .. input, scope) }
        or layouts.weights(module, place, scope, input)
    return { inputs = inputs, state = view(module, 'ltp' .. state, scope), bias = view(module, 'bp', scope) }
end

--- By kind: the gates in PyTorch's order, and whether the recipe wires the recurrence. Nil if it is refused.
local GATES = {}

function GATES.lstm(module, place)
    local is_wired = module.find('bp', 'inputGateL') ~= nil
    if is_wired and module.find('ltp3', 'inputGateL') or not is_wired and module.find('ltp2', 'inputGate') then
        return place.refuse(module, "has peepholes, which PyTorch's LSTM has not; make it with peephole = false")
    end
    local gates = {}
    for k, scope in ipairs({ 'inputGate', 'forgetGate', 'mainAffine', 'outputGate' }) do
        gates[k] = is_wired and gate(module, place, scope .. 'L', 2, 1)
            or gate(module, place, scope, 1, k == 3 and 2 or 3)
    end
    return gates, is_wired
end

function GATES.gru(module, place)
    if not module.find('bp', 'stateAffine') then
        return place.refuse(module, "is a GRU with another equation than PyTorch's; make it with pytorch = true")
    end
    local reset, update = gate(module, place, 'resetGate', 2, 1), gate(module, place, 'updateGate', 2, 1)
    local candidate = { inputs = { view(module, 'ltp', 'inputAffine') }, bias = view(module, 'bp', 'inputAffine') }
    candidate.state, candidate.state_bias = view(module, 'ltp', 'stateAffine'), view(module, 'bp', 'stateAffine')
    return { reset, update, candidate }, module.is_wired
end

function GATES.rnn(module, place)
    if module.activation ~= 'nerv.TanhLayer' and module.activation ~= 'nerv.ReluLayer' then
        local reason = "has the activation %s, but PyTorch's RNN has only nerv.TanhLayer and nerv.ReluLayer"
        return place.refuse(module, reason:format(module.activation))
    end
    return { gate(module, place, 'main', 1, 2) }, false
end

---@param module Module
---@return boolean
function recurrent.is_cell(module) return GATES[module.kind] ~= nil end

local function add_tensors(tensors, module, gates, suffix, optional)
    local inputs, states, biases, state_biases = {}, {}, {}, {}
    for k, each in ipairs(gates) do
        inputs[k], states[k] = each.inputs, { each.state }
        biases[k], state_biases[k] = { each.bias }, { each.state_bias or each.bias }
    end
    local second_bias = layouts.vector('bias_hh' .. suffix, state_biases, optional)
    for k, block in ipairs(second_bias.blocks) do block.adds = not gates[k].state_bias end
    local projection = view(module, 'ltp', 'projection')
    table.extend(tensors, {
        layouts.matrix('weight_ih' .. suffix, inputs),
        layouts.matrix('weight_hh' .. suffix, states),
        layouts.vector('bias_ih' .. suffix, biases, optional),
        second_bias,
        projection and layouts.matrix('weight_hr' .. suffix, { { projection } }),
    })
end

--- The tensors of one module of PyTorch's.
---@param cells Module[] from the lowest layer up, with each reversed one after its forward partner
---@param place TorchPlace
---@return Tensor[]
function recurrent.stack(cells, place)
    local tensors, optional, level = {}, {}, -1
    local has_forward = false
    for _, cell in ipairs(cells) do has_forward = has_forward or not cell.reversed end
    for k, cell in ipairs(cells) do
        local gates, is_wired = GATES[cell.kind](cell, place)
        -- A module that PyTorch runs on flipped sequences must be asked for by name.
        local is_second = cell.reversed and (has_forward or not place.is_named)
        if is_second and (k == 1 or cells[k - 1].reversed) then
            place.refuse(cell, "is reversed, so list it after its forward layer, as in names = { lstm = { 'forward', "
                .. "'backward' } }")
        end
        level = is_second and level or level + 1
        local is_cell_form = #cells == 1 and (place.has('weight_ih') or is_wired and not place.has('weight_ih_l0'))
        local suffix = is_cell_form and '' or '_l' .. level .. (is_second and '_reverse' or '')
        if gates then add_tensors(tensors, cell, gates, suffix, optional) end
    end
    return tensors
end

return recurrent
