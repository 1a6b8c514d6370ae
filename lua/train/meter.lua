-- Shows how far a pass has come: a bar on a terminal, and elsewhere a line now and then.
local native, seconds, utilities = require('native.run'), require('native.system').seconds, require('basics.utilities')

local Meter = {}
Meter.__index = Meter

local SECONDS_A_FRAME, SECONDS_A_LINE = 0.1, 30

---@param label string
---@param estimate fun(frames: integer): number|nil, boolean|nil the frames of the whole pass, and if they were counted
---@param done integer the frames that an earlier process went through
local function new(label, estimate, done)
    local has_bar, now = native.has_bar(), seconds()
    local self = { label = label, estimate = estimate, done = done, has_bar = has_bar, started = now }
    self.due = has_bar and now or now + SECONDS_A_LINE
    return setmetatable(self, Meter)
end

---@param loss number|nil the mean so far
---@param lrate number|nil the present rate, in training
function Meter:update(frames, loss, lrate)
    local now = seconds()
    if now < self.due or frames <= self.done then return end
    self.due = now + (self.has_bar and SECONDS_A_FRAME or SECONDS_A_LINE)
    local speed, all, is_counted = (frames - self.done) / (now - self.started), self.estimate(frames)
    local parts = { ('%d frames'):format(frames) }
    if all then
        local percentage = ('%s%d%%'):format(is_counted and '' or '~', math.min(math.floor(100 * frames / all), 99))
        parts = { percentage, native.duration((all - frames) / speed) .. ' left' }
    end
    parts[#parts + 1] = loss and ('loss %.4f'):format(loss)
    parts[#parts + 1] = lrate and ('lrate %.3g'):format(lrate)
    parts[#parts + 1] = ('%.0f frames/s'):format(speed)
    if self.has_bar then
        native.show_progress(self.label, all and frames / all, table.concat(parts, ', '))
    else
        utilities.report('info', '%s: %s', self.label, table.concat(parts, ', '))
    end
end

function Meter:finish() native.clear_progress() end

return new
