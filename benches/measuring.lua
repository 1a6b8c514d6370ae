-- What workloads.lua and sequence_workloads.lua share: the numbers that the peers also draw, and the measurement.
-- The clock and the memory figure come from Linux, not from the program under test.
local ffi = require('ffi')

local PRIME = 16777213

local measuring = {}

--- A host matrix of shape(u), where u in [0, 1) depends only on the name and the position, as in peer.py.
---@param name string
---@param rows integer
---@param cols integer
---@param shape fun(u: number): number
function measuring.noise(name, rows, cols, shape)
    local salt = 0
    for i = 1, #name do salt = (salt * 131 + name:byte(i)) % PRIME end
    local m = nerv.MMatrixFloat(rows, cols)
    m:generate(function(i, j)
        local x = (i * cols + j) * 7368787 % PRIME
        x = (x * x + salt) % PRIME
        return shape(x * x % PRIME / PRIME)
    end)
    return m
end

--- Noise from -scale to scale.
function measuring.centred(name, rows, cols, scale)
    return measuring.noise(name, rows, cols, function(u) return (2 * u - 1) * scale end)
end

ffi.cdef([[
    typedef struct { long seconds, nanoseconds; } bench_time;
    int bench_clock(int clock, bench_time *time) asm("clock_gettime");
]])

local function now()
    local time, CLOCK_MONOTONIC = ffi.new('bench_time'), 1
    ffi.C.bench_clock(CLOCK_MONOTONIC, time)
    return tonumber(time.seconds) + tonumber(time.nanoseconds) / 1e9
end

local function peak_rss_mib()
    for line in io.lines('/proc/self/status') do
        if line:find('^VmHWM:') then return tonumber(line:match('%d+')) / 1024 end
    end
end

---@class BenchJob
---@field network nerv.Network
---@field batches table[] for `mini_batch_init`, each with its number of `frames`; they are used in a cycle
---@field total_loss fun(): number
---@field lowest table<string, nerv.MatrixParam> the parameters furthest from the loss, by id
---@field initial_value fun(id: string, param: nerv.MatrixParam): nerv.Matrix on the host

--- The 2-norm of the change in the lowest parameters since the start.
---@param job BenchJob
local function distance_moved(job)
    local sum = 0
    for id, param in pairs(job.lowest) do
        local change = job.initial_value(id, param)
        change:add(change, param.trans:new_to_host(), 1, -1)
        change:mul_elem(change, change)
        sum = sum + change:rowsum():colsum()[0][0]
    end
    return math.sqrt(sum)
end

--- The command line, which is NAME DATA_DIR STEPS [WARM_UP [in-turn]]. The last makes it pause as running.py asks.
---@param workloads table<string, any> by name
---@return {name: string, folder: string, steps: integer, warm_up: integer, in_turn: boolean}
function measuring.request(workloads)
    local request = { name = arg[1], folder = arg[2], steps = tonumber(arg[3]), warm_up = tonumber(arg[4] or 3) }
    request.in_turn = arg[5] == 'in-turn'
    local function is_whole(n, least) return n and n >= least and n % 1 == 0 end
    if not (workloads[arg[1]] and arg[2] and is_whole(request.steps, 1) and is_whole(request.warm_up, 0)) then
        local names = {}
        for name in pairs(workloads) do names[#names + 1] = name end
        table.sort(names)
        error(('usage: nerv %s %s DATA_DIR STEPS [WARM_UP]'):format(arg[0], table.concat(names, '|')), 0)
    end
    return request
end

--- A run that has diverged still has a speed, so a figure that is not finite is written as Python's JSON reads it.
---@param x number
---@return string
local function figure(x) return math.abs(x) < math.huge and ('%.8g'):format(x) or 'NaN' end

--- Trains, and prints one JSON line.
---@param request {name: string, steps: integer, warm_up: integer, in_turn: boolean}
---@param job BenchJob
---@return integer frames with those of the warm-up
function measuring.run(request, job)
    local network, steps, frames = job.network, request.steps, 0
    local totals = {} -- the running loss and frame count after each timed step
    local small = select(2, next(job.lowest)).trans[0]

    local function step(k)
        local batch = job.batches[(request.warm_up + k - 1) % #job.batches + 1]
        network:mini_batch_init(batch)
        network:propagate()
        network:back_propagate()
        network:update()
        frames = frames + batch.frames
    end
    local function mark(k)
        small:new_to_host() -- waits for a GPU
        totals[k] = { loss = job.total_loss(), frames = frames }
    end
    local function mean_loss(from, to)
        return (totals[to].loss - totals[from].loss) / (totals[to].frames - totals[from].frames)
    end

    local quarter = math.max(1, math.floor(steps / 4))
    for k = 1 - request.warm_up, 0 do
        if request.in_turn and k == -math.floor(request.warm_up / 2) then
            mark(0)
            io.stdout:write('ready\n'):flush()
            io.read('*a')
        end
        step(k)
    end
    collectgarbage()
    mark(0)
    local started = now()
    for k = 1, steps do
        step(k)
        if k == quarter or k == steps - quarter or k == steps then mark(k) end
    end
    local seconds, peak = now() - started, peak_rss_mib()

    local timed = frames - totals[0].frames
    nerv.printf('{"workload": "%s", "frames": %d, "frames_per_second": %.6g, "loss_first": %s, "loss_last": %s, '
        .. '"moved": %s, "peak_rss_mib": %.1f}\n', request.name, timed, timed / seconds, figure(mean_loss(0, quarter)),
        figure(mean_loss(steps - quarter, steps)), figure(distance_moved(job)), peak)
    return frames
end

return measuring
