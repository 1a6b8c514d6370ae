-- Traces an id that a layer has refused back to its utterance (docs/data.md).
local errors, tables, classes = require('basics.errors'), require('basics.tables'), require('matrix.classes')
local origins, steps_of = require('data.origins'), require('native.speech_tools').steps

local tracing = {}

--- Something that can say where an id came from.
---@class Tracer
---@field trace fun(self: Tracer, id: number, step: integer|nil, row: integer|nil): string[]

--- The tracer of the latest mini-batch. It is held weakly, as it holds a buffer's frames.
local latest = setmetatable({}, { __mode = 'v' })

--- Called for each mini-batch.
---@param tracer Tracer
function tracing.follow(tracer) latest.tracer = tracer end

local function is_same_number(a, b) return a == b or a ~= a and b ~= b end

local function column_on_host(m)
    return classes.is_matrix(m) and m:ncol() == 1 and (m.new_to_host and m:new_to_host() or m) or nil
end

--- The first real cell of a slot that holds `id`, or the given cell if that holds it.
---@return {step: integer, row: integer, is_given: boolean}|nil
local function find_cell(steps, seq_length, id, step, row)
    local first
    for t, m in ipairs(steps) do
        local column = column_on_host(m)
        for k = 1, column and column:nrow() or 0 do
            if column and (not seq_length or t <= seq_length[k]) and is_same_number(column[k - 1][0], id) then
                if t == step and k == row then return { step = t, row = k, is_given = true } end
                first = first or { step = t, row = k, is_given = false }
            end
        end
    end
    return first
end

local function sentence(slot, frame, name, reader_number)
    return ('slot %s has it at frame %d of %s of reader %d'):format(errors.show(slot), frame, name, reader_number)
end

--- The `trace` of our buffers' states, which keep their last mini-batch as `batch`, `rows`, and `seq_length` or
--- `lengths` by slot. Their `locate` gives a cell's frame, from 0, and its utterance's number and key.
function tracing.trace_batch(state, id, step, row)
    local exact, others = {}, {}
    for _, source in ipairs(state.group.sources) do
        for _, slot in ipairs(source.slots) do
            local steps, lengths = state.batch[slot], state.lengths and state.lengths[slot] or state.seq_length
            if classes.is_matrix(steps) then steps = state.rows and steps_of(steps, state.rows) or { steps } end
            local cell = type(steps) == 'table' and find_cell(steps, lengths, id, step, row)
            if cell then
                local frame, number, key = state:locate(source, cell.step, cell.row)
                local name = origins.name(source.reader, number, key)
                table.insert(cell.is_given and exact or others, sentence(slot, frame, name, source.number))
            end
        end
    end
    return #exact > 0 and exact or others
end

--- A recipe's own buffer does not tell where its rows are from. A Tap stands between it and its readers, and notes
--- where each value of each column first came.
---@class Tap: Tracer
local Tap = {}
Tap.__index = Tap

--- Targets that are not ids may all differ, and would fill the memory.
local MOST_FRACTIONS = 1000

--- For each function that a Tap has put in place of `get_data`, the one that it calls.
tracing.tapped = setmetatable({}, { __mode = 'k' })

local function note_column(seen, column, calls, key)
    for t = 0, column:nrow() - 1 do
        local value = column[t][0]
        local entry, is_fraction = value == value and value or 'nan', value % 1 ~= 0
        if not seen[entry] and not (is_fraction and seen.fractions == MOST_FRACTIONS) then
            seen[entry], seen.fractions = { t, calls, key }, seen.fractions + (is_fraction and 1 or 0)
        end
    end
    return seen
end

local function note_columns(source, utterance, key)
    for slot, m in pairs(utterance) do
        local column = column_on_host(m)
        source.seen[slot] = column and note_column(source.seen[slot] or { fractions = 0 }, column, source.calls, key)
    end
end

---@param readers table[]
---@return Tap
function tracing.tap(readers)
    local tap = setmetatable({}, Tap)
    for k, reader in ipairs(readers) do
        local get_data = type(reader) == 'table' and reader.get_data
        if type(get_data) == 'function' then
            local source = { number = k, calls = 0, wrapped_calls = 0, seen = {}, tapped = reader }
            source.own_field = rawget(reader, 'get_data')
            local function listen(...)
                local utterance, key = origins.read(source, get_data, ...)
                source.calls = source.calls + 1
                if type(utterance) == 'table' then note_columns(source, utterance, key) end
                return utterance
            end
            tap[#tap + 1], tracing.tapped[listen] = source, get_data
            rawset(reader, 'get_data', listen)
        end
    end
    return tap
end

function Tap:remove()
    for k = #self, 1, -1 do rawset(self[k].tapped, 'get_data', self[k].own_field) end
end

function Tap:trace(id)
    local found = {}
    for _, source in ipairs(self) do
        for _, slot in ipairs(tables.sorted_keys(source.seen)) do
            local frame, number, key = unpack(source.seen[slot][id == id and id or 'nan'] or {})
            found[#found + 1] = frame and sentence(slot, frame, origins.name(source.tapped, number, key), source.number)
        end
    end
    return found
end

--- Where an id that a layer has refused in the latest mini-batch came from, or nil.
---@param id number|nil
---@param step? number
---@param row? number
---@return string|nil
function tracing.origin(id, step, row)
    local found = id and latest.tracer and latest.tracer:trace(id, step, row) or {}
    return found[1] and table.concat(found, ', and ')
end

return tracing
