-- Follows what was typed, such as `net.layers[1]['w']`, to its value. None of the user's code runs.
local members = require('mistakes.names').members

local paths = {}

local STEPS = { '^[.:]([%a_][%w_]*)()', '^%["([^"\\]*)"%]()', "^%['([^'\\]*)'%]()" }

local function next_key(path, at)
    local number, after = path:match('^%[(%d+)%]()', at)
    if number then return tonumber(number), after end
    for _, step in ipairs(STEPS) do
        local key, rest = path:match(step, at)
        if key then return key, rest end
    end
end

--- Nil if there is no such value, or if only a call or a metamethod could find it.
---@param path string that starts with a global's name
---@return any
function paths.follow(path)
    local value, at, steps = _G, 1, '.' .. path
    while value ~= nil and at <= #steps do
        local key, after = next_key(steps, at)
        if key == nil then return nil end
        value, at = members(value)[key], after
    end
    return value
end

--- The path that `text` ends in, or ''.
---@param text string
---@return string
function paths.at_end(text)
    local backwards, at = text:reverse(), 1
    while true do
        -- Two dots join strings, and so come before a path.
        local after = backwards:match('^[%w_]+()', at) or backwards:match('^%b][()', at)
            or not backwards:find('^%.%.', at) and backwards:match('^[.:]()', at)
        if not after then return text:sub(#text - at + 2) end
        at = after
    end
end

return paths
