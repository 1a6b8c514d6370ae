-- Gives the layers on top of a SoftmaxCELayer their true derivative (docs/layers.md).
--
-- That layer outputs log p, but answers an error as if it had output -log p. NERV's recipes count on this where the
-- value goes to an output, through linear layers, or into a layer with a backward pass of its own. A derived backward
-- pass sends the derivative by log p, so its error has to be reversed once on its way down.
--
-- A product with data counts as linear. Two cases have no right sign, and are errors where a true derivative is needed:
-- a linear layer mixes log p with other values and the mixture also goes where NERV's sign is expected, or a subclass
-- overrides a pass of SoftmaxCELayer.
local errors, derived, traits = require('basics.errors'), require('layers.derived'), require('layers.traits')
local upstream = require('network.upstream')

local signs = {}

--- For each node of a graph, the input ports whose errors are reversed, or for a nested graph such a table again.
---@alias Reversals table<Node, table<integer, true>|Reversals>

--- What the backward pass of `leaf` does with the error of one input.
---@return 'own'|'linear'|'derived'|'none'
local function treatment(leaf, port)
    if leaf.label == port then return 'none' end
    if not derived.kind_of(leaf.layer.back_propagate) or rawget(leaf.layer, '_unfolded') then return 'own' end
    local class = traits.class_of(leaf.layer, 'back_propagate')
    if class ~= 'ElemMulLayer' then return traits.is_linear(class) and 'linear' or 'derived' end
    -- A product with data, such as a weight for each frame, is linear. A product with another loss is not.
    local factor = leaf.sources[3 - port]
    local function is_loss(source) return source.from and traits.is_loss(source.from.layer) end
    return (upstream.any({ factor }, is_loss) or upstream.is_trained(factor)) and 'derived' or 'linear'
end

--- For each leaf whose outputs are nothing but log-probabilities, copied or scaled, a SoftmaxCELayer that gives them.
local function find_carriers(flat)
    local loss_of = {}
    for _, leaf in ipairs(flat.leaves) do
        if traits.ancestor(leaf.layer) == 'SoftmaxCELayer' and #leaf.dim_out > 0 then loss_of[leaf] = leaf end
    end
    for _, leaf in ipairs(next(loss_of) and flat.leaves or {}) do
        local is_linear, is_trained = traits.is_linear(traits.class_of(leaf.layer, 'back_propagate'))
        local loss = is_linear and not is_trained
        for _, source in ipairs(leaf.sources) do
            loss = loss and loss_of[source.from or false]
        end
        loss_of[leaf] = loss_of[leaf] or loss or nil
    end
    return loss_of
end

--- For each leaf, the ports that read it. The network's outputs are readers without a leaf.
local function find_readers(flat)
    local readers = {}
    for _, leaf in ipairs(flat.leaves) do
        readers[leaf] = {}
    end
    for _, reader in ipairs(table.connect(flat.leaves, { { sources = flat.outputs } })) do
        for port, source in ipairs(reader.sources) do
            if source.from then table.insert(readers[source.from], { leaf = reader.layer and reader, port = port }) end
        end
    end
    return readers
end

--- Follows a value from one port through linear layers.
---@return Leaf|nil derived_end a layer that it reaches whose backward pass is derived
---@return boolean has_other_end whether it also reaches an output, or a backward pass of the recipe's
local function find_ends(start, readers)
    local open, seen, derived_end, has_other_end = { start }, {}, nil, false
    for _, reader in ipairs(open) do
        local kind = reader.leaf and treatment(reader.leaf, reader.port) or 'own'
        if kind == 'derived' then derived_end = derived_end or reader.leaf end
        if kind == 'own' then has_other_end = true end
        if kind == 'linear' and not seen[reader.leaf] then
            seen[reader.leaf] = true
            table.extend(open, readers[reader.leaf])
        end
    end
    return derived_end, has_other_end
end

local function expect_reversible(loss, leaf, top, has_other_end)
    if has_other_end then
        errors.raise(
            'layer %s cannot get its true derivative: layer %s mixes the output of the SoftmaxCELayer %s with other '
                .. 'values, and that mixture is also used with the reversed sign; give %s a copy of %s to itself',
            top.id, leaf.id, loss.id, top.id, leaf.id
        )
    end
    if not (traits.class_of(loss.layer, 'propagate') and traits.class_of(loss.layer, 'back_propagate')) then
        errors.raise(
            'layer %s cannot get its true derivative: layer %s overrides a pass of SoftmaxCELayer, so the sign of its '
                .. 'error is not known; give %s a back_propagate of its own',
            top.id, loss.id, top.id
        )
    end
end

--- The entry of `reversals` for a place of network/flatten.lua. With `makes`, it is made if need be.
---@param reversals Reversals
---@param makes? boolean
---@return table|nil
function signs.at(reversals, place, makes)
    if not place.parent then return reversals end
    local outer = signs.at(reversals, place.parent, makes)
    if outer and makes then outer[place.node] = outer[place.node] or {} end
    return outer and outer[place.node]
end

--- While nerv.gradcheck sets this, every layer that reads a SoftmaxCELayer sends it the true derivative.
signs.are_true = false

local function true_reversals(flat)
    local reversals = {}
    for _, leaf in ipairs(flat.leaves) do
        for port, source in ipairs(leaf.sources) do
            local is_loss = source.from and traits.ancestor(source.from.layer) == 'SoftmaxCELayer'
            if is_loss then signs.at(reversals, leaf, true)[port] = true end
        end
    end
    return reversals
end

--- Where errors are reversed inside a layer. Raises if no choice of such places gives the true derivative.
---@param root nerv.Layer
---@return Reversals
function signs.reversals(root)
    local flat, reversals = require('network.flatten')(root, 'graph ' .. tostring(root.id), true), {}
    if signs.are_true then return true_reversals(flat) end
    local loss_of = find_carriers(flat)
    local readers = next(loss_of) and find_readers(flat)
    for _, leaf in ipairs(flat.leaves) do
        local passes_on = loss_of[leaf] and loss_of[leaf] ~= leaf
        for port, source in ipairs(passes_on and {} or leaf.sources) do
            local loss = loss_of[source.from or false]
            local top, has_other_end
            if loss then top, has_other_end = find_ends({ leaf = leaf, port = port }, readers) end
            if top then
                expect_reversible(loss, leaf, top, has_other_end)
                signs.at(reversals, leaf, true)[port] = true
            end
        end
    end
    return reversals
end

--- Tells a nested graph its part of the outer graph's reversals, as it cannot see what its ports are connected to.
local told = setmetatable({}, { __mode = 'k' })

--- Calls a layer's backward pass.
---@param own table|nil its entry of the reversals
function signs.back_propagate(layer, own, bp_err, next_bp_err, ...)
    local is_graph = rawget(layer, '_wiring') ~= nil
    told[layer] = is_graph and (own or {}) or nil
    layer:back_propagate(bp_err, next_bp_err, ...)
    told[layer] = nil
    if not own then return end
    for port, err in pairs(next_bp_err or {}) do
        if own[port] then err:add(err, err, -1, 0) end
    end
end

--- The reversals for a direct call of a graph's backward pass.
---@return Reversals
function signs.for_call(owner)
    if told[owner] then return told[owner] end
    owner._wiring.reversals = owner._wiring.reversals or signs.reversals(owner)
    return owner._wiring.reversals
end

return signs
