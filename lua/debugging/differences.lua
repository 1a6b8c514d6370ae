-- Compares a gradient with finite differences, for nerv.gradcheck (docs/own-layers.md).
local differences = {}

---@class Precision
---@field name string
---@field steps number[] tried in turn, as a step may cross a kink that a smaller one does not reach
---@field rounding number the relative error of a computed term
---@field tolerance number relative

---@type table<string, Precision>
differences.PRECISIONS = {
    Double = { name = 'f64', steps = { 1e-5, 1e-6, 1e-7 }, rounding = 1e-15, tolerance = 1e-5 },
    Float = { name = 'f32', steps = { 1e-2, 2e-3 }, rounding = 1e-7, tolerance = 1e-2 },
}

--- One way of moving the values.
---@class Probe
---@field place string
---@field claimed number the slope that the backward pass gives
---@field move fun(step: number) sets the values so far from their own

---@param trial Trial
---@param probe Probe
---@param precision Precision
---@return number|nil found the slope, unless it is the claimed one
local function disagreement(trial, probe, precision)
    local first
    for k, step in ipairs(precision.steps) do
        probe.move(step)
        local right = (trial:measure() - trial.value) / step
        probe.move(-step)
        local left = (trial.value - trial:measure()) / step
        probe.move(0)
        local central = (left + right) / 2
        local room = precision.tolerance * math.abs(central) + precision.rounding * trial.magnitude / step
        if math.abs(probe.claimed - central) <= room then return nil end
        -- On a kink itself, any slope between those of its two sides is right.
        local is_between = math.abs(probe.claimed - central) <= math.abs(right - left) / 2 + room
        if k == #precision.steps and is_between then return nil end
        first = first or central
    end
    return first
end

--- What is checked as one: a parameter, or all sequences of a port.
---@class GradientSubject
---@field values nerv.Matrix[]
---@field gradients nerv.Matrix[]
---@field is_diagonal boolean|nil
---@field is_input boolean|nil

--- Puts the `count`-th candidate into a uniform sample of `room`.
local function offer(sample, room, count, k, i, j)
    local at = count <= room and count or math.random(count)
    if at <= room then sample[at] = { k, i, j } end
end

--- At most `most` entries. Those without a gradient are drawn apart, since most of an embedding's are such.
local function choose_entries(subject, hosts, most)
    local live, dead, live_count, dead_count = {}, {}, 0, 0
    for k, host in ipairs(hosts) do
        for i = 0, host:nrow() - 1 do
            local row = host[i]
            for j = subject.is_diagonal and i or 0, subject.is_diagonal and i or host:ncol() - 1 do
                if row[j] ~= 0 then
                    live_count = live_count + 1
                    offer(live, most, live_count, k, i, j)
                else
                    dead_count = dead_count + 1
                    offer(dead, most, dead_count, k, i, j)
                end
            end
        end
    end
    local dead_share = math.min(#dead, math.max(most - #live, math.floor(most / 4)))
    local entries = table.move(live, 1, math.min(#live, most - dead_share), 1, {})
    return table.move(dead, 1, dead_share, #entries + 1, entries), live_count + dead_count
end

local function entry_probe(subject, hosts, k, i, j)
    local m = subject.values[k]
    local own = m[i][j]
    return {
        place = ('[%d][%d]%s'):format(i, j, subject.is_input and ' of sequence ' .. k or ''),
        claimed = hosts[k][i][j],
        move = function(step) m[i][j] = own + step end,
    }
end

--- Moves all entries at once, and so finds a mistake in one that was not drawn.
local function direction_probe(subject)
    local own, directions, claimed = {}, {}, 0
    for k, m in ipairs(subject.values) do
        local direction, other = m:create(), m:create()
        direction:rand_uniform()
        other:rand_uniform()
        direction:add(direction, other, 1, -1)
        if subject.is_diagonal then direction:diagonalize() end
        other:mul_elem(direction, subject.gradients[k])
        claimed = claimed + other:colsum():rowsum()[0][0]
        other:copy_from(m)
        own[k], directions[k] = other, direction
    end
    local function move(step)
        for k, m in ipairs(subject.values) do m:add(own[k], directions[k], 1, step) end
    end
    return { place = 'a random direction through all entries', claimed = claimed, move = move }
end

---@class Finding
---@field checked integer entries
---@field size integer
---@field wrong {place: string, claimed: number, found: number}[]

---@param trial Trial
---@param subject GradientSubject
---@param precision Precision
---@param most integer entries to check
---@return Finding
function differences.compare(trial, subject, precision, most)
    local hosts, probes, wrong = {}, {}, {}
    for k, gradient in ipairs(subject.gradients) do hosts[k] = gradient:new_to_host() end
    local entries, size = choose_entries(subject, hosts, most)
    for n, entry in ipairs(entries) do probes[n] = entry_probe(subject, hosts, unpack(entry)) end
    -- In f32, the steps are so large that some of all those entries would cross a kink.
    local whole = #entries < size and precision.name == 'f64' and direction_probe(subject)
    local function try(probe)
        local found = disagreement(trial, probe, precision)
        wrong[#wrong + 1] = found and { place = probe.place, claimed = probe.claimed, found = found }
    end
    for _, probe in ipairs(probes) do try(probe) end
    if whole and #wrong == 0 then try(whole) end
    return { checked = #entries, size = size, wrong = wrong }
end

return differences
