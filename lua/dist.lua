-- nerv.dist: what the processes of one `mpirun` do together (docs/clusters.md). Alone, a process is rank 0 of 1.
local nerv, errors, matrices = require('nerv'), require('basics.errors'), require('matrix.classes')
local native, packing, codec = require('native.dist'), require('files.packing'), require('string.buffer')

-- The library keeps its own table, as a recipe may change `nerv.dist`.
local dist = {}

--- This process's number, from 0.
---@return integer
function dist.rank() return (native.join()) end

--- The number of processes.
---@return integer
function dist.size() return (select(2, native.join())) end

--- Waits until all ranks have called it.
function dist.barrier() native.barrier() end

local OPERATIONS = { sum = true, mean = true, max = true, min = true }

local function reduce_matrix(m, operation)
    if operation == 'mean' and getmetatable(m) == nerv.MMatrixInt then
        errors.raise("nerv.dist.allreduce: an MMatrixInt cannot hold a mean; take the 'sum', or use another type")
    end
    native.allreduce(m, operation)
    if operation == 'mean' then m:add(m, m, 1 / dist.size(), 0) end
    return m
end

local function reduce_numbers(list, operation)
    local numbers = {}
    for k, x in ipairs(list) do
        numbers[k] = errors.expect(x, 'number', 'nerv.dist.allreduce: each element')
    end
    numbers = native.allreduce_numbers(numbers, operation)
    for k, x in ipairs(numbers) do
        numbers[k] = operation == 'mean' and x / dist.size() or x
    end
    return numbers
end

--- Combines a value over all ranks, and gives each the result. Matrices change in place.
---@generic T: number|number[]|nerv.Matrix|nerv.Matrix[]
---@param value T
---@param operation? 'sum'|'mean'|'max'|'min' by default the sum
---@return T
function dist.allreduce(value, operation)
    operation = operation or 'sum'
    if not OPERATIONS[operation] then
        errors.raise(
            "nerv.dist.allreduce: the operation must be 'sum', 'mean', 'max' or 'min', not %s",
            errors.show(operation)
        )
    end
    if type(value) == 'number' then return reduce_numbers({ value }, operation)[1] end
    if matrices.is_matrix(value) then return reduce_matrix(value, operation) end
    if type(value) ~= 'table' or next(value) and value[1] == nil then
        errors.raise('nerv.dist.allreduce: expected a number, a matrix or a list of either, not %s', errors.show(value))
    end
    if not matrices.is_matrix(value[1]) then return reduce_numbers(value, operation) end
    for _, m in ipairs(value) do
        reduce_matrix(matrices.expect_matrix(m, 'nerv.dist.allreduce: each element'), operation)
    end
    return value
end

--- Gives every rank the value of `root`: a number, string, boolean, matrix, or table of them. A rank that passes a
--- matrix has it filled in place.
---@generic T
---@param value T
---@param root? integer by default 0
---@return T
function dist.broadcast(value, root)
    root = errors.expect_whole(root or 0, 0, dist.size() - 1, 'nerv.dist.broadcast: the root')
    if dist.rank() == root then
        local plain, list = packing.split(value)
        native.broadcast_text(codec.encode(plain), root)
        for _, m in ipairs(list) do
            native.broadcast(m, root)
        end
        return value
    end
    local plain = codec.decode(native.broadcast_text('', root))
    return packing.join(plain, function(sent)
        local m = sent == plain and matrices.is_matrix(value) and value
            or nerv.get_type(sent.type)(sent.nrow, sent.ncol)
        if m:nrow() ~= sent.nrow or m:ncol() ~= sent.ncol then
            errors.raise(
                'nerv.dist.broadcast: rank %d has a matrix of %dx%d, but this rank one of %dx%d',
                root,
                sent.nrow,
                sent.ncol,
                m:nrow(),
                m:ncol()
            )
        end
        native.broadcast(m, root)
        return m
    end)
end

nerv.dist = require('basics.tables').copy(dist)

---@return {rank: integer, size: integer}|nil share nil in a process that is alone
function dist.share()
    local rank, size = native.join()
    return size > 1 and { rank = rank, size = size } or nil
end

--- On rank 0, each rank's value by rank + 1.
function dist.gather(value)
    local values = {}
    for root = 0, dist.size() - 1 do
        local given = root == 0 and value or dist.broadcast(root == dist.rank() and value or nil, root)
        values[root + 1] = dist.rank() == 0 and given or nil
    end
    return values
end

--- The position of the first number that is not the same on all ranks, or nil.
---@param numbers number[]
function dist.first_difference(numbers)
    local highest, lowest = dist.allreduce(numbers, 'max'), dist.allreduce(numbers, 'min')
    for k = 1, #numbers do
        if highest[k] > lowest[k] then return k end
    end
end

return dist
