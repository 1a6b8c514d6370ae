-- Each call of nerv.dist, on any number of ranks.
local dist = nerv.dist
local rank, N = dist.rank(), dist.size()
local sum = N * (N + 1) / 2

assert(dist.allreduce(rank + 1) == sum and dist.allreduce(rank + 1, 'mean') == sum / N)
assert(table.concat(dist.allreduce({ rank, -rank }, 'max'), ' ') == N - 1 .. ' -0' and dist.allreduce(rank, 'min') == 0)
for _, Type in ipairs({ nerv.MMatrixFloat, nerv.CuMatrixFloat, nerv.CuMatrixDouble, nerv.MMatrixInt }) do
    -- Small messages take another call than large ones, which are cut into parts.
    for _, rows in ipairs({ 0, 2, 400000 }) do
        local m = Type(rows, 3)
        m:fill(rank + 1)
        assert(rawequal(dist.allreduce(m), m) and (rows == 0 or m[rows - 1][2] == sum))
        m:fill(rank)
        assert(rawequal(dist.broadcast(m, N - 1), m) and (rows == 0 or m[rows - 1][2] == N - 1))
        m:fill(7 - rank)
        assert(rawequal(dist.allreduce(m, 'min'), m) and (rows == 0 or m[rows - 1][2] == 8 - N))
    end
end
local m = nerv.MMatrixFloat(1, 1)
m:fill(rank + 5)
local got = dist.broadcast(rank == 0 and { 'a\0b', flag = false, inner = { m } } or nil)
assert(got[1] == 'a\0b' and got.flag == false and got.inner[1][0][0] == 5)
assert(dist.allreduce({ m }, 'min')[1][0][0] == 5)
m:fill(math.huge)
assert(dist.allreduce(m, 'min')[0][0] == math.huge and dist.allreduce(m, 'mean')[0][0] == math.huge)
local counts = nerv.MMatrixInt.from_table({ 3 })
assert(select(2, pcall(dist.allreduce, counts, 'mean')):find('cannot hold a mean') and counts[0][0] == 3)

for _, call in ipairs({
    { dist.allreduce, 'text' }, { dist.allreduce, { a = 1 } }, { dist.allreduce, { 1, {} } },
    { dist.allreduce, 1, 'product' }, { dist.broadcast, 1, N }, { dist.broadcast, print, rank },
}) do assert(not pcall(unpack(call))) end
local ok, problem = pcall(dist.allreduce, nerv.MMatrixFloat(1, rank + 1))
assert(ok == (N == 1) and (ok or problem:find('rank 0 reduces a matrix (1 elements) while rank 1', 1, true)), problem)
dist.barrier()
if rank == N - 1 then print(('rank %d of %d'):format(rank, N)) end
