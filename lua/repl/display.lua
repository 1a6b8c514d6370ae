-- A value as the REPL shows it: readable, and brief however large it is (docs/daily.md).
local nerv, matrices, native = require('nerv'), require('matrix.classes'), require('native.files')
local methods, wrap = require('native.matrix_methods'), require('basics.wrapping')

local WIDTH, INDENT = 100, '  '
--- Of the outermost table, of each one within it, and of all together.
local MOST_ENTRIES, MOST_INNER_ENTRIES, MOST_IN_ALL = 100, 20, 300
local MOST_DEPTH, MOST_SORTED, LONGEST_STRING = 5, 10000, 200
--- A matrix with more than these shows half of `ROWS_SHOWN` and `COLUMNS_SHOWN` at each end.
local MOST_ROWS, MOST_COLUMNS, ROWS_SHOWN, COLUMNS_SHOWN = 20, 8, 6, 6

local function shape(m) return ('[%s %d x %d]'):format(nerv.typename(m), methods.nrow(m), methods.ncol(m)) end

--- The positions to show, with false for those that are left out.
local function positions(count, most, shown)
    local list = {}
    for k = 0, count <= most and count - 1 or shown do
        list[k + 1] = (count <= most or k < shown / 2) and k or k > shown / 2 and count - 1 - shown + k
    end
    return list
end

--- It reads only the elements that it shows, as the matrix may fill a GPU.
local function matrix_text(m)
    local nrow, ncol = methods.nrow(m), methods.ncol(m)
    if nrow <= MOST_ROWS and ncol <= MOST_COLUMNS then return tostring(m) end
    local lines, form = {}, nerv.is_type(m, 'nerv.MMatrixInt') and '%11d' or '%11.5g'
    for _, i in ipairs(positions(ncol > 0 and nrow or 0, MOST_ROWS, ROWS_SHOWN)) do
        local cells = {}
        for k, j in ipairs(positions(ncol, MOST_COLUMNS, COLUMNS_SHOWN)) do
            cells[k] = i and j and form:format(methods.get_elem(m, i * ncol + j)) or ('%11s'):format('...')
        end
        lines[#lines + 1] = table.concat(cells, ' ')
    end
    lines[#lines + 1] = shape(m)
    return table.concat(lines, '\n')
end

local function string_text(text)
    if #text <= LONGEST_STRING then return native.spell_string(text) end
    local start = text:sub(1, LONGEST_STRING):gsub('[\192-\255][\128-\191]*$', '')
    return ('%s... (%d bytes)'):format(native.spell_string(start), #text)
end

--- Whether the user has said how to show the value.
local function has_own_text(value)
    if nerv.typename(value) then return getmetatable(value).__tostring__ ~= nil end
    return rawget(debug.getmetatable(value) or {}, '__tostring') ~= nil
end

local function widths(dims)
    local parts = {}
    for k, width in ipairs(type(dims) == 'table' and dims or {}) do parts[k] = tostring(width) end
    return #parts > 0 and table.concat(parts, ', ') or 'nothing'
end

--- An object in one line.
local function title(object)
    local id, trans = rawget(object, 'id'), rawget(object, 'trans')
    local text = nerv.typename(object) .. (type(id) == 'string' and ' ' .. string_text(id) or '')
    if nerv.is_type(object, 'nerv.Layer') then
        return ('<%s: %s -> %s>'):format(text, widths(rawget(object, 'dim_in')), widths(rawget(object, 'dim_out')))
    end
    local size = matrices.is_matrix(trans) and (': %d x %d'):format(methods.nrow(trans), methods.ncol(trans)) or ''
    return ('<%s%s>'):format(text, size)
end

local function comes_first(a, b)
    if type(a) ~= type(b) then return type(a) < type(b) end
    if type(a) == 'number' or type(a) == 'string' then return a < b end
    return ('%p'):format(a) < ('%p'):format(b)
end

--- The length of a table's list, some or all of its other keys in order, and the number of its entries.
local function survey(t)
    local length, keys, count, is_object = 0, {}, 0, nerv.typename(t)
    while rawget(t, length + 1) ~= nil do length = length + 1 end
    for key in next, t do
        local is_listed = type(key) == 'number' and key >= 1 and key <= length and key % 1 == 0
        if not (is_listed or is_object and type(key) == 'string' and key:find('^_')) then
            count = count + 1
            if count <= MOST_SORTED then keys[count] = key end
        end
    end
    table.sort(keys, comes_first)
    return length, keys, length + count
end

local function laid_out(parts, is_list, depth)
    local line, indent = table.concat(parts, ', '), INDENT:rep(depth + 1)
    -- A key may stand before the table.
    if #indent + #line <= WIDTH - 20 and not line:find('\n') then return #parts > 0 and '{ ' .. line .. ' }' or '{}' end
    local is_packed = is_list and not line:find('[\n{"<]')
    local body = is_packed and wrap(indent .. line, indent, { ', ' }) or indent .. table.concat(parts, ',\n' .. indent)
    return ('{\n%s\n%s}'):format(body, INDENT:rep(depth))
end

local inner_text

---@param state {open: table<table, true>, room: integer} the tables around this one, and the entries still to spend
local function table_text(t, depth, state)
    if state.open[t] then return '<cycle>' end
    if next(t) ~= nil and (depth >= MOST_DEPTH or depth > 0 and state.room <= 0) then return '{ ... }' end
    local length, keys, count = survey(t)
    local parts, shown = {}, math.min(count, depth == 0 and MOST_ENTRIES or MOST_INNER_ENTRIES)
    state.open[t], state.room = true, state.room - shown
    for k = 1, shown do
        local key, name = k, ''
        if k > length then
            key = keys[k - length]
            local is_name = type(key) == 'string' and #key <= LONGEST_STRING and native.is_plain_name(key)
            name = (is_name and key or '[' .. inner_text(key, MOST_DEPTH, state) .. ']') .. ' = '
        end
        -- All objects have the same settings, which would bury their own fields.
        local is_shared = key == 'gconf' and nerv.typename(t)
        parts[k] = name .. inner_text(rawget(t, key), is_shared and MOST_DEPTH or depth + 1, state)
    end
    parts[#parts + 1] = shown < count and ('... %d more'):format(count - shown) or nil
    state.open[t] = nil
    return laid_out(parts, #keys == 0, depth)
end

local function is_class(t) return type(rawget(t, '__typename')) == 'string' end

function inner_text(value, depth, state)
    if type(value) == 'string' then return string_text(value) end
    if type(value) == 'function' then return '<function>' end
    if matrices.is_matrix(value) then return shape(value) end
    if type(value) ~= 'table' or has_own_text(value) then return tostring(value) end
    if is_class(value) then return ('<class %s>'):format(value.__typename) end
    return nerv.typename(value) and title(value) or table_text(value, depth, state)
end

---@param value any
---@return string
return function(value)
    if matrices.is_matrix(value) then return matrix_text(value) end
    if type(value) ~= 'table' or has_own_text(value) then return tostring(value) end
    local state = { open = {}, room = MOST_IN_ALL }
    if not nerv.typename(value) then return inner_text(value, 0, state) end
    if nerv.is_type(value, 'nerv.Layer') or nerv.is_type(value, 'nerv.Network') then
        -- A layer that is unfinished or faulty has no summary, and its fields then help most.
        local ok, summary = pcall(nerv.summary, value)
        if ok then return title(value) .. '\n' .. summary end
    elseif nerv.is_type(value, 'nerv.Param') and matrices.is_matrix(rawget(value, 'trans')) then
        return title(value) .. '\n' .. matrix_text(value.trans)
    end
    return title(value) .. ' ' .. table_text(value, 0, state)
end
