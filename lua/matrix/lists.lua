-- Copies between Lua's lists and matrices in host memory (docs/daily.md).
local nerv, ffi, errors = require('nerv'), require('ffi'), require('basics.errors')
local access, methods = require('matrix.access'), require('native.matrix_methods')

local lists = {}

--- Lua's numbers hold each whole number up to this size.
local MAX_EXACT = 2 ^ 53
local Int64, UInt64 = ffi.typeof('int64_t'), ffi.typeof('uint64_t')

--- The length of a list. Any other key is an error, as its value would be lost: users of matrices often count from 0.
local function length_of(list, what)
    if type(list) ~= 'table' then errors.raise('from_table: %s must be a list, not %s', what, errors.show(list)) end
    local count = 0
    for key in next, list do
        if not (type(key) == 'number' and key >= 1 and key % 1 == 0) then
            errors.raise('from_table: %s must be a list that counts from 1, but has the key %s', what, errors.show(key))
        end
        count = count + 1
    end
    for k = 1, count do
        if rawget(list, k) == nil then errors.raise('from_table: %s has no entry %d', what, k) end
    end
    return count
end

local function fits(x, is_int)
    if type(x) == 'number' then return not is_int or x % 1 == 0 and x >= -2 ^ 63 and x < 2 ^ 63 end
    return type(x) == 'cdata' and (ffi.istype(Int64, x) or ffi.istype(UInt64, x) and not (is_int and Int64(x) < 0))
end

---@param Class table of host matrices
---@param given table a list of rows, or one row
---@return nerv.Matrix
function lists.to_matrix(Class, given)
    local is_flat = length_of(given, 'the table') > 0 and type(given[1]) ~= 'table'
    local rows, is_int = is_flat and { given } or given, Class == nerv.MMatrixInt
    local ncol = #rows > 0 and length_of(rows[1], 'row 1') or 0
    for i = 2, #rows do
        local length = length_of(rows[i], 'row ' .. i)
        if length ~= ncol then errors.raise('from_table: row %d has %d entries, but row 1 has %d', i, length, ncol) end
    end
    local m = Class(#rows, ncol)
    local elements = access.elements(m)
    for i, row in ipairs(rows) do
        for j = 1, ncol do
            if not fits(row[j], is_int) then
                local place = is_flat and ('[%d]'):format(j) or ('[%d][%d]'):format(i, j)
                local wanted = is_int and 'a whole number of 64 bits' or 'a number'
                errors.raise('from_table: the entry %s must be %s, not %s', place, wanted, errors.show(row[j]))
            end
            elements[(i - 1) * ncol + j - 1] = row[j]
        end
    end
    return m
end

--- An integer that a number would round stays one of LuaJIT's 64-bit integers.
---@param m nerv.Matrix in host memory
---@return table[] rows
function lists.of_matrix(m)
    local rows, ncol, elements = {}, methods.ncol(m), access.elements(m)
    local is_int = getmetatable(m) == nerv.MMatrixInt
    -- Asking for the rows each time keeps `m` alive.
    while #rows < methods.nrow(m) do
        local row, before = {}, #rows * ncol - 1
        for j = 1, ncol do
            local x = elements[before + j]
            row[j] = is_int and (x > MAX_EXACT or x < -MAX_EXACT) and x or tonumber(x)
        end
        rows[#rows + 1] = row
    end
    return rows
end

return lists
