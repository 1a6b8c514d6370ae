-- Decides which outputs of a config's network are minimised, and makes the errors for them (docs/training.md).
--
-- `loss_outputs` decides where it is given. Otherwise the first of these that fits an output does:
-- 1. It is no loss if it is wider than a column in a Trainer config, or comes from a layer that calls `g:minimize`.
-- 2. It is no loss if it feeds one, or only copies, scales or squashes a value that does.
-- 3. It is a loss if it comes from a built-in loss, or is a column that is computed from one.
-- 4. It is a loss if it comes from a recipe's layer that takes a target, or that has the form of a penalty.
-- 5. It is no loss in a network that calls `g:minimize`, and a loss if it is the only one left and there is no other.
-- The rest are unclear, which is an error unless a hook fills their `err_input`. So is a nonlinear function of a loss
-- that is an output too, as either of the two may be the one to minimise.
local errors = require('basics.errors')
local flatten, traits, upstream = require('network.flatten'), require('layers.traits'), require('network.upstream')

---@alias Role 'loss'|'prediction'|'unclear'

--- Follows a value back through built-in layers that only copy, scale or squash their one input.
---@param source Feeder
---@return Feeder
local function origin_of(source)
    local seen = {}
    while source.from and not seen[source.from] and traits.only_maps(source.from.layer) do
        seen[source.from], source = true, source.from.sources[1]
    end
    return source
end

local function is_same(a, b) return a.from == b.from and a.port == b.port end

--- Whether the value `source` is one of those that the leaf is computed from.
local function feeds(source, leaf)
    return upstream.any(leaf.sources, function(other) return is_same(other, source) end)
end

--- Whether the leaf compares a trained value with one that comes straight from the data.
local function takes_target(leaf)
    local kinds = {}
    for _, source in ipairs(leaf.sources) do
        kinds[upstream.is_trained(source)] = true
    end
    return kinds[true] and kinds[false] or false
end

--- Layers from `nerv.define` say themselves what their losses are, whatever they call their figures.
local function is_known_loss(leaf)
    return leaf ~= nil and traits.is_loss(leaf.layer) and not (leaf.layer._kind or {}).equations
end

--- Whether a leaf without parameters sums hidden values up into a column, as a penalty does. One that reads the scores
--- of a loss may as well make a prediction from them.
local function is_penalty(flat, leaf)
    if traits.has_params(leaf.layer) or leaf.dim_out[1] ~= 1 or (leaf.dim_in[1] or 1) == 1 then return false end
    for _, other in ipairs(flat.leaves) do
        local is_loss = is_known_loss(other) or not traits.is_built_in(other.layer) and takes_target(other)
        for _, scores in ipairs(is_loss and other.sources or {}) do
            if is_same(origin_of(scores), origin_of(leaf.sources[1])) then return false end
        end
    end
    return true
end

--- Whether a value is made from a built-in loss, or by a recipe's own layer that has the form of one.
local function is_like_loss(flat, source, seen)
    local leaf = origin_of(source).from
    if not leaf or seen[leaf] or flat.minimising[leaf.layer.id] then return false end
    seen[leaf] = true
    if is_known_loss(leaf) then return #leaf.dim_out == 1 end
    local is_own = not traits.is_built_in(leaf.layer)
    if is_own and #leaf.dim_out > 1 then return false end
    -- A column that is made from a loss, such as a weighted sum of several, is a loss too.
    for port, input in ipairs(leaf.dim_out[1] == 1 and leaf.sources or {}) do
        if leaf.dim_in[port] == 1 and #input.shifts == 0 and is_like_loss(flat, input, seen) then return true end
    end
    return is_own and (takes_target(leaf) or is_penalty(flat, leaf))
end

--- One of the values that may be minimised. A loss without an output has neither a source nor a port.
---@alias Sink {leaf: Leaf, source: Feeder|nil, port: integer|nil}

--- The others of `sinks` that an output, or what it is made from, feeds. Two on one loop do not count for each other.
---@param sinks Sink[]
---@return Sink[]
local function fed_by(output, sinks)
    local origin, fed = origin_of(output), {}
    for _, sink in ipairs(sinks) do
        local is_sibling = sink.source and is_same(origin_of(sink.source), origin)
        local is_mutual = sink.source and output.from and feeds(sink.source, output.from)
        if not is_mutual and feeds(is_sibling and output or origin, sink.leaf) then fed[#fed + 1] = sink end
    end
    return fed
end

--- Whether a value that is made from the loss `part` is surely a loss too: it is a weighted sum with that term, or it
--- has a target. Any other function of a loss may be a focal loss as well as a probability to look at.
local function replaces(source, part)
    local leaf = origin_of(source).from
    if is_known_loss(leaf) and leaf ~= part.from or takes_target(leaf) then return true end
    local open, seen = { source }, {}
    for _, term in ipairs(open) do
        if is_same(term, part) then return true end
        if term.from and not seen[term.from] and traits.is_linear(traits.class_of(term.from.layer, 'propagate')) then
            seen[term.from] = true
            table.extend(open, term.from.sources)
        end
    end
    return false
end

---@param eligible boolean[] by port, whether an output of that width can be a loss
---@return Role[]
local function infer_roles(flat, eligible)
    local roles, losses, candidates = {}, {}, {}
    for _, leaf in ipairs(flat.leaves) do
        local is_loss = #leaf.dim_out == 0 and (is_known_loss(leaf) or takes_target(leaf))
        losses[#losses + 1] = is_loss and { leaf = leaf } or nil
    end
    for port, output in ipairs(flat.outputs) do
        roles[port] = not (eligible[port] and output.from) and 'prediction'
            or is_like_loss(flat, output, {}) and 'loss'
            or next(flat.minimising) and 'prediction'
            or 'unclear'
        if roles[port] ~= 'prediction' then
            local sink = { leaf = output.from, source = output, port = port }
            table.insert(roles[port] == 'loss' and losses or candidates, sink)
        end
    end
    local left = {}
    for port, output in ipairs(flat.outputs) do
        local is_part = roles[port] == 'loss' and is_known_loss(origin_of(output).from)
        for _, sink in ipairs(fed_by(output, #losses > 0 and losses or candidates)) do
            roles[port] = 'prediction'
            if is_part and roles[sink.port] == 'loss' and not replaces(sink.source, origin_of(output)) then
                roles[sink.port] = 'unclear'
            end
        end
        left[#left + 1] = roles[port] == 'unclear' and port or nil
    end
    -- Where nothing else can be the loss, the one output that is left must be.
    if #losses == 0 and #left == 1 then roles[left[1]] = 'loss' end
    return roles
end

---@return Role[]
local function declared_roles(top, declared, ports)
    local what, roles = ('layer %s: loss_outputs'):format(tostring(top.id)), table.vector(ports, 'prediction')
    for _, port in ipairs(errors.expect(declared, 'table', what)) do
        roles[errors.expect_whole(port, 1, ports, what .. ': each port')] = 'loss'
    end
    return roles
end

---@class Objective
---@field roles Role[] by port
---@field chunk_errors table|nil by port, for chunks, which all have one size
---@field unfilled nerv.Matrix[] by port, the first matrix of an error as it was made
---@field top nerv.Layer
---@field flat table
---@field job Job
---@field ports PassPorts
local Objective = {}
Objective.__index = Objective

--- An unclear output starts with NaN, which shows later whether a hook has given it an error.
local ERRORS = { loss = 1, prediction = 0, unclear = 0 / 0 }

local function first_matrix(port) return type(port) == 'table' and port[1] or port end

--- The ids of the layers that call `g:minimize`. Their outputs are predictions, as their losses need none.
local function minimising_layers(network, flat)
    local ids = {}
    for _, figure in ipairs(network:figures()) do
        ids[figure.layer] = ids[figure.layer] or figure.is_loss or nil
    end
    for _, leaf in ipairs(flat.leaves) do
        if traits.is_built_in(leaf.layer) then ids[leaf.layer.id or false] = nil end
    end
    return ids
end

--- For a job whose network has started its pass.
---@param job Job
---@param ports PassPorts
---@return Objective
local function new(job, ports)
    local network, top = job.network, assert(job.model.top)
    local self = setmetatable({ job = job, ports = ports, unfilled = {}, top = top }, Objective)
    self.flat = flatten(top, 'the result of get_network', true)
    self.flat.minimising = minimising_layers(network, self.flat)
    local declared, eligible = top.lconf and top.lconf.loss_outputs, {}
    for port, width in ipairs(network.dim_out) do
        eligible[port] = width == 1 or job.takes_wide_losses or false
    end
    self.roles = declared and declared_roles(top, declared, #eligible) or infer_roles(self.flat, eligible)
    self.chunk_errors = not job.batches.is_whole and self:make_errors() or nil
    return self
end

--- The errors of all outputs. Hooks find those of a loss masked.
---@param lengths? integer[][] by port, for whole utterances
function Objective:make_errors(lengths)
    local network, made = self.job.network, {}
    for port, width in ipairs(network.dim_out) do
        local role = self.roles[port]
        local is_masked = role == 'loss' and width == 1 and self.job.has_hooks
        if is_masked then
            made[port] = lengths and self.ports:mask(lengths[port]) or network:masks()
        elseif role ~= 'prediction' or not lengths or self.job.has_hooks then
            made[port] = self.ports:allocate(width, lengths and lengths[port], ERRORS[role])
        end
        self.unfilled[port] = first_matrix(made[port])
    end
    return made
end

--- Sets `info.err_input` if it is missing, as soon as the outputs' lengths are known.
---@param info table
function Objective:add_errors(info)
    if info.err_input or not (self.job.do_train or self.job.has_hooks or self.chunk_errors) then return end
    info.err_input = self.chunk_errors or info.output_lengths and self:make_errors(info.output_lengths)
end

--- Before a backward pass, raises if an output may or may not be a loss, and no hook has given it an error.
---@param info table
function Objective:expect_settled(info)
    for port, role in ipairs(self.roles) do
        local first = role == 'unclear' and first_matrix((info.err_input or {})[port])
        if first and rawequal(first, self.unfilled[port]) and first:nrow() > 0 and first[0][0] ~= first[0][0] then
            errors.raise(
                'cannot tell whether output %d of %s, which comes from layer %s, is a loss or a prediction; list the '
                    .. 'outputs to minimise in the conf of %s, as in loss_outputs = {1}',
                port,
                tostring(self.top.id),
                self.flat.outputs[port].from.id,
                tostring(self.top.id)
            )
        end
    end
end

return new
