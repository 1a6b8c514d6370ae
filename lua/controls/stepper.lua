-- Makes the updates of one training pass, as the training controls ask (docs/controls.md).
--
-- The mini-batches that are left at the end of a pass make one more update, with the same divisor as a full one. The
-- schedule's share is put into `lrate` only during an update, in every `gconf` that a layer or a parameter has.
local errors, matrices, models = require('basics.errors'), require('matrix.classes'), require('train.model')
local average, schedule, settings = require('controls.average'), require('controls.schedule'), require('train.settings')
local new_scaling, selection = require('controls.scaling'), require('controls.selection')
local waiting = require('controls.waiting')

local stepper = {}

---@class Stepper
---@field job Job
---@field group integer the mini-batches of an update
---@field held integer those whose gradients wait for the next
---@field layers nerv.Layer[] of the network
---@field params table<string, nerv.MatrixParam> of the network, by id
---@field gconfs table[] all that an update may read its settings from
---@field scaling Scaling
---@field averaged nerv.MatrixParam[]
---@field unchecked string|false|nil the control for which the layers written in Lua have yet to be checked
local Stepper = {}
Stepper.__index = Stepper

--- Raises if the controls do not fit each other or the model.
---@param model Model
---@return table<nerv.Param, number> scales by parameter, 0 for a frozen one
function stepper.check(model)
    local gconf = model.gconf
    settings.check_controls(gconf)
    schedule.check(gconf)
    if gconf.weight_average == 1 then errors.raise('gconf.weight_average must be below 1, such as 0.999') end
    local has_patterns = gconf.freeze_params or gconf.lrate_scales
    return has_patterns and selection.scales(gconf, models.params_of(model:network_layers()).params) or {}
end

--- Comes before the readers of a training pass are made.
---@param model Model
---@param open fun(): Batches
function stepper.prepare(model, open)
    stepper.check(model)
    schedule.prepare(model, open)
end

local function distinct_gconfs(model, layers, params)
    local gconfs, seen = { model.gconf }, { [model.gconf] = true }
    for _, owners in ipairs({ layers, params }) do
        for _, owner in pairs(owners) do
            if type(owner.gconf) == 'table' and not seen[owner.gconf] then
                gconfs[#gconfs + 1], seen[owner.gconf] = owner.gconf, true
            end
        end
    end
    return gconfs
end

---@param job Job
---@return Stepper
function stepper.new(job)
    local model, scales = job.model, stepper.check(job.model)
    local self = { job = job, group = model.gconf.batches_per_update or 1, held = 0, layers = model:network_layers() }
    local changing = {}
    self.params, self.scaling = {}, new_scaling(self.layers, scales)
    for id, param in pairs(models.params_of(self.layers).params) do
        if matrices.is_matrix(param.trans) then
            self.params[id], changing[#changing + 1] = param, param
        end
    end
    self.gconfs, self.averaged = distinct_gconfs(model, self.layers, self.params), average.prepare(model, changing)
    self.unchecked = self.group > 1 and 'batches_per_update' or job.adjust and 'adjust_gradients'
    return setmetatable(self, Stepper)
end

--- Comes before a mini-batch's forward pass, in which a layer may move its statistics unless they are frozen.
function Stepper:begin() self.scaling:freeze() end

--- Runs the backward pass.
---@param has_frames boolean whether this rank's mini-batch has any
function Stepper:back_propagate(has_frames)
    self.job.network:back_propagate()
    if self.unchecked and has_frames then
        waiting.expect_gradients(self.layers, self.unchecked)
        self.unchecked = nil
    end
    self.scaling:thaw()
    self.held = self.held + 1
end

--- Runs `body` while a number is multiplied in all `gconfs` that hold it, since a recipe's own update reads it there.
local function with_factor(gconfs, key, factor, body)
    if factor == 1 then return body() end
    local before = {}
    for k, gconf in ipairs(gconfs) do
        before[k] = tonumber(rawget(gconf, key))
        if before[k] then gconf[key] = before[k] * factor end
    end
    body()
    for k, own in pairs(before) do
        local now = gconfs[k][key]
        gconfs[k][key] = (now == own * factor or factor == 0) and own or now / factor
    end
end

local function apply(self, divisor)
    local job, gconf = self.job, self.job.model.gconf
    local function adjust(params) waiting.show_to(job.adjust, params, divisor or gconf.batch_size) end
    local function update()
        job.network._adjust = job.adjust and adjust
        job.network:update(divisor)
        job.network._adjust = nil
    end
    if not divisor then return with_factor(self.gconfs, 'batch_size', self.group, update) end
    -- A layer with an update of its own divides by the setting.
    settings.showing(gconf, { batch_size = divisor }, update)
end

--- Applies the gradients that are held.
---@param divisor number|nil for whole utterances
---@param batches number the mini-batches of the pass so far, or infinity once it has ended
---@param frames number their frames over all ranks, or infinity
function Stepper:update(divisor, batches, frames)
    local model, share = self.job.model, 1
    -- A save stores the gradients, and the last bits must not depend on whether there was one.
    if self.held < self.group then waiting.store(self.params) end
    if model.progress.updates then
        share = schedule.advance(model, batches, frames)
        model.gconf.scheduled_lrate = share * model.gconf.lrate
    end
    self.scaling:before_update()
    with_factor(self.gconfs, 'lrate', share, function() apply(self, divisor) end)
    self.scaling:after_update()
    average.follow(self.averaged, model.gconf.weight_average)
    self.held = 0
end

--- This rank's gradients, for a save between two mini-batches of one update.
---@return {batches: integer, sums: table<string, nerv.Matrix>}|nil
function Stepper:take_held()
    if self.held == 0 then return nil end
    local sums = waiting.store(self.params)
    for id, sum in pairs(sums) do
        sums[id] = sum:new_to_host()
    end
    return { batches = self.held, sums = sums }
end

--- Follows the restoring of the parameters.
---@param held table|nil from `take_held`
function Stepper:resume(held)
    -- The save may be from before the average was turned on.
    self.averaged = average.prepare(self.job.model, self.averaged)
    if not held then return end
    waiting.restore(self.params, held.sums)
    self.held = held.batches
end

return stepper
