-- Copies the data in an object's fields, and puts it back: for rolling an epoch back, and for resuming a run.
--
-- Data is a number, a string, a boolean, a matrix, or a small table of those. Fields that start with `_` are left out.
local matrices, tables, updates = require('matrix.classes'), require('basics.tables'), require('params.updates')
local packing, pending = require('files.packing'), require('params.pending')

local snapshots = {}

--- A larger table or string is a corpus or a vocabulary, which the config loads again.
local MAX_ENTRIES, MAX_STRING, MAX_DEPTH = 4096, 4096, 20
local SCALAR = { number = true, string = true, boolean = true }
snapshots.SCALAR = SCALAR

--- What an object was built from, which building it again restores.
local STRUCTURE = {}
for _, name in ipairs({ 'id', 'gconf', 'lconf', 'info', 'dim_in', 'dim_out', 'loc_type', 'input_order', 'layers' }) do
    STRUCTURE[name] = true
end

---@class Snapshot
---@field fields table<string, any> in which a matrix is a copy that packing.lua has set aside
---@field unsaved string[] the fields that hold something else

--- How many entries may still follow `value`, or nil if it is no data.
local function measure(value, room, depth, is_plain)
    if type(value) == 'string' and #value > MAX_STRING then return nil end
    if SCALAR[type(value)] or not is_plain and matrices.is_matrix(value) then return room end
    if type(value) ~= 'table' or getmetatable(value) or depth > MAX_DEPTH then return nil end
    for key, item in pairs(value) do
        local has_plain_key = type(key) == 'string' or type(key) == 'number'
        room = room > 0 and has_plain_key and measure(item, room - 1, depth + 1, is_plain)
        if not room then return nil end
    end
    return room
end

local function capture(value)
    if matrices.is_matrix(value) then return packing.set_aside(value) end
    if type(value) ~= 'table' then return value end
    local copy = {}
    for key, item in pairs(value) do
        copy[key] = capture(item)
    end
    return copy
end

--- The captured value, in `present` if that fits, since others may hold it too.
local function release(captured, present)
    if matrices.is_matrix(captured) then
        local fits = matrices.is_matrix(present)
            and matrices.host_type(getmetatable(present)) == getmetatable(captured)
            and present:nrow() == captured:nrow()
            and present:ncol() == captured:ncol()
        if not fits then return packing.bring_back(captured) end
        present:copy_fromh(captured)
        return present
    end
    if type(captured) ~= 'table' then return captured end
    present = type(present) == 'table' and not getmetatable(present) and present or {}
    for key in pairs(present) do
        if captured[key] == nil then present[key] = nil end
    end
    for key, item in pairs(captured) do
        present[key] = release(item, present[key])
    end
    return present
end

snapshots.capture, snapshots.release = capture, release

--- How many of `room` entries may still follow `value`, or nil if it is no data or holds a matrix.
---@return integer|nil
function snapshots.room_after_plain(value, room) return measure(value, room, 0, true) end

local function is_own(name, except)
    return type(name) == 'string' and not (name:find('^_') or STRUCTURE[name] or except[name])
end

---@param except? table<string, true> fields to leave out
---@return Snapshot
function snapshots.take(object, except)
    local snapshot = { fields = {}, unsaved = {} }
    for _, name in ipairs(tables.sorted_keys(object)) do
        if is_own(name, except or {}) and measure(object[name], MAX_ENTRIES, 0) then
            snapshot.fields[name] = capture(object[name])
        elseif is_own(name, except or {}) then
            table.insert(snapshot.unsaved, name)
        end
    end
    return snapshot
end

---@param snapshot Snapshot
function snapshots.restore(object, snapshot)
    -- A flag such as `loaded = true` must not come back without the thing that it speaks of.
    local is_whole = true
    for _, name in ipairs(snapshot.unsaved) do
        is_whole = is_whole and rawget(object, name) ~= nil
    end
    for name, captured in pairs(snapshot.fields) do
        if rawget(object, name) ~= nil or is_whole or type(captured) ~= 'boolean' then
            rawset(object, name, release(captured, rawget(object, name)))
        end
    end
end

---@param with_momentum boolean false if the next pass zeroes it anyway
---@return Snapshot
function snapshots.take_param(param, with_momentum)
    local zeroed = { correction_acc = true, correction = not with_momentum or nil }
    local snapshot = snapshots.take(param, zeroed)
    -- Whether these exist chooses the kernels of the update, and so the last bits.
    for name in pairs(zeroed) do
        zeroed[name] = rawget(param, name) and true or nil
    end
    snapshot.zeroed = zeroed
    return snapshot
end

--- Removes the data that has come since the snapshot.
---@param snapshot Snapshot
function snapshots.remove_new(object, snapshot)
    for name in pairs(snapshots.take(object).fields) do
        if snapshot.fields[name] == nil then rawset(object, name, nil) end
    end
end

--- Also removes the data that has come since, such as AdamW's moments.
function snapshots.restore_param(param, snapshot)
    pending.forget(param)
    for _, name in ipairs(tables.sorted_keys(param)) do
        local is_new = snapshot.fields[name] == nil and is_own(name, {}) and measure(param[name], MAX_ENTRIES, 0)
        if is_new and (name == 'correction' or name == 'correction_acc') then
            param[name]:fill(0)
        elseif is_new then
            rawset(param, name, nil)
        end
    end
    snapshots.restore(param, snapshot)
    for name in pairs(snapshot.zeroed) do
        updates.state(param, name)
    end
end

return snapshots
