-- The matrix classes, and the methods that are written in Lua (docs/matrices.md).
local nerv, errors, class = require('nerv'), require('basics.errors'), require('basics.class')
local access, native, methods = require('matrix.access'), require('native.matrix'), require('native.matrix_methods')
local collector, system = require('basics.collector'), require('native.system')
local lists = require('matrix.lists')

local classes = {}

---@class nerv.Matrix
---@field fmt string how `tostring` shows an element
local Matrix = nerv.newmetatable('nerv.Matrix')
local MMatrix = nerv.newmetatable('nerv.MMatrix', 'nerv.Matrix')
local CuMatrix = nerv.newmetatable('nerv.CuMatrix', 'nerv.Matrix')

for name, method in pairs(methods) do
    Matrix[name] = method
end
Matrix.fmt = '%.8f '

--- The name that NERV's manual has for `scale_rows_by_row`.
---@param row nerv.Matrix
function Matrix:scale_row(row) classes.expect_matrix(self, 'scale_row: self'):scale_rows_by_row(row) end

--- For each of the five classes, the function that fills its matrices in host memory.
local generators = {}

for _, spec in ipairs({
    { 'MMatrix', 'Float', 'float' },
    { 'MMatrix', 'Double', 'double' },
    { 'MMatrix', 'Int', 'int64_t' },
    { 'CuMatrix', 'Float', 'float' },
    { 'CuMatrix', 'Double', 'double' },
}) do
    local name = 'nerv.' .. spec[1] .. spec[2]
    local Class = nerv.newmetatable(
        name,
        'nerv.' .. spec[1],
        function(nrow, ncol) return native.new(name, nrow, ncol) end
    )
    generators[Class] = access.install(Class, spec[3])
    native.adopt(name, Class)

    --- A copy of a host matrix.
    ---@param m nerv.Matrix
    ---@return nerv.Matrix
    function Class.new_from_host(m)
        local copy = native.new_from_host(name, m)
        -- NERV makes the copy with this method, so an override has the last word.
        if Class.copy_fromh ~= methods.copy_fromh and spec[1] == 'CuMatrix' and nerv.is_type(m, 'nerv.MMatrix') then
            copy:copy_fromh(m)
        end
        return copy
    end

    --- A matrix of a list of rows, or one row of a list of numbers.
    ---@param rows table
    ---@return nerv.Matrix
    function Class.from_table(rows)
        local host = lists.to_matrix(classes.host_type(Class), rows)
        return spec[1] == 'CuMatrix' and native.new_from_host(name, host) or host
    end

    --- A random permutation of 0 ... n - 1, as a row.
    ---@param n integer
    ---@return nerv.Matrix
    function Class.perm_gen(n) return native.perm_gen(name, n) end
end
nerv.MMatrixInt.fmt = '%d '

---@return boolean
function classes.is_matrix(value) return type(value) == 'userdata' and generators[getmetatable(value)] ~= nil end

--- Raises unless `value` is a matrix.
function classes.expect_matrix(value, what)
    if not classes.is_matrix(value) then errors.raise('%s must be a matrix, not %s', what, errors.show(value)) end
    return value
end

local DEFAULTS = { mmat_type = nerv.MMatrixFloat, cumat_type = nerv.CuMatrixFloat }

--- The class of the matrices that `gconf` computes with.
---@param gconf table|nil
function classes.compute_type(gconf)
    local key = type(gconf) == 'table' and gconf.use_cpu and 'mmat_type' or 'cumat_type'
    local Type = type(gconf) == 'table' and gconf[key] or DEFAULTS[key]
    if not generators[Type] then errors.raise('gconf.%s must be a matrix type, not %s', key, errors.show(Type)) end
    return Type
end

--- The host class with the elements of `Type`.
function classes.host_type(Type) return class.find((Type.__typename:gsub('CuMatrix', 'MMatrix')), 'host type') end

--- A copy in host memory.
---@return nerv.MMatrix
function Matrix:new_to_host()
    local copy = methods.new_to_host(self)
    -- NERV makes the copy with this method, so an override has the last word.
    if self.copy_toh ~= methods.copy_toh and nerv.is_type(self, 'nerv.CuMatrix') then self:copy_toh(copy) end
    return copy
end

--- A list of rows, or for a row view a list of numbers.
---@return table
function Matrix:to_table()
    local rows = lists.of_matrix(methods.new_to_host(classes.expect_matrix(self, 'to_table: self')))
    return methods.dim(self) == 1 and rows[1] or rows
end

--- Sets each element to `f(i, j)` in row order, or in a row view to `f(j)`.
---@param f fun(i: integer, j: integer): number
function Matrix:generate(f)
    classes.expect_matrix(self, 'generate: self')
    local callable = type(f) == 'function' or type(getmetatable(f)) == 'table' and getmetatable(f).__call
    if not callable then errors.raise('generate: the argument must be a function, not %s', errors.show(f)) end
    if methods.nrow(self) * methods.ncol(self) == 0 or generators[getmetatable(self)](self, f) then return end
    local host = methods.new_to_host(self)
    generators[getmetatable(host)](methods.dim(self) == 1 and host[0] or host, f)
    methods.copy_fromh(self, host)
end

function Matrix:__tostring__()
    local host, lines, template = methods.new_to_host(self), {}, self.fmt
    local nrow, ncol = methods.nrow(host), methods.ncol(host)
    for i = 0, ncol > 0 and nrow - 1 or -1 do
        local row, parts = host[i], {}
        for j = 0, ncol - 1 do
            parts[j + 1] = template:format(row[j])
        end
        lines[i + 1] = table.concat(parts)
    end
    lines[#lines + 1] = ('[%s %d x %d]'):format(self.__typename, nrow, ncol)
    return table.concat(lines, '\n')
end

local function sum(a, b, factor, what)
    local result = classes.expect_matrix(a, what):create()
    result:add(a, classes.expect_matrix(b, what), 1, factor)
    return result
end

function Matrix.__add__(a, b) return sum(a, b, 1, 'an operand of +') end
function Matrix.__sub__(a, b) return sum(a, b, -1, 'an operand of -') end

function Matrix.__mul__(a, b)
    local ncol = methods.ncol(classes.expect_matrix(b, 'an operand of *'))
    local product = methods.create(classes.expect_matrix(a, 'an operand of *'), nil, ncol)
    product:mul(a, b, 1, 0, 'N', 'N')
    return product
end

--- Has the effect of calling each job's method in order, at a lower cost. All jobs are checked before any runs.
---@param jobs any[][] each the name of a method that writes its matrix, that matrix, and the arguments
function nerv.batch(jobs) require('native.batch').batch(jobs) end

--- Prints the time of each operation to standard error.
function Matrix.print_profile() io.stderr:write(system.profile()) end

function Matrix.clear_profile() system.clear_profile() end

--- The bytes of all matrices on all devices, and of the scratch space of the CPU's threads.
---@return integer
function Matrix.held_bytes()
    collector.catch_up()
    return system.held_bytes()
end

--- Makes new `CuMatrix` objects on that GPU. -1 keeps the present choice.
---@param n integer
function CuMatrix.select_gpu(n) system.select_gpu(n) end

-- Contexts hold nothing, as each device has one stream and one profile. Matrix calls accept one and pass it over.
for _, name in ipairs({ 'nerv.CuContext', 'nerv.MContext' }) do
    local Context = nerv.class(name)
    Context._is_context, Context.print_profile, Context.clear_profile =
        true, MMatrix.print_profile, MMatrix.clear_profile

    --- Takes the number after a colon or after a dot.
    function Context.select_gpu(self, n) system.select_gpu(n or self) end
end

---@param n? integer the GPU to use
function nerv.CuContext:__init(n)
    if n ~= nil then self:select_gpu(n) end
end

CuMatrix._default_context, MMatrix._default_context = nerv.CuContext(), nerv.MContext()

return classes
