-- Makes random inputs that suit a layer, for nerv.gradcheck (docs/own-layers.md).
--
-- They are three sequences of up to 13 frames, with values in ±1, or in 0.1 to 0.9 if the results are otherwise not
-- finite. A port that gets no error takes small ids, or rows with a single 1. A Lua layer whose `propagate` has no `t`
-- gets single frames, unless the network works across time.
local matrices, native, traits = require('matrix.classes'), require('native.network'), require('layers.traits')
local flatten, runs = require('network.flatten'), require('network.runs')

local samples = {}

--- Labels on a clock of their own are few, so that CTC can fit them into the frames, even after a stride.
local LONG, SHORT, SINGLE = { 13, 6, 9 }, { 3, 1, 2 }, { 1, 1, 1 }

--- Nothing tells the range of a port, so these are tried in turn. Ids start at 1, as 0 may be CTC's blank.
---@type {least_id: integer, most_id: integer, is_positive: boolean?, has_hidden_ids: boolean?}[]
samples.RANGES = {}
for _, kind in ipairs({ {}, { is_positive = true }, { has_hidden_ids = true } }) do
    for _, ids in ipairs({ { 1, 6 }, { 1, 2 }, { 1, 1 }, { 0, 0 } }) do
        table.insert(samples.RANGES, setmetatable({ least_id = ids[1], most_id = ids[2] }, { __index = kind }))
    end
end

--- What a layer's input ports take.
---@class InputFacts
---@field widths integer[]
---@field clocks string[]
---@field is_target table<integer, boolean> by port, whether it has ids or targets, and so gets no error
---@field is_stepless boolean whether it may keep only one step for its backward pass, as the layers of 2015 do

local function takes_no_step(layer)
    local info = debug.getinfo(layer.propagate, 'u')
    return info.nparams < 4 and not info.isvararg
end

---@param layer nerv.Layer
---@param name string for errors
---@return InputFacts
function samples.study(layer, name)
    local run = runs.compile({ network = layer, gconf = layer.gconf or {} }, name, 1, 1, false)
    local own = native.traits(run.flat)
    local facts = { widths = run.flat.inputs, clocks = own.input_clocks, is_target = {}, is_stepless = false }
    for port, takes_error in ipairs(native.has_errors(run.plan)) do facts.is_target[port] = not takes_error end
    for _, leaf in ipairs(flatten(layer, name, true).leaves) do
        local is_defined = leaf.layer._kind and not traits.is_built_in(leaf.layer)
        local target = traits.is_loss(leaf.layer) and not is_defined and leaf.sources[2]
        if target and not target.from then facts.is_target[target.port] = true end
        facts.is_stepless = facts.is_stepless or takes_no_step(leaf.layer)
    end
    facts.is_stepless = facts.is_stepless and not (own.has_state or own.looks_ahead or own.needs_whole)
    return facts
end

local function lengths_by_clock(facts)
    local lengths, count = { sequence = SINGLE }, 0
    for _, takes_targets in ipairs({ false, true }) do
        for port, clock in ipairs(facts.clocks) do
            if not lengths[clock] and facts.is_target[port] == takes_targets then
                local long = { LONG[1] - count % 4, LONG[2] + count, LONG[3] }
                lengths[clock] = facts.is_stepless and SINGLE or takes_targets and count > 0 and SHORT or long
                count = count + 1
            end
        end
    end
    return lengths
end

--- The generator of one sequence.
local function filler(width, is_target, range)
    if is_target and width == 1 then return function() return math.random(range.least_id, range.most_id) end end
    if is_target then
        local hot = {}
        return function(i, j)
            hot[i] = hot[i] or math.random(0, width - 1)
            return j == hot[i] and 1 or 0
        end
    end
    return function() return range.is_positive and 0.1 + 0.8 * math.random() or 2 * math.random() - 1 end
end

---@param facts InputFacts
---@param range table one of `RANGES`
---@param Type nerv.Matrix a class
---@return nerv.Matrix[][] inputs by port and sequence
---@return table<integer, boolean> is_target
function samples.draw(facts, range, Type)
    local inputs, is_target, lengths = {}, {}, lengths_by_clock(facts)
    for port, width in ipairs(facts.widths) do
        inputs[port], is_target[port] = {}, facts.is_target[port] or range.has_hidden_ids and width == 1
        for k, length in ipairs(lengths[facts.clocks[port]]) do
            inputs[port][k] = Type(length, width)
            inputs[port][k]:generate(filler(width, is_target[port], range))
        end
    end
    return inputs, is_target
end

--- Copies of a caller's inputs in that class. What is no matrix stays, for nerv.apply to complain of.
---@param given table by port, a list of sequences or just one
---@param Type nerv.Matrix
---@return nerv.Matrix[][]
function samples.convert(given, Type)
    local inputs = {}
    for port, list in pairs(given) do
        inputs[port] = {}
        for k, m in ipairs(type(list) == 'table' and list or { list }) do
            local host = matrices.is_matrix(m) and m:new_to_host()
            inputs[port][k] = host and Type(m:nrow(), m:ncol()) or m
            if host then inputs[port][k]:generate(function(i, j) return host[i][j] end) end
        end
    end
    return inputs
end

return samples
