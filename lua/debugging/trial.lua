-- A layer on fixed inputs, as one number and that number's gradients, for nerv.gradcheck (docs/own-layers.md).
--
-- The number is the sum of the layer's losses, and of its outputs times random weights.
--
-- The layer runs in training mode, with dropout's masks held. A gradient that shows only in a recipe's `update` is
-- taken from the step of plain SGD with `gconf.lrate = 1`.
local nerv, generators, traits = require('nerv'), require('train.generators'), require('layers.traits')
local foreign, params_of, pending = require('network.foreign'), require('layers.members'), require('params.pending')
local updating = require('styles.arity')

---@class Trial
---@field layer nerv.Layer
---@field flat table an open flattening of the layer
---@field inputs nerv.Matrix[][]
---@field stream table the random state that each pass starts from, which holds dropout's masks
---@field losses {layer: nerv.Layer, field: string}[] the totals that send errors by themselves
---@field weights nerv.Matrix[][] on the host, by output port and sequence
---@field errors nerv.Matrix[][] what the backward pass gets for those
---@field value number
---@field magnitude number the sum of the sizes of the value's terms, which says how large its rounding errors are
local Trial = {}
Trial.__index = Trial

local function find_losses(flat)
    local losses, seen = {}, {}
    for _, leaf in ipairs(flat.leaves) do
        local layer = leaf.layer
        local definition = not seen[layer] and layer._definitions and layer._definitions[layer._kind]
        for _, figure in ipairs(definition and definition.minimises and definition.figures or {}) do
            losses[#losses + 1] = figure.is_loss and { layer = layer, field = figure.sum_field } or nil
        end
        if not seen[layer] and #leaf.dim_out == 0 and not (definition and definition.minimises) then
            losses[#losses + 1] = { layer = layer, field = layer.total_mse and 'total_mse' or 'total_ce' }
        end
        seen[layer] = true
    end
    return losses
end

local function weighted_sum(m, weights)
    local host, sum, magnitude = m:new_to_host(), 0, 0
    for i = 0, host:nrow() - 1 do
        local row, factors = host[i], weights and weights[i]
        for j = 0, host:ncol() - 1 do
            local term = row[j] * (factors and factors[j] or 1)
            sum, magnitude = sum + term, magnitude + math.abs(term)
        end
    end
    return sum, magnitude
end

function Trial:run()
    for _, loss in ipairs(self.losses) do loss.layer[loss.field] = 0 end
    generators.restore(self.stream)
    return nerv.apply(self.layer, self.inputs, { do_train = true })
end

--- The number, with the inputs and the parameters as they are now.
---@return number value
---@return number magnitude
function Trial:measure()
    local outputs, value, magnitude = self:run(), 0, 0
    for port, list in ipairs(outputs) do
        for k, m in ipairs(list) do
            local sum, size = weighted_sum(m, self.weights[port][k])
            value, magnitude = value + sum, magnitude + size
        end
    end
    for _, loss in ipairs(self.losses) do
        value, magnitude = value + loss.layer[loss.field], magnitude + math.abs(loss.layer[loss.field])
    end
    return value, magnitude
end

--- A SoftmaxCELayer gives log p, and answers as for -log p. A recipe's own cross entropy may do the same, and like the
--- losses of 2015 it may take its error to be 1.
local function habits_of(source, list)
    local layer = source.from and source.from.layer
    if not (layer and traits.is_loss(layer)) then return false, false end
    if traits.ancestor(layer) == 'SoftmaxCELayer' then return true, false end
    if layer._kind then return false, false end
    return layer.total_ce ~= nil and list[1] ~= nil and weighted_sum(list[1]) < 0, true
end

---@param layer nerv.Layer
---@param flat table
---@param inputs nerv.Matrix[][]
---@return Trial
local function new(layer, flat, inputs)
    local self = setmetatable({ layer = layer, flat = flat, inputs = inputs, weights = {}, errors = {} }, Trial)
    self.losses, self.stream = find_losses(flat), generators.save()
    for port, list in ipairs((self:run())) do
        local is_reversed, takes_one = habits_of(flat.outputs[port], list)
        self.weights[port], self.errors[port] = {}, {}
        for k, m in ipairs(list) do
            local err = m:create()
            err:generate(function() return takes_one and 1 or 2 * math.random() - 1 end)
            local weights = err:new_to_host()
            -- A built-in loss may also feed layers that send it true derivatives, so there the error is turned round.
            local turned = is_reversed and (takes_one and weights or err)
            if turned then turned:add(turned, turned, -1, 0) end
            self.weights[port][k], self.errors[port][k] = weights, err
        end
    end
    self.value, self.magnitude = self:measure()
    return self
end

local function copy_of(m)
    local copy = m:create()
    copy:copy_from(m)
    return copy
end

--- The parameters whose gradients show only in the step that a recipe's `update` takes.
local function find_hidden(run)
    local hidden = {}
    for _, leaf in ipairs(run.in_lua) do
        local is_recipes = leaf.layer.update and not updating.is_ours(leaf.layer.update)
        for _, param in ipairs(params_of(leaf.layer)) do
            local has_sum = pending.state(param) ~= 'none' or rawget(param, 'correction_acc')
            hidden[param] = hidden[param] or leaf.updates_by_step or not has_sum and (is_recipes or nil) or nil
        end
    end
    return hidden
end

--- Runs the backward pass.
---@param params nerv.MatrixParam[]
---@return nerv.Matrix[][] input_errors
---@return table<nerv.Param, nerv.Matrix> gradients
---@return table<nerv.Param, boolean> is_from_update
function Trial:differentiate(params)
    local input_errors, gradients = select(2, self:run())(self.errors), {}
    local run = rawget(self.layer, '_applied')
    local hidden, before = find_hidden(run), {}
    for _, param in ipairs(params) do
        gradients[param] = not hidden[param] and copy_of(pending.sum(param)) or nil
    end
    if not next(hidden) then return input_errors, gradients, hidden end
    for _, param in ipairs(table.connect(params, foreign.params(run.in_lua))) do
        before[param] = param.trans and copy_of(param.trans)
    end
    run.training:update(self.layer.gconf or {}, 1, nil, nil, 1)
    for param, values in pairs(before) do
        if hidden[param] then
            gradients[param] = values:create()
            gradients[param]:add(values, param.trans, 1, -1)
        end
        param.trans:copy_from(values)
    end
    return input_errors, gradients, hidden
end

return new
