-- One pass over one data set, for both kinds of config and any number of ranks (docs/training.md).
local errors, dist, utilities = require('basics.errors'), require('dist'), require('basics.utilities')
local generators, new_losses, seconds =
    require('train.generators'), require('train.losses'), require('native.system').seconds
local new_objective, new_ports = require('train.objective'), require('train.ports')
local schedule, settings, stepper = require('controls.schedule'), require('train.settings'), require('controls.stepper')
local error_rate, unfit = require('recognition.error_rate'), require('train.unfit')
local heed_interrupt = require('native.repl').heed_interrupt

local pass = {}

--- The run that the passes belong to. It shows their progress and saves within them. A script has none.
---@type Run|nil
pass.run_in_charge = nil

---@class Job
---@field dataset string
---@field do_train boolean
---@field model Model
---@field network nerv.Network or an object like one
---@field traits table what the network's `traits` gives
---@field batches Batches
---@field order Order|nil without one, the slots are matched to the ports
---@field transform Transform|nil
---@field takes_wide_losses? boolean whether an output that is wider than 1 may be taken for a loss
---@field has_hooks? boolean whether the config looks at each mini-batch's `info`
---@field before? fun(cnt: integer, info: table)
---@field between? fun(cnt: integer, info: table)
---@field after? fun(cnt: integer, info: table)
---@field adjust? fun(gradients: table<string, nerv.Matrix>, divisor: number)

---@class Outcome
---@field frames integer
---@field loss number|nil the mean
---@field seconds number
---@field padding number|nil the share of cells without a frame, for whole utterances
---@field skipped integer|nil utterances
---@field wer number|nil the percentage of word errors, if a nerv.Recogniser has made the reader
---@field fault string|nil why it was cut short

local Pass = {}
Pass.__index = Pass

local function new(job)
    local self = setmetatable({ job = job, cnt = 0, frames = 0, fingerprint = 0, seconds = 0 }, Pass)
    -- The summed loss, and the rows that it is a sum over.
    self.loss, self.rows, self.unfit = 0, 0, unfit.new()
    job.model:start_pass(job.network, job.batches.batch_size, job.batches.chunk_size)
    self.ports = new_ports(job)
    self.objective = new_objective(job, self.ports)
    self.losses = new_losses(job.network, job.model:network_layers(), self.objective.roles)
    self.stepper = job.do_train and stepper.new(job) or nil
    self.word_errors = error_rate.new(job)
    return self
end

function Pass:call_hook(hook, info)
    if not hook then return end
    if not self.ports.as_chunk then return hook(self.cnt, info) end
    settings.showing(self.job.model.gconf, self.ports.as_chunk, hook, self.cnt, info)
end

---@param batches number the mini-batches so far, or infinity once the pass has ended
---@param frames number their frames over all ranks, or infinity
function Pass:update(batches, frames)
    local data, unit = self.job.batches, self.losses.are_by_sequence and 'utterances' or 'frames'
    self.stepper:update(data.is_whole and data:mean_size(unit, self.stepper.group) or nil, batches, frames)
end

--- Adds the mini-batch's loss to the pass's, and returns whether to go on with the mini-batch.
function Pass:take_loss(info, batch)
    if info.defers_totals then self.job.network:_settle_totals() end
    local frames = batch and batch.frames - unfit.add(self.unfit, self.job.network, batch, self.cnt) or 0
    local loss, rows = self.losses:measure(info.output)
    self.loss, self.rows = self.loss + loss, self.rows + (rows or frames)
    if loss - loss == 0 then return true end
    self.fault = ('the loss turned %s in mini-batch %d of %s%s: %s'):format(
        loss ~= loss and 'NaN' or 'infinite',
        self.cnt,
        self.job.dataset,
        dist.size() > 1 and ' on rank ' .. dist.rank() or '',
        self.losses:explain(info, self.ports.slots or {})
    )
    -- Other ranks are waiting for this one's gradient, and hear of the fault before their next mini-batch.
    return dist.size() > 1
end

--- Ends a training step whose loss has yet to be read, and returns whether to go on.
---@param is_guarded boolean whether the device keeps a faulty update from the weights
---@param all_frames integer
function Pass:update_and_take_loss(info, batch, is_guarded, all_frames)
    local model, is_due = self.job.model, self.stepper.held >= self.stepper.group
    -- Weights that NaN has spread to would no longer show where it came from. The guard saves only those, so it takes
    -- a run to roll back the momentum. Other ranks and `adjust_gradients` would get the faulty gradients.
    if not (is_due and is_guarded and pass.run_in_charge and dist.size() == 1 and not self.job.adjust) then
        if not self:take_loss(info, batch) then return false end
        if is_due then self:update(self.cnt, all_frames) end
        return true
    end
    local updates, lrate = model.progress.updates, model.gconf.scheduled_lrate
    self:update(self.cnt, all_frames)
    if self:take_loss(info, batch) then return true end
    model.progress.updates, model.gconf.scheduled_lrate = updates, lrate
    return false
end

--- Without a `batch` this rank has run out of data.
---@param batch MiniBatch|nil
---@param all_frames integer of all ranks, once this mini-batch is done
function Pass:step(batch, all_frames)
    local job, network, frames = self.job, self.job.network, batch and batch.frames or 0
    local info = self.ports:info(batch)
    self.cnt, self.frames = self.cnt + 1, self.frames + frames
    self.fingerprint = batch and batch.fingerprint or self.fingerprint
    job.model.step = job.model.step + (job.do_train and 1 or 0)
    self.objective:add_errors(info)
    self:call_hook(job.before, info)
    -- Reading the loss waits for the device, so the other passes are queued first, unless a recipe's code may look at
    -- the totals in between.
    info.defers_totals = job.do_train and not (job.between or job.traits.has_lua_layers)
    if job.do_train then self.stepper:begin() end
    network:mini_batch_init(info)
    self.losses:mark()
    network:propagate()
    local is_guarded = info.defers_totals and #self.losses.watched == 0 and network:_send_totals()
    if not (info.defers_totals or self:take_loss(info, batch)) then return end
    if self.word_errors and batch and not self.fault then self.word_errors:add(info, batch.keys) end
    self.ports:show_outputs(info)
    self.objective:add_errors(info)
    self:call_hook(job.between, info)
    if job.do_train then
        self.objective:expect_settled(info)
        self.stepper:back_propagate(frames > 0)
        if info.defers_totals then
            if not self:update_and_take_loss(info, batch, is_guarded, all_frames) then return end
        elseif self.stepper.held >= self.stepper.group then
            self:update(self.cnt, all_frames)
        end
    end
    self:call_hook(job.after, info)
end

--- Views of the state that the next mini-batch continues from. Whole utterances carry none.
function Pass:carried_state() return self.job.batches.is_whole and {} or self.job.network:carried_state() end

--- This rank's place in the pass, for a save between two mini-batches.
function Pass:position()
    local carried = {}
    for k, m in ipairs(self:carried_state()) do
        carried[k] = m:new_to_host()
    end
    return {
        cnt = self.cnt,
        frames = self.frames,
        fingerprint = not self.keeps_order and self.fingerprint or nil,
        cutting = self.job.batches.cutting,
        loss = self.loss,
        rows = self.rows,
        unfit = self.unfit,
        seconds = self.seconds + seconds() - self.started,
        carried = carried,
        held = self.stepper:take_held(),
        stream = generators.save(),
    }
end

--- Reads the data again up to a `position`.
function Pass:return_to(position, watch)
    local frames, batches = 0, self.job.batches
    for _ = 1, position.cnt do
        local batch = batches:next()
        if batch then
            frames, self.fingerprint = frames + batch.frames, batch.fingerprint
        end
    end
    -- The saves of earlier releases have no fingerprint.
    local problem
    if frames ~= position.frames then
        problem = ('had %d frames and now have %d'):format(position.frames, frames)
    elseif position.fingerprint and self.fingerprint ~= position.fingerprint then
        problem = 'are now made of other utterances or labels, or in another order'
    end
    watch:expect_same_data(problem and ('its first %d mini-batches %s'):format(position.cnt, problem))
    for k, m in ipairs(self:carried_state()) do
        m:copy_fromh(position.carried[k])
    end
    self.cnt, self.frames, self.loss, self.seconds = position.cnt, position.frames, position.loss, position.seconds
    self.rows, self.unfit = position.rows or position.frames, position.unfit or self.unfit
    generators.restore(position.stream)
end

local function flag(condition) return condition and 1 or 0 end

--- What all ranks together have to say between two mini-batches.
function Pass:vote(batch, watch)
    local stops, saves
    if watch then
        stops, saves = watch:wishes()
    end
    local sums = { flag(batch), flag(self.fault), flag(stops), flag(saves), self.frames, self.loss, self.rows }
    sums[8] = batch and batch.frames or 0
    if dist.size() > 1 then sums = dist.allreduce(sums) end
    return {
        has_data = sums[1] > 0,
        has_fault = sums[2] > 0,
        stops = sums[3] > 0,
        saves = sums[4] > 0,
        frames = sums[5],
        next_frames = sums[8],
        loss = self.losses.is_known and sums[7] > 0 and sums[6] / sums[7] or nil,
    }
end

--- Where to go on from, if anywhere. A save without a fingerprint is from a release whose readers kept their own
--- order unless they had `shuffle`, and that shuffle cannot be made again.
local function position_to_resume(watch, cutting)
    local saver = watch.saver
    if saver and saver.position and not saver.position.fingerprint and require('data.origins').has_shuffled_reader then
        utilities.log('warning', '%s starts again, as `shuffle` gave another order when it was saved', watch.label)
        saver.position = nil
    elseif saver and saver.position and saver.position.cutting ~= cutting then
        local now = cutting or 'chunks'
        utilities.log('warning', '%s starts again, as it now takes %s, and did not when it was saved', watch.label, now)
        saver.position = nil
    end
    return watch:position_to_resume()
end

function Pass:loop(watch)
    local batches = self.job.batches
    local position = watch and position_to_resume(watch, batches.cutting)
    self.keeps_order = position ~= nil and not position.fingerprint
    batches:start(watch ~= nil and watch.saver ~= nil, self.keeps_order)
    if position then self:return_to(position, watch) end
    local batch = batches:next()
    if watch then watch:begin(self) end
    if position then self.stepper:resume(position.held) end
    self.started = seconds()
    while true do
        heed_interrupt()
        local all = self:vote(batch, watch)
        if all.has_fault or not (all.has_data or all.stops) then return all end
        if watch then watch:between_batches(self, all) end
        self:step(batch, all.frames + all.next_frames)
        if self.fault then
            batch = nil
        elseif watch then
            batch = watch:read(batches)
        else
            batch = batches:next()
        end
    end
end

--- Starts the network's pass, and runs it.
---@param job Job
---@return Outcome
function pass.run(job)
    local self = new(job)
    local watch = pass.run_in_charge and pass.run_in_charge:watch(job)
    local all = self:loop(watch)
    if job.do_train and not all.has_fault and self.stepper.held > 0 then self:update(math.huge, math.huge) end
    -- A fault may have cut a mini-batch short.
    if job.do_train then self.stepper.scaling:thaw() end
    job.batches:finish()
    local outcome = { frames = all.frames, loss = all.loss, seconds = self.seconds + seconds() - self.started }
    if all.has_fault then
        outcome.fault = dist.broadcast(self.fault, dist.allreduce(self.fault and dist.rank() or dist.size(), 'min'))
        outcome.loss = nil
    else
        job.batches:expect_same_on_all_ranks()
        self.losses:sum_across_ranks()
        outcome.wer = self.word_errors and self.word_errors:finish()
        if job.do_train then job.model:expect_ranks_in_step() end
        if all.frames == 0 then
            local hint = job.do_train and schedule.explain_empty_pass(job.model) or ''
            errors.raise('the buffer gave no frames for the data set %s%s', errors.show(job.dataset), hint)
        end
        if job.do_train then schedule.finish_epoch(job.model, self.cnt, all.frames) end
    end
    outcome.skipped = job.batches:skipped()
    outcome.padding = job.batches.is_whole and job.batches.buffer:padding() or nil
    unfit.report(self.unfit, watch and watch.label or tostring(job.dataset), job.batches)
    if watch then
        watch:finish(outcome)
    elseif outcome.fault then
        utilities.log('warning', '%s', outcome.fault)
    end
    return outcome
end

--- A pass's result as rank 0 sees it, so that all ranks take the same decisions.
---@param source string the config's function that gave it
function pass.result(value, source)
    value = tonumber(value) or errors.raise('%s must return a number, not %s', source, errors.show(value))
    if dist.size() > 1 and dist.first_difference({ value }) then
        utilities.log(
            'warning',
            "%s differs between the ranks, and rank 0's counts. Only the layers' total_* fields "
                .. 'are summed for it; nerv.dist.allreduce sums others',
            source
        )
    end
    return dist.broadcast(value)
end

return pass
