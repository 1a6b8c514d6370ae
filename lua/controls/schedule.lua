-- The warm-up and the decay of the rate, over the number of updates that the run really makes (docs/controls.md).
--
-- That number is worked out anew at each update, as epochs of shuffled sequences differ a little in their mini-batches.
-- Their frames do not differ, so the frames tell which mini-batch is an epoch's last.
local errors, dist, utilities = require('basics.errors'), require('dist'), require('basics.utilities')
local generators = require('train.generators')

local schedule = {}

--- Where a model is in its schedule. It is a part of a run's state.
---@class Progress
---@field updates integer|nil so far
---@field batches number|nil the mean number of mini-batches in an epoch
---@field epochs integer|nil how many finished epochs that is the mean of
---@field frames integer|nil in an epoch, over all ranks
---@field sizes string|nil the settings that `batches` holds for

--- Each falls from 1 to 0 while `done` goes from 0 to 1.
local CURVES = {
    cosine = function(done) return (1 + math.cos(math.pi * done)) / 2 end,
    linear = function(done) return 1 - done end,
    constant = function() return 1 end,
}
local SIZES = { 'batch_size', 'chunk_size', 'batch_frames', 'buffer_size', 'batches_per_epoch' }

local function decays(gconf) return gconf.lrate_curve and gconf.lrate_curve ~= 'constant' end

local function warms_up(gconf) return (gconf.warmup_updates or 0) > 0 or (gconf.warmup_share or 0) > 0 end

--- Raises unless the settings fit together.
---@param gconf table
function schedule.check(gconf)
    local curve = gconf.lrate_curve
    if curve and not CURVES[curve] then
        errors.raise("gconf.lrate_curve must be 'cosine', 'linear' or 'constant', not %s", errors.show(curve))
    elseif (gconf.warmup_updates or 0) > 0 and (gconf.warmup_share or 0) > 0 then
        errors.raise('gconf.warmup_updates and gconf.warmup_share both give the warm-up; set one of them to 0')
    elseif (gconf.final_lrate_share or 0) > 0 and not curve then
        errors.raise("gconf.final_lrate_share needs gconf.lrate_curve, such as 'cosine'")
    end
end

--- Reads the data as the coming pass will, and leaves the random streams as they were.
---@param open fun(): Batches
---@return integer batches
---@return integer frames
local function count(open)
    local stream, steps, frames = generators.save(), 0, 0
    local batches = open()
    batches:start(false, false)
    for batch in batches.next, batches do
        steps, frames = steps + 1, frames + batch.frames
    end
    batches:finish()
    generators.restore(stream)
    return dist.allreduce(steps, 'max'), dist.allreduce(frames)
end

local function rounded(x) return math.floor(x + 0.5) end

local function updates_of(gconf, batches) return math.ceil(rounded(batches) / (gconf.batches_per_update or 1)) end

local function later_epochs(gconf) return math.max(gconf.max_iter - gconf.cur_iter, 0) end

local function measure_epoch(gconf, progress, open)
    local sizes = {}
    for k, key in ipairs(SIZES) do
        sizes[k] = tostring(gconf[key])
    end
    if progress.sizes == table.concat(sizes, ' ') then return false end
    progress.sizes, progress.epochs = table.concat(sizes, ' '), 0
    progress.batches, progress.frames = gconf.batches_per_epoch, nil
    if not progress.batches then
        utilities.log('info', 'counting the mini-batches of an epoch, for the schedule of the rate')
        progress.batches, progress.frames = count(open)
    end
    return true
end

--- Comes before the readers of a training pass are made, since a config may rewind the same readers for each pass.
---@param model Model
---@param open fun(): Batches makes the pass's readers and buffer
function schedule.prepare(model, open)
    local gconf, progress = model.gconf, model.progress
    gconf.scheduled_lrate = nil
    if not (gconf.lrate_curve or warms_up(gconf)) then
        model.progress = {}
        return
    end
    local earlier_epochs = progress.updates and 0 or math.max(gconf.cur_iter - 1, 0)
    local needs_length = decays(gconf) or (gconf.warmup_share or 0) > 0 or earlier_epochs > 0
    local is_new = needs_length and measure_epoch(gconf, progress, open)
    local each = updates_of(gconf, progress.batches or 0)
    progress.updates = progress.updates or earlier_epochs * each
    if not is_new then return end
    local total = progress.updates + (later_epochs(gconf) + 1) * each
    utilities.log('info', 'an epoch has %d updates, and the run about %d', each, total)
    if (gconf.warmup_updates or 0) >= total then
        utilities.log('warning', 'the run ends within its warm-up, as gconf.warmup_updates is %d', gconf.warmup_updates)
    end
end

--- The updates that follow this one in the run.
local function updates_left(gconf, progress, batches, frames)
    local has_more = progress.frames and frames < progress.frames
    local rest = frames == progress.frames and 0 or math.max(progress.batches - batches, has_more and 1 or 0)
    return updates_of(gconf, rest) + later_epochs(gconf) * updates_of(gconf, progress.batches)
end

--- Counts an update, and returns the share of the rate that it gets.
---@param model Model
---@param batches number the mini-batches of this pass so far, or infinity once it has ended
---@param frames number their frames, over all ranks, or infinity
---@return number
function schedule.advance(model, batches, frames)
    local gconf, progress = model.gconf, model.progress
    progress.updates = progress.updates + 1
    local update = progress.updates
    local total = progress.batches and update + updates_left(gconf, progress, batches, frames) or math.huge
    local warmup = (gconf.warmup_share or 0) > 0 and rounded(gconf.warmup_share * total) or gconf.warmup_updates or 0
    if update <= warmup then return update / warmup end
    if not decays(gconf) then return 1 end
    local final = gconf.final_lrate_share or 0
    return final + (1 - final) * CURVES[gconf.lrate_curve]((update - warmup) / (total - warmup))
end

--- What to add to the error for a training pass without frames.
---@param model Model
---@return string|nil
function schedule.explain_empty_pass(model)
    local progress = model.progress
    if progress.epochs ~= 0 or (progress.frames or 0) == 0 then return nil end
    return ('. It gave %d mini-batches when they were counted for the schedule; if the data can be read only once, '
        .. 'set gconf.batches_per_epoch'):format(progress.batches)
end

--- Takes note of the size of a finished training pass.
---@param model Model
---@param batches integer
---@param frames integer
function schedule.finish_epoch(model, batches, frames)
    local progress = model.progress
    if not progress.batches then return end
    progress.epochs, progress.frames = progress.epochs + 1, frames
    progress.batches = progress.batches + (batches - progress.batches) / progress.epochs
end

return schedule
