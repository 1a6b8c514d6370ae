-- The option `names`, which turns our names into PyTorch's, and the patterns of the other options (docs/pytorch.md).
local errors, tables, join = require('basics.errors'), require('basics.tables'), require('layers.parts').join

local names = {}

--- Matches a pattern with the start of a name, up to a dot. A `*` stands for any text without a dot.
---@param pattern string
---@param name string
---@return string? rest of the name, after that dot
---@return string[] starred what each `*` stood for
function names.match(pattern, name)
    if pattern == '' then return name, {} end
    local text = pattern:gsub('%p', function(sign) return sign == '*' and '([^.]*)' or '%' .. sign end)
    local found = { (name .. '.'):match('^' .. text .. '%.(.-)%.?$') }
    return table.remove(found), found
end

--- The pattern with these texts for its stars.
---@param pattern string
---@param starred string[]
---@return string
function names.fill(pattern, starred)
    local k = 0
    return (pattern:gsub('%*', function()
        k = k + 1
        return starred[k]
    end))
end

--- Reads an option that is a pattern or a list of them.
---@param given any
---@param what string
---@return fun(name: string): boolean whether any of them matches a name
function names.matcher(given, what)
    local patterns = type(given) == 'string' and { given } or errors.expect(given or {}, 'table', what)
    for key, pattern in pairs(patterns) do
        if type(key) ~= 'number' or type(pattern) ~= 'string' or pattern == '' then
            errors.raise('%s must be a list of names', what)
        end
    end
    return function(name)
        for _, pattern in pairs(patterns) do
            if names.match(pattern, name) then return true end
        end
        return false
    end
end

---@class Naming
---@field rules {theirs: string, ours: string, is_used: boolean?}[]
---@field lists {theirs: string, ours: string[]}[] the entries that make one module of several layers
local Naming = {}
Naming.__index = Naming

local function stars(pattern) return select(2, pattern:gsub('%*', '')) end

---@param given table? by PyTorch's name, ours or a list of ours
---@param what string
---@return Naming
function names.read(given, what)
    local self, taken = setmetatable({ rules = {}, lists = {} }, Naming), {}
    given = errors.expect(given or {}, 'table', what)
    for _, key in ipairs(tables.sorted_keys(given)) do
        -- The modules of an nn.Sequential have numbers for names.
        local theirs = type(key) == 'number' and tostring(key) or errors.expect(key, 'string', what .. ': a key')
        local ours = given[key]
        local list = type(ours) == 'table' and ours or { ours }
        for k = 1, math.max(#list, 1) do
            local name = errors.expect(list[k], 'string', ('%s: what stands for %s'):format(what, theirs))
            if stars(name) ~= stars(theirs) then
                errors.raise('%s: %s and %s must have the same number of stars', what, theirs, name)
            elseif taken[name] then
                errors.raise('%s gives %s to both %s and %s; for shared weights there is the option tied', what, name,
                    taken[name], theirs)
            end
            taken[name] = theirs
        end
        table.insert(list == ours and self.lists or self.rules, { theirs = theirs, ours = ours })
    end
    return self
end

--- PyTorch's name for one of ours. The rule that covers the most of it counts, and among those one without stars.
---@param name string
---@return string
function Naming:translate(name)
    local best, least = name, math.huge
    for _, rule in ipairs(self.rules) do
        local rest, starred = names.match(rule.ours, name)
        if rest then
            local cost = #rest + #starred / (#starred + 1)
            if cost < least then best, least = join(names.fill(rule.theirs, starred), rest), cost end
            rule.is_used = true
        end
    end
    return best
end

--- Whether a rule covers the name `inner`, and not all of what is named `outer`.
---@param inner string
---@param outer string?
---@return boolean
function Naming:singles_out(inner, outer)
    for _, rule in ipairs(self.rules) do
        local rest = names.match(rule.ours, inner)
        if rest and (outer and not names.match(rule.ours, outer) or not outer and rest == '') then return true end
    end
    return false
end

return names
