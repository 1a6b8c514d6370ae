-- The saves from within an epoch, and the checksums of the data behind every save (docs/runs.md).
--
-- A save holds either a position in the training pass, or that pass's result. The second kind is taken before the
-- validation, which may change the state, and is written only if the need comes.
--
-- Only an epoch's first training pass can be found again. If a config's own `process` makes more, a signal during those
-- waits for the last to end. A folder of version 1 has no checksums of its passes' data until it is first resumed.
local dist, errors, tables = require('dist'), require('basics.errors'), require('basics.tables')
local utilities = require('basics.utilities')
local checkpoints, generators, reads = require('train.checkpoints'), require('train.generators'), require('train.reads')
local native, seconds = require('native.run'), require('native.system').seconds

local NAMES = native.names()
--- More training than this is written before the validation, whose readers may keep a signal waiting for long.
local SECONDS_AT_RISK = 30
local PATHS_A_MESSAGE = 10000

---@class Saves
---@field run Run
---@field interval number seconds between saves
---@field notes table what this process has read
---@field known {paths: table, commands: table} what of that has been gathered
---@field partial table|nil the save of an earlier process, until the epoch has used it
---@field pending table|nil the state after the training pass, while it is not written
---@field has_trained boolean|nil whether the epoch's training is pending or written
---@field can_stop boolean false during a further pass of a config's own `process`, which could not be found again
---@field glance table|nil the variables from before a read that a signal may have cut short
local Saves = {}
Saves.__index = Saves

---@param run Run
---@param minutes number between saves
---@return Saves
local function new(run, minutes)
    local self = { run = run, interval = 60 * minutes, saved_at = seconds(), can_stop = true }
    self.notes, self.known, self.new_paths = reads.start(), { paths = {}, commands = {} }, {}
    return setmetatable(self, Saves)
end

--- Sends rank 0 the files that this rank has read for the first time. All ranks must call it.
function Saves:gather_reads()
    local paths, commands = self.notes:take()
    for _, command in ipairs(commands) do
        if not self.known.commands[command] then table.extend(paths, native.named_files(command)) end
        self.known.commands[command] = true
    end
    local fresh = {}
    for _, path in ipairs(paths) do
        fresh[#fresh + 1], self.known.paths[path] = not self.known.paths[path] and path or nil, true
    end
    for first = 1, dist.allreduce(#fresh, 'max'), PATHS_A_MESSAGE do
        local part = table.move(fresh, first, first + PATHS_A_MESSAGE - 1, 1, {})
        for _, list in ipairs(dist.gather(part)) do
            table.extend(self.new_paths, list)
        end
    end
end

--- Writes a state, after the checksums of the data that it has come from.
---@param name string in the run's folder
function Saves:write(name, state)
    local run = self.run
    if run.folder then
        native.add_data(run.folder, self.new_paths, run.schedule.epoch)
        checkpoints.write(run:path(name), state)
    end
    self.new_paths, self.pending, self.saved_at = {}, nil, seconds()
end

--- What must be the same for the data to be read again in the same mini-batches.
function Saves:shape()
    local gconf = self.run.gconf
    return {
        ranks = dist.size(),
        batch_size = gconf.batch_size,
        chunk_size = gconf.chunk_size,
        buffer_size = gconf.buffer_size,
    }
end

local function take(self, position)
    local run = self.run
    self:gather_reads()
    local state = run:take_state(checkpoints.take_params(run.model, true), position, self.glance)
    state.epoch = run.schedule.epoch
    return state
end

--- The saver for the epoch's training pass.
---@return Saver
function Saves:for_training()
    local partial, shape, saver = self.partial, self:shape(), {}
    function saver.save(position)
        local state = take(self, position)
        state.shape = shape
        self:write(NAMES.partial, state)
    end
    self.partial = nil
    for _, key in ipairs(tables.sorted_keys(shape)) do
        if partial and partial.shape[key] ~= shape[key] then
            local template = 'epoch %d starts again: the save within it holds the rows of a run with %s = %s, '
            utilities.log('warning', template .. 'which is now %s', partial.epoch, key, partial.shape[key], shape[key])
            return saver
        end
    end
    saver.position = partial and partial.ranks[dist.rank() + 1].position
    function saver.restore()
        self.run:restore(partial)
        partial = nil
    end
    return saver
end

--- Keeps the result of the training pass safe during the validation.
---@param line table the epoch's metrics so far
function Saves:after_training(line)
    local state = take(self)
    state.line, state.stream = tables.copy(line), generators.save()
    self.pending, self.has_trained = state, true
    if seconds() - self.saved_at >= math.min(self.interval, SECONDS_AT_RISK) then self:write_pending() end
end

function Saves:write_pending()
    if self.pending then self:write(NAMES.partial, self.pending) end
end

function Saves:is_due() return seconds() - self.saved_at >= self.interval end

--- Ends the process on a signal. All ranks must call it.
function Saves:stop()
    self:write_pending()
    dist.barrier()
    native.set_unsaved_work(false)
    native.stop()
end

--- Stops if any rank has had a signal. All ranks must call it.
function Saves:heed_signal()
    if dist.allreduce(native.is_signalled() and 1 or 0) > 0 then self:stop() end
end

--- Raised when an epoch has to start again, for the run to catch.
Saves.RESTART = setmetatable({}, { __tostring = function() return 'the epoch starts again' end })

--- Decides what follows if the data that was read again is not what the save has seen. All ranks must call it.
---@param problem string|nil how it differs on this rank
function Saves:expect_same_data(problem)
    local first = dist.allreduce(problem and dist.rank() or dist.size(), 'min')
    if first == dist.size() then return end
    self:gather_reads()
    local run, has_commands = self.run, next(self.known.commands)
    -- Nothing is unsaved yet, and a pipe that Ctrl-C has killed is no change of the data.
    self:heed_signal()
    problem = dist.broadcast(problem, first)
    -- The files have been checked, so what is left is a command's shuffling or the recipe's own.
    local varies = has_commands or run.builders:reads_by_chance() or run.folder and native.has_varied(run.folder)
    if dist.allreduce(varies and 1 or 0) == 0 then
        errors.raise(
            "cannot resume within the epoch: %s, so the data has changed. Remove %s from the run's folder to start "
                .. 'the epoch again',
            problem,
            NAMES.partial
        )
    end
    utilities.log('warning', 'epoch %d starts again, as the recipe varies its data: %s', run.schedule.epoch, problem)
    error(Saves.RESTART)
end

return new
