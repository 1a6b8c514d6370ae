-- Unused matrices are freed without a call of collectgarbage, and less often when a collection has more to look at.
nerv.include('../conformance/check.lua')

local MIB = 2 ^ 20

--- The most MiB that matrices hold while 400 are made, of one MiB each, and dropped.
local function most_held()
    for _ = 1, 2 do collectgarbage() end
    local most = 0
    for _ = 1, 400 do
        nerv.MMatrixFloat(512, 512)
        most = math.max(most, nerv.Matrix.held_bytes() / MIB)
    end
    return most
end

local alone = most_held()
check.that('beside little data', alone < 36, alone)

local lexicon = {}
for k = 1, 700000 do lexicon[k] = {} end
local beside = most_held()
local own = collectgarbage('count') / 1024
check.that('beside a large table', own > 36 and beside > 1.5 * own and beside < 2.5 * own, beside .. ' and ' .. own)
check.that('which is kept', #lexicon == 700000)
check.done()
