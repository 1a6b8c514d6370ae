-- nerv.stream: runs a causal model a step or a chunk at a time (docs/streams.md).
--
-- For each row it keeps the states, the frames that shifts and causal convolutions reach back to, the number of frames
-- so far, and the keys and values of each attention. The model is compiled once. Its kernels are recorded for each size
-- of call, and again when the keys need more room.
local nerv, errors, invocation = require('nerv'), require('basics.errors'), require('invocation')
local base, changes, runs = require('layers.base'), require('network.changes'), require('network.runs')
local matrices, new_part = require('matrix.classes'), require('network.stream_part')
local native, network = require('native.stream'), require('native.network')
local choose_outputs = require('network.outputs')

local OPTIONS = { clock = true, outputs = true }

--- A `nerv.Stream` with its private fields.
---@class OpenStream
---@overload fun(layer: nerv.Layer, options?: nerv.StreamOptions): nerv.Stream
---@field _name string for errors
---@field _flat table from `runs.flatten`
---@field _record table from `changes.record`
---@field _type_name string
---@field _state userdata
---@field _clock string the name of the streamed clock
---@field _steps StreamPart
---@field _opening StreamPart|nil
---@field _rows integer|nil nil until the first call
local Stream = nerv.class('nerv.Stream')

---@param layer nerv.Layer
---@param options? nerv.StreamOptions
function Stream:__init(layer, options)
    base.expect_layer(layer, 'nerv.stream: the first argument')
    options = errors.expect_options(options, OPTIONS, 'nerv.stream')
    local name = 'nerv.stream of ' .. base.name(layer)
    local flat = runs.flatten_to_compile(layer, name)
    if options.outputs ~= nil then choose_outputs(flat, options.outputs) end
    if #flat.outputs == 0 then
        errors.raise("%s: it has no output; return one, or name an inner one, as in outputs = { 'scores[1]' }", name)
    end
    local clock = options.clock ~= nil and errors.expect(options.clock, 'string', name .. ': clock') or nil

    flat.forward_only = true
    self._name, self._flat, self._record = name, flat, changes.record(flat)
    self._type_name = matrices.compute_type(layer.gconf or {}).__typename
    local parts
    self._state, self._clock, parts = native.compile(flat, self._type_name, clock, invocation.optimize)
    self._steps = new_part(parts[1], flat, self._type_name, true)
    self._opening = parts[2] and new_part(parts[2], flat, self._type_name, false)
end

--- Makes a stream of a layer or a graph, which needs no `init`.
---@param layer nerv.Layer
---@param options? nerv.StreamOptions
---@return nerv.Stream
function nerv.stream(layer, options) return Stream(layer, options) end

--- A matrix as it is, or a list of numbers as a column.
---@param what string for errors
---@return any
function Stream:_as_matrix(value, what)
    if type(value) ~= 'table' then return value end
    for k = 1, table.maxn(value) do
        if type(value[k]) ~= 'number' then
            errors.raise('%s: %s[%d] must be a number, not %s', self._name, what, k, errors.show(value[k]))
        end
    end
    return native.column(value, self._type_name)
end

--- Refuses a port that only the other of the two parts reads, and one that the layer does not have.
---@param part StreamPart
---@param inputs table by port
function Stream:_expect_ports(part, inputs)
    local count, other = #self._flat.inputs, part == self._steps and self._opening or self._steps
    if table.maxn(errors.expect(inputs, 'table', self._name .. ': the inputs')) > count then
        errors.raise('%s: it is given %d ports, but the layer has %d', self._name, table.maxn(inputs), count)
    end
    for _, port in ipairs(other ~= part and other.inputs or {}) do
        if inputs[port] ~= nil then
            local way = other == self._steps and 'is streamed, so give it to step or feed'
                or ("is not on the streamed clock '%s', so give it to start"):format(self._clock)
            errors.raise('%s: input %d %s', self._name, port, way)
        end
    end
    for _, port in ipairs(part.inputs) do
        if inputs[port] == nil then errors.raise('%s: input %d is missing, but it is needed', self._name, port) end
    end
    if changes.are_found(self._record, self._flat) then
        errors.raise('%s: its layers have been changed or rewired; make a new stream', self._name)
    end
end

--- Copies the sequences of the ports that a part reads into one matrix for each.
---@param part StreamPart
---@return nerv.Matrix[] ports in the order of `part.inputs`
---@return table<integer, integer[]> lengths by port of the layer
function Stream:_interleaved(part, inputs)
    self:_expect_ports(part, inputs)
    local ports, lengths = {}, {}
    for k, port in ipairs(part.inputs) do
        local what, sequences = ('inputs[%d]'):format(port), {}
        if type(inputs[port]) ~= 'table' then
            errors.raise('%s: %s must be a list of sequences, not %s', self._name, what, errors.show(inputs[port]))
        end
        local width = self._flat.inputs[port]
        for row, frames in ipairs(inputs[port]) do
            local is_empty = type(frames) == 'table' and next(frames) == nil
            sequences[row] = is_empty and nerv.get_type(self._type_name)(0, width)
                or self:_as_matrix(frames, ('%s[%d]'):format(what, row))
        end
        if #sequences < table.maxn(inputs[port]) then
            errors.raise('%s: %s[%d] is nil; a row without frames takes {}', self._name, what, #sequences + 1)
        end
        ports[k], lengths[port] = network.interleave(sequences, self._type_name, width, self._name .. ': ' .. what)
    end
    return ports, lengths
end

---@param part StreamPart
---@return nerv.Matrix[][] outputs by output of the stream, and by row
local function separated(part, ports)
    local lists, lengths = {}, network.output_lengths(part.plan)
    for k, port in ipairs(part.outputs) do lists[port] = network.separate(ports[k], lengths[k]) end
    return lists
end

--- Runs the steps. If that fails, the stream stays as it was.
---@return nerv.Matrix[] outputs in the order of `_steps.outputs`
function Stream:_advance(ports, lengths)
    local steps, rows = self._steps, self._rows
    if not rows then
        if self._opening and self._opening.leaves_context then
            errors.raise('%s: call start first, with input %s', self._name, table.concat(self._opening.inputs, ' and '))
        end
        rows = #lengths[steps.inputs[1]]
        native.clear(self._state, steps.plan, rows)
    end
    native.begin(self._state, steps.plan, lengths, #self._flat.inputs)
    local outputs = steps:run(ports)
    native.finish(self._state, steps.plan)
    self._rows = rows
    return outputs
end

--- Gives each row its next frames, and returns the outputs that they make due.
---@param inputs (nerv.Matrix|number[])[][] by port and row
---@return nerv.Matrix[][] outputs by port and row
function Stream:feed(inputs) return separated(self._steps, self:_advance(self:_interleaved(self._steps, inputs))) end

--- Gives each row one frame.
---@param ... nerv.Matrix|number[]|number|nil for each port, a row for each row of the stream
---@return nerv.Matrix|nil ... for each output, nil if no row is due
function Stream:step(...)
    local inputs, steps, ports, lengths = { ... }, self._steps, {}, {}
    self:_expect_ports(steps, inputs)
    for k, port in ipairs(steps.inputs) do
        local given, what = inputs[port], 'input ' .. port
        ports[k] = self:_as_matrix(type(given) == 'number' and { given } or given, what)
        if not matrices.is_matrix(ports[k]) then
            errors.raise('%s: %s must be a matrix or a list of numbers, not %s', self._name, what, errors.show(given))
        end
        lengths[port] = table.vector(ports[k]:nrow(), 1)
    end
    local results, outputs = {}, self:_advance(ports, lengths)
    for k, port in ipairs(steps.outputs) do
        results[port] = (outputs[k]:nrow() > 0 or self._rows == 0) and outputs[k] or nil
    end
    return unpack(results, 1, #self._flat.outputs)
end

--- Checks a row or a list of rows.
---@param what string for errors
---@return integer[]
function Stream:_checked_rows(rows, what)
    what = self._name .. ': ' .. what
    if (self._rows or 0) == 0 and not (type(rows) == 'table' and next(rows) == nil) then
        errors.raise('%s: it has no rows yet; its first call makes them', what)
    end
    if type(rows) ~= 'table' then return { errors.expect_whole(rows, 1, self._rows, what .. ': the row') } end
    local checked = {}
    for k = 1, table.maxn(rows) do
        checked[k] = errors.expect_whole(rows[k], 1, self._rows, ('%s: rows[%d]'):format(what, k))
    end
    return checked
end

--- Computes what comes from the ports that are not streamed, and starts the rows again.
---@param inputs (nerv.Matrix|number[])[][] by port and sequence
---@param rows? integer|integer[] the row of each sequence; by default the stream gets a row for each
---@return nerv.Matrix[][] outputs those that are not on the streamed clock
function Stream:start(inputs, rows)
    local opening = self._opening
    if not opening then return errors.raise('%s: all that it needs is streamed, so it has no start', self._name) end
    local ports, lengths = self:_interleaved(opening, inputs)
    local count, chosen = #lengths[opening.inputs[1]], rows ~= nil and self:_checked_rows(rows, 'start') or nil
    if chosen and #chosen ~= count then
        errors.raise('%s: start is given %d sequences for %d rows', self._name, count, #chosen)
    end
    local is_taken = {}
    for _, row in ipairs(chosen or {}) do
        is_taken[row] = not is_taken[row] or errors.raise('%s: start is given the row %d twice', self._name, row)
    end
    for _, port in ipairs(opening.inputs) do
        for k, length in ipairs(self._flat.clocks[port] == 'sequence' and lengths[port] or {}) do
            if length ~= 1 then
                errors.raise('%s: inputs[%d][%d] must have one row, not %d', self._name, port, k, length)
            end
        end
    end
    native.begin_opening(self._state, opening.plan, lengths, #self._flat.inputs)
    local outputs = separated(opening, opening:run(ports))
    native.finish_opening(self._state, opening.plan, chosen)
    self._rows = chosen and self._rows or count
    return outputs
end

--- Row k goes on from where the row `rows[k]` is. Rows may be repeated and left out.
---@param rows integer[]
function Stream:reorder(rows)
    rows = self:_checked_rows(errors.expect(rows, 'table', self._name .. ': reorder: the rows'), 'reorder')
    native.reorder(self._state, self._steps.plan, rows)
    self._rows = #rows
end

--- Starts those rows again, or all. They keep what `start` has given them.
---@param rows? integer|integer[]
function Stream:reset(rows)
    if rows == nil and not (self._rows and self._opening and self._opening.leaves_context) then
        native.clear(self._state, self._steps.plan, 0)
        self._rows = nil
        return
    end
    if rows == nil then
        rows = {}
        for row = 1, self._rows do rows[row] = row end
    end
    native.reset(self._state, self._steps.plan, self:_checked_rows(rows, 'reset'))
end

--- For each row, the frames that it has been fed, or those that it has given at an output port.
---@param output? integer
---@return integer[]
function Stream:lengths(output)
    if not self._rows then return {} end
    if output == nil then return native.lengths(self._state, self._steps.plan) end
    for k, port in ipairs(self._steps.outputs) do
        if port == output then return native.lengths(self._state, self._steps.plan, k) end
    end
    return errors.raise('%s: lengths: it streams no output %s', self._name, errors.show(output))
end
