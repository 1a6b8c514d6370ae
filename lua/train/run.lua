-- The epochs of a run, and what each leaves in the run's folder (docs/runs.md).
--
-- An epoch is finished once the state is written. Its model comes before that, and all else after, from the state.
local nerv, errors, tables = require('nerv'), require('basics.errors'), require('basics.tables')
local dist, utilities, splicing = require('dist'), require('basics.utilities'), require('speech.record')
local checkpoints, generators = require('train.checkpoints'), require('train.generators')
local new_saves, new_variables, new_watch = require('train.saves'), require('train.variables'), require('train.watch')
local native, seconds, settings = require('native.run'), require('native.system').seconds, require('train.settings')
local average, figures, snapshots = require('controls.average'), require('train.figures'), require('train.snapshots')

local NAMES = native.names()
--- As text, a model of this size takes 120 MB, and about a second to write.
local NUMBERS_OF_A_LARGE_MODEL = 1e7

---@class Run: Keeper
---@field is_rolled_back boolean|nil whether the present epoch has been rejected
---@field schedule Schedule also with `best_line`, the best epoch's metrics, and `fault`, the latest
---@field accepted table<string, Snapshot> the parameters to roll back to
---@field figures table<string, table<string, number>>|nil the present epoch's means, by name and data set
---@field folder userdata|nil
---@field gconf table
---@field builders Builders
---@field saves Saves
---@field variables Variables
---@field has_state boolean|nil whether resuming would go on after a finished epoch
local Run = {}
Run.__index = Run

---@class Setup
---@field recipe Recipe
---@field learner Learner
---@field builders Builders
---@field dir string
---@field working_dir string|nil for `gconf`, if the config has named one of its own
---@field folder userdata|nil only rank 0 has it
---@field saving {save_every: number, keep: integer|nil, model_format: 'auto'|'text'|'binary'}
---@field initial_gconf table
---@field fresh_settings table[]
---@field record table|nil

---@param setup Setup
---@return Run
local function new(setup)
    setup.gconf, setup.model = setup.recipe.gconf, setup.learner.model
    setup.schedule, setup.saves = { epoch = 0, best_epoch = 0, frames = {} }, new_saves(setup, setup.saving.save_every)
    return setmetatable(setup, Run)
end

function Run:path(name) return self.dir .. '/' .. name end

local function finite(x) return x and x - x == 0 and x or nil end

--- All ranks must call it. The result is whole on rank 0.
---@param position? table this rank's place in a pass
---@param glance? table see `Variables:take`
function Run:take_state(params, position, glance)
    local own = { position = position, variables = self.variables:take(glance) }
    return checkpoints.take(self.learner, self.initial_gconf, params, own)
end

--- The value of `gconf.cur_iter` in an epoch. The first validation counts as a part of the first epoch.
function Run:iter_of(epoch) return (self.schedule.first_iter or 1) + math.max(epoch - 1, 0) end

--- Tells the config where the run is. A saved state does not know that, as the folder may have moved.
function Run:show_place()
    self.gconf.cur_iter, self.gconf.working_dir = self:iter_of(self.schedule.epoch), self.working_dir or self.dir
end

--- The model is written once the epoch has been judged.
function Run.keep() end

function Run:roll_back()
    checkpoints.roll_back(self.model, self.accepted or {})
    self.is_rolled_back = true
end

function Run:restore(state)
    checkpoints.restore(self.learner, self.initial_gconf, state)
    self.variables:restore(checkpoints.own_part(state).variables)
    settings.apply(self.gconf, self.fresh_settings, true)
    self:show_place()
end

---@param outcome Outcome
function Run:note_figures(network, dataset, outcome)
    local means = figures.means(network, self.learner.metric)
    means[#means + 1] = outcome.wer and { name = 'wer', value = outcome.wer, is_loss = false }
    for _, mean in ipairs(means) do
        if finite(mean.value) then
            self.figures = self.figures or {}
            self.figures[mean.name] = self.figures[mean.name] or {}
            self.figures[mean.name][dataset] = mean.value
        end
    end
end

--- Called by each pass as it starts.
---@param job Job
function Run:watch(job)
    local schedule, dataset = self.schedule, tostring(job.dataset)
    splicing.observe(self.recipe, job.batches.specs)
    if self.folder then native.review_lists(self.folder) end
    -- A config's own `process` may make further passes, and only the first could be found again.
    local saver = job.do_train and self.awaits_training and self.saves:for_training() or nil
    if saver then
        self.awaits_training, self.saves.can_stop = false, false
    end
    return new_watch({
        job = job,
        label = ('epoch %d %s'):format(schedule.epoch, dataset),
        frames_before = schedule.frames[dataset],
        saves = self.saves,
        saver = saver,
        variables = self.variables,
        on_finish = function(outcome)
            self.outcome, self.fault = job.do_train and outcome or self.outcome, self.fault or outcome.fault
            if outcome.fault then return end
            schedule.frames[dataset] = outcome.frames
            self:note_figures(job.network, require('native.trained').escape_stray_bytes(dataset), outcome)
        end,
    })
end

--- The result of the config's training for an epoch. It is begun again if the data up to a save has varied.
function Run:process_training()
    local before = self.saves.partial and self:take_state(self.accepted)
    self.awaits_training = true
    if not before then return self.learner:process('train', true) end
    before.ranks = dist.broadcast(before.ranks)
    local stream, restart = generators.save(), self.saves.RESTART
    local function explain(problem) return rawequal(problem, restart) and problem or errors.traceback(problem) end
    local ok, result = xpcall(self.learner.process, explain, self.learner, 'train', true)
    if ok then return result end
    if not rawequal(result, restart) then error(result, 0) end
    self.variables:reset()
    snapshots.remove_new(self.learner.holder, checkpoints.own_part(before).holder)
    self:restore(before)
    generators.restore(stream)
    return self:process_training()
end

--- Runs an epoch's training, unless an earlier process has finished it, and returns the metrics so far.
function Run:training(epoch)
    local saves, started = self.saves, seconds()
    local trained = saves.partial and saves.partial.line and saves.partial
    if trained then
        utilities.log('info', 'epoch %d: the training pass was saved, and the validation follows', epoch)
        self:restore(trained)
        generators.restore(trained.stream)
        saves.partial, self.figures = nil, trained.line.figures
        return trained.line
    end
    local line = { epoch = epoch, metric = self.learner.metric, train = finite(self:process_training()) }
    local outcome = self.outcome or { frames = 0, seconds = seconds() - started }
    line.lrate = finite(self.gconf.scheduled_lrate or self.gconf.lrate)
    line.loss, line.frames = finite(outcome.loss), outcome.frames
    line.figures = self.figures
    line.frames_per_second = finite(math.floor(outcome.frames / outcome.seconds + 0.5))
    -- An earlier process may have done a part of the pass.
    line.seconds = math.max(seconds() - started, outcome.seconds)
    self.awaits_training, saves.partial, saves.can_stop = false, nil, true
    native.set_unsaved_work(true)
    if not self.fault then
        saves:after_training(line)
        saves:heed_signal()
    end
    return line
end

--- Runs an epoch's passes, and returns its line of the metrics.
function Run:passes(epoch)
    local learner = self.learner
    self.schedule.epoch, learner.holder.epoch, self.fault, self.outcome = epoch, epoch, nil, nil
    self.figures = nil
    self:show_place()
    local line = epoch > 0 and self:training(epoch) or { epoch = epoch, metric = learner.metric, seconds = 0 }
    local started = seconds() - line.seconds
    if not self.fault then
        local result = learner:process('validate', false)
        line.validate = finite(result)
        self.fault = self.fault
            or not line.validate and ('the validation %s is %s'):format(learner.metric, result)
            or nil
    end
    line.fault = self.fault and self.fault:gsub('[\128-\255]', '?')
    if epoch > 0 and not self.fault and learner.tests and self.gconf.test then
        line.test = finite(learner:process('test', false))
        if self.fault then utilities.log('warning', '%s', self.fault) end
    end
    -- The signal may have killed a command that scores the pass, so its result does not count.
    if not line.fault then self.saves:heed_signal() end
    line.seconds, line.time = math.floor(1000 * (seconds() - started)) / 1000, os.time()
    line.figures = self.figures
    return line
end

--- A class that writes itself may write bytes that safetensors cannot hold.
function Run:wants_binary()
    local format, numbers = self.saving.model_format, 0
    if format ~= 'auto' then return format == 'binary' end
    for _, param in ipairs((self.model:params())) do
        if param.write ~= nerv.MatrixParam.write then return false end
        numbers = numbers + (param.trans and param.trans:nrow() * param.trans:ncol() or 0)
    end
    return numbers >= NUMBERS_OF_A_LARGE_MODEL
end

function Run:remove_old_models()
    local kept = self.saving.keep or self.gconf.keep_models
    if kept then native.keep_latest(self.folder, self.schedule.epoch, kept) end
end

function Run:finish_epoch(line, is_best)
    local schedule, model_path = self.schedule, self:path(native.model_name(line.epoch))
    native.set_unsaved_work(true)
    if is_best then
        schedule.best, schedule.best_epoch, schedule.best_line = line.validate, line.epoch, line
    end
    schedule.fault = line.fault or schedule.fault
    -- The old copies go first, to make room for the new one.
    self.accepted, self.saves.pending, self.saves.has_trained = nil, nil, false
    collectgarbage()
    self.saves:gather_reads()
    if self.folder and line.accepted then
        average.show(self.model)
        require('model.record').export(self.recipe, self.model, model_path, line.epoch, self:wants_binary())
        average.hide(self.model)
    elseif self.folder then
        os.remove(model_path)
    end
    self.accepted = checkpoints.take_params(self.model, not not self.gconf.keep_momentum)
    local state = self:take_state(self.accepted)
    state.schedule, state.lines, state.stream = schedule, { line }, generators.save()
    state.imported, state.making = tables.sorted_keys(self.model.imported.params), self.builders.making
    self.saves:write(NAMES.state, state)
    self.has_state = true
    if self.folder then
        os.remove(self:path(NAMES.partial))
        if is_best then native.keep_as_best(self.folder, line.epoch) end
        native.report(self.folder, line)
        self:remove_old_models()
    end
    -- A rank that ended now would take rank 0 with it.
    self.saves:heed_signal()
    native.set_unsaved_work(false)
end

local function by_dataset(name, form, values)
    local parts = {}
    for _, dataset in ipairs({ 'train', 'validate', 'test' }) do
        parts[#parts + 1] = values[dataset] and dataset .. ' ' .. form:format(values[dataset]) or nil
    end
    return #parts > 0 and name .. ' ' .. table.concat(parts, ', ') or nil
end

local function results(line)
    local rates = by_dataset('WER', '%.2f%%', figures.word_error_rates(line))
    return (by_dataset(line.metric, '%.6g', line) or 'no result') .. (rates and '; ' .. rates or '')
end

function Run:first_validation()
    local line = self:passes(0)
    if line.fault then errors.raise('the first validation failed: %s', self.fault) end
    line.accepted, self.gconf.best_cv = true, line.validate
    self:finish_epoch(line, true)
    utilities.report('info', 'epoch 0: %s', results(line))
end

function Run:epoch(epoch)
    local line = self:passes(epoch)
    if line.fault then utilities.log('warning', 'epoch %d is rejected: %s', epoch, self.fault) end
    self.is_rolled_back = false
    local is_best = self.learner:judge(self, line)
    -- A config's own `save_params` may not have looked for NaN.
    if line.fault and not self.is_rolled_back then self:roll_back() end
    line.accepted, is_best = not self.is_rolled_back, is_best and not self.is_rolled_back
    self:finish_epoch(line, is_best)
    utilities.report(
        'info',
        'epoch %d: %s; lrate %.4g, %s frames/s, %s; %s',
        epoch,
        results(line),
        line.lrate or 0,
        line.frames_per_second or '?',
        native.duration(line.seconds),
        is_best and 'best' or line.accepted and 'accepted' or 'rolled back'
    )
end

function Run:resume(state)
    self:restore(state)
    self.accepted, self.has_state = state.params, true
    -- The states of earlier releases have no `best_cv`.
    if not state.settings.best_cv then self.gconf.best_cv = self.schedule.best end
    generators.restore(state.stream)
    if self.folder then
        native.recover_reports(self.folder, state.lines)
        self:remove_old_models()
    end
    local partial = checkpoints.read(self:path(NAMES.partial))
    self.saves.partial = partial and partial.epoch == self.schedule.epoch + 1 and partial or nil
    -- No rank may still be reading when rank 0 next writes.
    dist.barrier()
    utilities.log('info', 'resuming after epoch %d', self.schedule.epoch)
    if #state.ranks ~= dist.size() then
        utilities.log(
            'warning',
            'the run had %d ranks and now has %d, so its rows and last bits will differ',
            #state.ranks,
            dist.size()
        )
    end
end

---@param state table|nil of an earlier process
function Run:train(state)
    require('train.pass').run_in_charge, self.learner.holder._keeper = self, self
    self.schedule.first_iter = math.max(self.gconf.cur_iter, 1)
    self.schedule = state and state.schedule or self.schedule
    self:show_place()
    self.learner:notify('training_preprocess')
    self.variables = new_variables(self.learner)
    if state then
        self:resume(state)
    else
        self:first_validation()
    end
    -- Only now have the options that came with --resume shown that they fit the run.
    if self.folder and self.record then native.write_record(self.folder, self.record) end
    while self:iter_of(self.schedule.epoch + 1) <= self.gconf.max_iter and not self.schedule.has_stopped do
        self:epoch(self.schedule.epoch + 1)
    end
    if self.folder then native.draw_curve(self.folder) end
    local best = self.schedule.best_line
    if best.epoch == 0 and self.schedule.fault then
        self.has_state = false
        errors.raise(
            'the training failed: no epoch did better than the start, so %s has learnt nothing. The last fault was '
                .. 'that %s. A new run with a smaller --lrate, or with --clip-norm, may do better',
            self:path(native.model_name(0)),
            self.schedule.fault
        )
    end
    average.show(self.model)
    self.learner:notify('training_afterprocess')
    utilities.report(
        'info',
        'finished after epoch %d. %s is from epoch %d: %s',
        self.schedule.epoch,
        self:path(native.model_name(0)),
        best.epoch,
        results(best)
    )
end

--- Saves what can be saved after an error, which may come from a signal that has killed a reader's command.
function Run:rescue()
    local saves = self.saves
    local is_safe = saves.has_trained and pcall(saves.write_pending, saves)
    if self.folder then pcall(native.draw_curve, self.folder) end
    if is_safe and native.is_signal_behind_error() then
        native.set_unsaved_work(false)
        native.stop()
    end
end

return new
