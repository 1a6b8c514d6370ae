-- Saves what a run has changed in the config's locals and globals, and puts it back (docs/runs.md).
--
-- What is still as loading left it is not saved, since loading gives it again, and may rightly give another value.
-- Files, objects, matrices and large tables cannot be saved. A flag such as `loaded = true` must then stay away too,
-- or the config would never load the thing again. It is known by being set along with the thing, by the same code.
local nerv, tables, utilities = require('nerv'), require('basics.tables'), require('basics.utilities')
local scopes, snapshots = require('train.scope'), require('train.snapshots')

local SCALAR = snapshots.SCALAR
local MAX_STRING = 65536
--- A flag that says that a table is full may be set until the end of the pass that filled it.
local LOOKS_AFTER_FILLING = 2

--- The life of a variable, or of a table as a whole. Times count the calls of `Variables:look`.
---@class Change
---@field last integer when it last changed
---@field appeared integer|nil when it first held something other than a number, a string or a flag
---@field grew integer|nil when the table that it holds last changed its size
---@field size integer|nil

---@class Followed: Place
---@field initial table the values after loading
---@field seen table the values at the last look
---@field changes table<any, Change>
---@field whole Change|nil of the table itself, once any field has changed
---@field is_large boolean|nil whether it has too many fields to look at each

--- By the name of a place and by key: `{value}`, `{same_as = a name}` or `{}` for nil. `needs` lists the unsaved things
--- that the value speaks of, each as a place's name and a key.
---@alias SavedVariables table<string, table<any, {value: any, same_as: string|nil, needs: table[]|nil}>>

---@class Variables
---@field scope Scope
---@field places Followed[]
---@field named table<string, Followed>
local Variables = {}
Variables.__index = Variables

local function is_nan(value) return type(value) == 'number' and value ~= value end

local function is_same(a, b) return rawequal(a, b) or is_nan(a) and is_nan(b) end

local function copy(t)
    local values = {}
    for key, value in next, t do
        values[key] = value
    end
    return values
end

--- Starts to follow the variables, from their present values.
---@param learner Learner
---@return Variables
local function new(learner)
    local self = setmetatable({ scope = scopes.survey(learner.holder), places = {}, named = {}, time = 0 }, Variables)
    for _, place in ipairs(self.scope.places) do
        -- The state has `gconf` anyway, and classes come and go in `nerv` as the library loads.
        if not (rawequal(place.table, learner.model.gconf) or rawequal(place.table, nerv)) then
            ---@cast place Followed
            place.initial, place.seen, place.changes = copy(place.read()), copy(place.read()), {}
            self.places[#self.places + 1], self.named[place.name] = place, place
        end
    end
    return self
end

local function is_record(place) return not place.table or rawequal(place.table, _G) end

local function note_size(change, t, time)
    local size = #t > 0 and #t or scopes.count(t, math.huge)
    if change.size and size ~= change.size then change.grew = time end
    change.size = size
end

local function look_at(place, time)
    local values, seen, changes = place.read(), place.seen, place.changes
    if place.whole and place.table then note_size(place.whole, values, time) end
    if place.is_large then return end
    local function note(key, value)
        if not (scopes.is_own_key(key) or is_record(place) and type(key) == 'string') then return end
        local change = changes[key] or {}
        changes[key], seen[key], change.last, change.size = change, value, time, nil
        change.appeared = change.appeared or value ~= nil and not SCALAR[type(value)] and time or nil
        place.whole = place.whole or { appeared = time, size = scopes.count(values, math.huge) }
    end
    local room = is_record(place) and math.huge or scopes.MAX_ENTRIES
    for key, value in next, values do
        if not is_same(value, seen[key]) then note(key, value) end
        room = room - 1
        place.is_large = room < 0
        if place.is_large then return end
    end
    for key in next, seen do
        if rawget(values, key) == nil then note(key, nil) end
    end
    for key, change in next, changes do
        if type(seen[key]) == 'table' then note_size(change, seen[key], time) end
    end
end

--- Notes what has changed since the last call. The more often it is called, the better it tells what belongs together.
function Variables:look()
    self.time = self.time + 1
    for _, place in ipairs(self.places) do
        look_at(place, self.time)
    end
end

--- The present values of the locals and the globals, for `take`.
---@return table<Place, table>
function Variables:glance() return { [self.places[1]] = self.places[1].read(), [self.places[2]] = copy(_G) } end

--- A value as it is saved and the room that is left, or nil if it cannot be saved.
local function entry_for(self, value, room)
    if value == nil then return {}, room end
    if type(value) == 'string' and #value > MAX_STRING then return nil end
    if SCALAR[type(value)] then return { value = value }, room end
    if self.scope.names[value] then return { same_as = self.scope.names[value] }, room end
    local rest = snapshots.room_after_plain(value, room)
    return rest and { value = snapshots.capture(value) }, rest
end

--- Whether a global is one that Penlight sets at its first use, and so sets again in the next process.
local function is_loaded_on_demand(key, value)
    return package.loaded.pl and rawequal(value, package.loaded[key == 'lfs' and key or 'pl.' .. key])
end

--- The entries of a place's changed variables. What cannot be saved goes to `unsaved`.
local function take_place(self, place, unsaved, glance)
    local entries, lost, room = {}, {}, scopes.MAX_ENTRIES
    local whole = { place = place, change = place.whole, value = place.table }
    if place.is_large then return nil, table.insert(unsaved, whole) end
    for _, key in ipairs(tables.sorted_keys(place.changes)) do
        local value = place.seen[key]
        local entry, rest = entry_for(self, value, is_record(place) and scopes.MAX_ENTRIES or room)
        -- A list with gaps would be worse than none.
        if not entry and type(key) ~= 'string' then return nil, table.insert(unsaved, whole) end
        if not entry then
            local thing = { place = place, key = key, change = place.changes[key], value = value }
            lost[#lost + 1] = not (is_record(place) and is_loaded_on_demand(key, value)) and thing or nil
        elseif not glance or is_same(glance[key], value) then
            entries[key], room = entry, rest or room
        end
    end
    table.extend(unsaved, lost)
    return entries
end

local function is_set_along(value, change, thing)
    local life, held = thing.change, thing.value
    if not life then return false end
    if type(value) == 'number' then
        return type(held) == 'table' and value > 1 and (value == life.size or value == (life.size or -1) + 1)
    end
    if change.last == (life.appeared or life.last) then return true end
    -- A list of numbers that grows is a log, which no flag waits for.
    local is_cache = life.grew and type(held) == 'table' and type(select(2, next(held))) ~= 'number'
    return is_cache and change.last >= life.grew and change.last <= life.grew + LOOKS_AFTER_FILLING
end

--- Whether one of the config's functions may touch both a variable and an unsaved thing.
local function share_code(self, place, key, thing)
    if not self.reaches then
        self.reaches = {}
        for _, func in pairs(self.scope.things) do
            self.reaches[#self.reaches + 1] = type(func) == 'function' and self.scope:reach(func) or nil
        end
    end
    for _, reach in ipairs(self.reaches) do
        local has_thing = thing.key == nil and reach.things[thing.value] or reach:has(thing.place, thing.key)
        if has_thing and reach:has(place, key) then return true end
    end
    return false
end

--- The unsaved things that a variable speaks of, or nil.
local function needs_of(self, place, key, unsaved)
    local needs, value = {}, place.seen[key]
    for _, thing in ipairs(SCALAR[type(value)] and type(key) == 'string' and unsaved or {}) do
        if is_set_along(value, place.changes[key], thing) and share_code(self, place, key, thing) then
            needs[#needs + 1] = { thing.place.name, thing.key }
        end
    end
    return needs[1] and needs
end

---@param glance? table<Place, table> the variables that have changed since this `glance` are left out
---@return SavedVariables
function Variables:take(glance)
    self:look()
    local saved, unsaved = {}, {}
    for _, place in ipairs(self.places) do
        saved[place.name] = place.whole and take_place(self, place, unsaved, glance and glance[place])
    end
    for name, entries in pairs(saved) do
        for key, entry in pairs(entries) do
            entry.needs = needs_of(self, self.named[name], key, unsaved)
        end
    end
    return saved
end

--- Whether this process has made all the things that `needs` lists.
local function has_made(self, needs)
    for _, need in ipairs(needs) do
        local place, key = self.named[need[1]], need[2]
        if not (place and (key == nil and place.whole or place.changes[key])) then return false end
    end
    return true
end

local function put(self, place, key, entry)
    local present = place.seen[key]
    -- A table from the time of loading is a place of its own, and must keep its fields.
    local value = entry.same_as and self.scope.things[entry.same_as]
        or snapshots.release(entry.value, not self.scope.names[present] and present or nil)
    place.write(key, value)
    place.seen[key], place.changes[key] = value, place.changes[key] or { last = -1 }
    place.whole = place.whole or {}
end

---@param saved SavedVariables|nil a folder of version 1 has none
function Variables:restore(saved)
    self:look()
    local wanted, withheld = {}, {}
    for name, entries in pairs(saved or {}) do
        for key, entry in pairs(self.named[name] and entries or {}) do
            if has_made(self, entry.needs or {}) then
                wanted[#wanted + 1] = { self.named[name], key, entry }
            else
                withheld[#withheld + 1] = key:match('[^>]*$')
            end
        end
    end
    for _, variable in ipairs(wanted) do
        put(self, unpack(variable))
    end
    table.sort(withheld)
    if #withheld > 0 then
        local template = 'these variables start afresh, as they go with a file, an object or a large table: %s'
        utilities.log('info', template, table.concat(withheld, ', '))
    end
end

--- Gives all variables the values that they had after loading.
function Variables:reset()
    self:look()
    for _, place in ipairs(self.places) do
        for _, keys in ipairs(place.whole and { copy(place.read()), place.initial } or {}) do
            for key in next, keys do
                if place.changes[key] or place.is_large then place.write(key, place.initial[key]) end
            end
        end
        place.seen, place.changes, place.whole, place.is_large = copy(place.read()), {}, nil, nil
    end
end

return new
