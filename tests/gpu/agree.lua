-- Checks that two trainings gave the same figures. Each file is a run's metrics.jsonl, or what a benchmark printed.
-- nerv agree.lua RELATIVE_TOLERANCE FILE FILE
nerv.include('../conformance/check.lua')

local COMPARED = { train = true, validate = true, frames = true, loss_first = true, loss_last = true, moved = true }

local function figures(path)
    local list = {}
    for line in io.lines(path) do
        -- An epoch's further figures include the error rate, which jumps when rounding changes one word.
        for key, text in line:gsub('"figures":%b{}', ''):gmatch('"([%w_]+)": ?([^,}]+)') do
            local figure = { key = key, value = tonumber(text) or 0 / 0 }
            if COMPARED[key] and text ~= 'null' then table.insert(list, figure) end
        end
    end
    return list
end

local tolerance, wanted, found = tonumber(arg[1]), figures(arg[2]), figures(arg[3])
local pair = ('%s against %s'):format(arg[3], arg[2])
check.that(pair, #wanted > 0 and #found == #wanted, ('%d figures, want %d'):format(#found, #wanted))
for k = 1, math.min(#wanted, #found) do
    local got, want = found[k].value, wanted[k].value
    local is_close = math.abs(got - want) <= tolerance * math.abs(want)
    check.that(pair, is_close, ('%s is %.17g, want %.17g'):format(wanted[k].key, got, want))
end
check.done()
