-- Reads a mini-batch's `info`: the lengths, and the four tables in either layout (docs/networks.md).
local errors, matrices = require('basics.errors'), require('matrix.classes')

local info = {}

local MAX_FRAMES = 2 ^ 24

--- What a network expects of the tables.
---@class Expected
---@field name string
---@field batch integer
---@field chunk integer
---@field widths table<string, integer[]> for each table, by port
---@field declared integer[] the inputs' widths, with labels as wide as they are declared
---@field is_unknown boolean|nil set where the layers have not had an `init` for this size

local function at(list, outer, inner) return type(list[outer]) == 'table' and list[outer][inner] or nil end

local function has_size(list, outer, inner)
    return #list == outer and (outer == 0 or type(list[1]) == 'table' and #list[1] == inner)
end

local function has_widths(list, key, expected, by_port)
    for port, width in ipairs(expected.widths[key]) do
        for t = 1, expected.chunk do
            local m = by_port and at(list, port, t) or not by_port and at(list, t, port)
            local ncol = matrices.is_matrix(m) and m:ncol()
            if ncol and ncol ~= width and not (key == 'err_output' and ncol == expected.declared[port]) then
                return false
            end
        end
    end
    return true
end

local function choose(by_port, by_step) return by_port ~= by_step and (by_port and 'port' or 'step') or nil end

--- 'port' or 'step' if the table itself tells, else nil.
local function evident_layout(list, key, expected)
    local ports, chunk = #expected.widths[key], expected.chunk
    if type(list) ~= 'table' or ports == 0 then return nil end
    for port = 1, ports do
        -- Only a port can be one matrix.
        if type(list[port]) == 'userdata' then return 'port' end
    end
    local by_port, by_step = has_size(list, ports, chunk), has_size(list, chunk, ports)
    if by_port and by_step then
        return choose(has_widths(list, key, expected, true), has_widths(list, key, expected, false))
    end
    return choose(by_port, by_step)
end

local KEYS = { 'input', 'output', 'err_input', 'err_output' }

--- The name of a table that fits both layouts, and has other matrices at some place in one than in the other.
local function ambiguous_table(tables, expected)
    for _, key in ipairs(KEYS) do
        local list = type(tables[key]) == 'table' and tables[key] or {}
        local fits = has_widths(list, key, expected, true) and has_widths(list, key, expected, false)
        for port = 1, fits and #expected.widths[key] or 0 do
            for t = 1, expected.chunk do
                local by_port, by_step = at(list, port, t), at(list, t, port)
                if by_port and by_step and not rawequal(by_port, by_step) then return key end
            end
        end
    end
end

--- The layout of all tables that do not show their own.
---@param tables table with any of the four tables
---@param is_port_style boolean|nil whether the recipe has called `epoch_init`, which step style does not have
---@param has_clocks boolean|nil whether ports may differ in their steps, so that sizes tell nothing
---@return 'port'|'step' layout
---@return boolean|nil settled whether `layout` in the info has fixed it for all
function info.layout(tables, expected, is_port_style, has_clocks)
    if tables.layout == 'port' or tables.layout == 'step' then return tables.layout, true end
    if tables.layout ~= nil then
        errors.raise("%s: info.layout must be 'port' or 'step', not %s", expected.name, errors.show(tables.layout))
    end
    if has_clocks then return 'port', true end
    for k = 1, 3 do
        local layout = evident_layout(tables[KEYS[k]], KEYS[k], expected)
        if layout then return layout end
    end
    -- If no table fits, the outer length shows what was meant, so that the error names the right matrix.
    local input = type(tables.input) == 'table' and tables.input or {}
    local layout = choose(#input == #expected.widths.input, #input == expected.chunk) or is_port_style and 'port'
    local key = not layout and ambiguous_table(tables, expected)
    if key then
        errors.raise(
            "%s: the sizes of info.%s fit both [port][t] and [t][port]; set info.layout to 'port' or 'step'",
            expected.name,
            key
        )
    end
    return layout or 'step'
end

--- One of the tables as `[port][t]`, or nil. The caller's own tables are never changed.
function info.by_port(list, key, expected, layout, settled)
    if list == nil then return nil end
    if type(list) ~= 'table' then errors.expect(list, 'table', expected.name .. ': ' .. key) end
    -- `err_output` may leave ports out, so its lengths prove nothing.
    layout = not settled and key ~= 'err_output' and evident_layout(list, key, expected) or layout
    local ports = {}
    for port = 1, #expected.widths[key] do
        if layout == 'port' then
            local given = list[port] or nil
            if given and type(given) ~= 'table' and not matrices.is_matrix(given) then
                local what = ('%s: %s[%d]'):format(expected.name, key, port)
                errors.raise('%s must be a table of steps or one matrix, not %s', what, errors.show(given))
            end
            ports[port] = given
        elseif at(list, 1, port) then
            ports[port] = {}
            for t = 1, math.max(expected.chunk, #list) do
                ports[port][t] = at(list, t, port)
            end
        end
    end
    return ports
end

--- The real steps of each row, and the rows that start a sequence.
---@return integer[] lengths
---@return integer longest
---@return integer[] new_seq
function info.lengths(tables, expected)
    local first = type(tables.input) == 'table' and tables.input[1]
    first = type(first) == 'table' and first[1] or first
    local rows = matrices.is_matrix(first) and first:nrow() or nil
    local name, batch, chunk = expected.name, expected.batch, expected.chunk
    local given, lengths, longest = tables.seq_length, {}, 0
    if given ~= nil and #errors.expect(given, 'table', name .. ': seq_length') > batch then
        errors.raise('%s: seq_length has %d entries for %d rows', name, #given, batch)
    end
    local present = chunk == 1 and (rows or given and #given) or batch
    for row = 1, batch do
        local length = given and given[row] or not given and chunk
        if row > present and not (given and given[row]) then length = 0 end
        if not (type(length) == 'number' and length >= 0 and length <= chunk and length % 1 == 0) then
            length = errors.expect_whole(given[row], 0, chunk, ('%s: seq_length[%d]'):format(name, row))
        end
        lengths[row] = row <= present and length or 0
        longest = math.max(longest, lengths[row])
    end
    local new_seq = {}
    for k, row in ipairs(errors.expect(tables.new_seq or {}, 'table', name .. ': new_seq')) do
        new_seq[k] = errors.expect_whole(row, 1, batch, name .. ': each row in new_seq')
    end
    return lengths, longest, new_seq
end

--- A checked copy of `lengths`: for each input port, the length of each sequence.
---@param tables table
---@param expected Expected
---@return integer[][]
function info.port_lengths(tables, expected)
    local what, lengths, ports = expected.name .. ': info.lengths', {}, #expected.widths.input
    if #errors.expect(tables.lengths, 'table', what) > ports then
        errors.raise('%s has %d entries for %d input ports', what, #tables.lengths, ports)
    end
    for port = 1, ports do
        local given = tables.lengths[port]
        lengths[port] = given and {}
        for row, length in ipairs(given and errors.expect(given, 'table', ('%s[%d]'):format(what, port)) or {}) do
            local is_plain = type(length) == 'number' and length >= 0 and length <= MAX_FRAMES and length % 1 == 0
            lengths[port][row] = is_plain and length
                or errors.expect_whole(length, 0, MAX_FRAMES, ('%s[%d][%d]'):format(what, port, row))
        end
    end
    return lengths
end

return info
