-- What a run does during one pass: it shows the progress, saves, and heeds signals.
local dist, errors, native = require('dist'), require('basics.errors'), require('native.run')
local figures, utilities = require('train.figures'), require('basics.utilities')
local generators, reads, new_meter = require('train.generators'), require('train.reads'), require('train.meter')

---@class Watch
---@field job Job
---@field label string
---@field frames_before integer|nil in the last pass over this data set
---@field saves Saves|nil `nerv eval` has none
---@field saver Saver|nil only the epoch's training pass has one
---@field variables Variables|nil
---@field on_finish fun(outcome: Outcome)
local Watch = {}
Watch.__index = Watch

---@class Saver
---@field position table|nil where an earlier process was
---@field restore fun() puts back the rest of what that process had
---@field save fun(position: table)

---@param fields Watch
---@return Watch
local function new(fields)
    local self = setmetatable(fields, Watch)
    self:look()
    return self
end

function Watch:look()
    if self.variables then self.variables:look() end
end

function Watch:position_to_resume()
    local position = self.saver and self.saver.position
    if position then
        utilities.log('info', '%s: reading the data again up to mini-batch %d', self.label, position.cnt)
    end
    return position
end

--- All ranks must call it, once they have read the data again.
---@param problem string|nil how this rank's differs from what the save has seen
function Watch:expect_same_data(problem) self.saves:expect_same_data(problem) end

--- How many frames the whole pass has, by the best source that the pass has not yet proved wrong.
---@param frames integer so far, over all ranks
---@param batches integer so far
---@return number|nil all
---@return boolean|nil is_counted false for a guess
function Watch:frames_of_pass(frames, batches)
    local model = self.job.model
    local counted = self.frames_before or self.job.do_train and model.progress.frames
    if counted and counted >= frames then return counted, true end
    local planned = self.job.do_train and tonumber(model.gconf.batches_per_epoch)
    local guess = self.job.batches:estimate_frames() or planned and frames * planned / batches
    if guess and guess >= frames and guess < math.huge then return guess, false end
end

function Watch:begin(pass)
    local saver = self.saver
    self:look()
    if saver and saver.position then saver.restore() end
    local function estimate(frames) return self:frames_of_pass(frames, pass.cnt) end
    local done = dist.allreduce(pass.frames)
    self.meter = dist.rank() == 0 and new_meter(self.label, estimate, done) or nil
    self.saved_cnt, self.first_cnt = pass.cnt, pass.cnt
    if saver then native.set_unsaved_work(true) end
end

--- A pass that cannot be saved goes on to its end, unless a pipe of the config's may have died with the signal.
---@return boolean stops
---@return boolean saves
function Watch:wishes()
    local saves = self.saves
    if not saves then return false, false end
    return (self.saver or saves.can_stop or reads.pipes > 0) and native.is_signalled(), saves:is_due()
end

--- The next mini-batch. Ctrl-C also kills a reader's pipe, so an error after a signal only means that there is none.
---@param batches Batches
function Watch:read(batches)
    if not (self.saver or self.saves and self.saves.can_stop) then return batches:next() end
    local stream, glance = generators.save(), self.saver and reads.pipes > 0 and self.variables:glance()
    local ok, result = xpcall(batches.next, errors.traceback, batches)
    if not (ok or native.is_signal_behind_error()) then error(result, 0) end
    if not ok then generators.restore(stream) end
    -- Resuming makes this read again, and so sets what the readers have set in it.
    self.saves.glance = native.is_signalled() and glance or nil
    return ok and result or nil
end

--- `all` is the ranks' vote.
function Watch:between_batches(pass, all)
    local gconf = self.job.model.gconf
    local lrate = self.job.do_train and tonumber(gconf.scheduled_lrate or gconf.lrate) or nil
    if self.meter then self.meter:update(all.frames, all.loss, lrate) end
    if pass.cnt == self.first_cnt + 1 then self:look() end
    if self.saver and (all.saves or all.stops) and pass.cnt > self.saved_cnt then
        self.saver.save(pass:position())
        self.saved_cnt = pass.cnt
    elseif all.saves then
        self.saves:write_pending()
    end
    if all.stops and (self.saver or self.saves.can_stop) then self.saves:stop() end
    if all.stops then native.stop() end
end

---@param outcome Outcome
function Watch:finish(outcome)
    self:look()
    if self.meter then self.meter:finish() end
    local parts = { ('%d frames, %d utterances skipped'):format(outcome.frames, outcome.skipped) }
    parts[#parts + 1] = outcome.padding and ('%.1f%% padding'):format(100 * outcome.padding)
    parts[#parts + 1] = outcome.loss and ('loss %.4f'):format(outcome.loss)
    for _, mean in ipairs(outcome.fault and {} or figures.means(self.job.network)) do
        parts[#parts + 1] = ('%s %.6g'):format(mean.name, mean.value)
    end
    parts[#parts + 1] = outcome.wer and ('WER %.2f%%'):format(outcome.wer)
    utilities.report(outcome.skipped > 0 and 'info' or 'detail', '%s: %s', self.label, table.concat(parts, ', '))
    self.on_finish(outcome)
end

return new
