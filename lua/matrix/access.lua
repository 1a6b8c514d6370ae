-- `m[i][j]` and `generate`. Recipes fill whole data sets this way, so on host memory it stays in compiled Lua.
local ffi, errors = require('ffi'), require('basics.errors')
local native, methods = require('native.matrix'), require('native.matrix_methods')

local access = {}

local type, getmetatable, tonumber, cast, new_rows = type, getmetatable, tonumber, ffi.cast, native.rows
local band = require('bit').band

--- The views that each matrix has given since the last collection, by row modulo `SLOTS`. Making one leaves compiled
--- code, so it is done as seldom as possible.
local known_rows = setmetatable({}, { __mode = 'kv' })
local SLOTS, READ_AHEAD = 4096, 64

local function remember_row(m, key)
    local rows, i = known_rows[m] or {}, math.floor(key)
    known_rows[m] = rows
    local is_scan = i >= 8 and rows[(i - 1) % SLOTS] and rows[(i - 8) % SLOTS]
    return new_rows(m, i, is_scan and READ_AHEAD or 1, rows, SLOTS)
end

--- `key` as a position below `count`, cut to a whole number.
local function position(m, key, count, what)
    local k = tonumber(key)
    if not (k and k > -1 and k < count) then
        local is_element = what == 'row' and count == 1 and k and k >= 1
        errors.note('hint', is_element and require('mistakes.uncovered').ONE_INDEX
            or k == count and what .. 's count from 0' or nil)
        errors.raise(
            '%s %s is out of range for a %dx%d matrix',
            what,
            errors.show(key),
            methods.nrow(m),
            methods.ncol(m)
        )
    end
    return math.floor(math.abs(k))
end

local function checked_get(m, key)
    if methods.dim(m) == 1 then return methods.get_elem(m, position(m, key, methods.ncol(m), 'column')) end
    return remember_row(m, position(m, key, methods.nrow(m), 'row'))
end

local function checked_set(m, key, value)
    local hook = getmetatable(m).__newindex__
    if hook and hook(m, key, value) then return end
    if not tonumber(key) then errors.raise('cannot set the field %s of a matrix', errors.show(key)) end
    if methods.dim(m) == 2 then errors.raise('cannot assign to row %s; use m[i][j] = x or m[i]:copy_from(row)', key) end
    if not tonumber(value) then errors.raise('an element must be a number, not %s', errors.show(value)) end
    methods.set_elem(m, position(m, key, methods.ncol(m), 'column'), tonumber(value))
end

--- By class, the type that a matrix can be cast to.
local heads = {}

--- The elements of a host matrix in row order, from 0, to read or to write. The caller must keep `m` alive meanwhile.
---@param m nerv.Matrix
---@return ffi.cdata*
function access.elements(m)
    local head = cast(heads[getmetatable(m)], m)
    head.written[0] = 1
    return head.elements
end

--- Gives a matrix class its `__index`, `__newindex` and `__gc`.
---@param element string the C type of its elements
---@return fun(m: nerv.Matrix, f: function) generate for matrices of this class in host memory
function access.install(Class, element)
    -- The start of `Userdata` in src/host/userdata.rs, which explains the fields.
    local Head = ffi.typeof('struct { $ *elements; double reachable, rows, columns, position; uint8_t *written; } *',
        ffi.typeof(element))
    heads[Class] = Head

    rawset(Class, '__gc', native.finalise)

    rawset(Class, '__index', function(m, key)
        if type(key) == 'number' and type(m) == 'userdata' and getmetatable(m) == Class then
            local head = cast(Head, m)
            if key >= 0 and key < head.columns then return tonumber(head.elements[key]) end
            if key >= 0 and key < head.rows then
                local rows = known_rows[m]
                local row = rows and rows[band(key, SLOTS - 1)]
                if row and cast(Head, row).position == key then return row end
                return remember_row(m, key)
            end
            return checked_get(m, key)
        end
        local member = Class[key]
        if member ~= nil then return member end
        if tonumber(key) then return checked_get(m, key) end
        if Class.__index__ then
            local value, found = Class.__index__(m, key)
            if found then return value end
        end
    end)

    rawset(Class, '__newindex', function(m, key, value)
        if type(key) == 'number' and type(value) == 'number' and type(m) == 'userdata' and getmetatable(m) == Class then
            local head = cast(Head, m)
            if key >= 0 and key < head.columns then
                head.elements[key], head.written[0] = value, 1
                return
            end
        end
        checked_set(m, key, value)
    end)

    return function(m, f)
        local head, ncol, is_row = cast(Head, m), methods.ncol(m), methods.dim(m) == 1
        if head.reachable == 0 then return false end
        for i = 0, methods.nrow(m) - 1 do
            for j = 0, ncol - 1 do
                local value
                if is_row then
                    value = f(j)
                else
                    value = f(i, j)
                end
                local x = tonumber(value)
                if not x then errors.raise('generate: the function gave %s at [%d][%d]', errors.show(value), i, j) end
                if head.reachable > 0 then head.elements[i * ncol + j], head.written[0] = x, 1 end
            end
        end
        -- Using `m` here keeps it alive while `f` runs.
        return getmetatable(m) == Class
    end
end

return access
