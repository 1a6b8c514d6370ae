-- Paces the full collections that recipes force after each mini-batch (docs/matrices.md).
--
-- A full collection walks all that the recipe holds. With a corpus cut up in advance, that takes several times as long
-- as the mini-batch. So most of them are put off, but only while the recipe has no way to notice.
--
-- The recipe could notice while it has a weak table, a finaliser, an unfinished model file or archive, or more open
-- files than at the last collection. A second call in a row collects too, and so do `collectgarbage('count')` and
-- `held_bytes` after one was put off.
local ffi, errors, system = require('ffi'), require('basics.errors'), require('native.system')

local collector = {}

--- A collection may be put off until this many times the duration of the last one has passed.
local PAUSE = 100

--- How many forward passes have run, and for each line that has forced a collection, that count at its last call.
local passes, passes_at = 0, {}
--- When the next collection is due, and how many files were open after the last one.
local due, open_files = 0, nil
--- How many of the collections that were asked for after pass `owed_after` have yet to run. All of them count, as what
--- a finaliser lets go of takes a further collection.
local owed, owed_after = 0, nil

--- The metatables that the recipe has used, and its objects with a finaliser from `ffi.gc`. A metatable may get its
--- `__mode` or `__gc` at any time, so all are kept. The library calls the original functions, and adds nothing here.
local metatables, finalised = setmetatable({}, { __mode = 'k' }), setmetatable({}, { __mode = 'k' })

--- C modules register the metatables of their objects by name. The finalisers of these only close libraries and files,
--- and `has_new_file` looks after the files. The last two are LuaFileSystem's.
local FILE_TYPES = { _LOADLIB = true, ['FILE*'] = true, ['directory metatable'] = true, ['lock metatable'] = true }
local registry = debug.getregistry()

--- Tells the collector that a network, a graph or a layer is making a forward pass.
function collector.note_pass() passes = passes + 1 end

---@param metatable any
function collector.note_metatable(metatable)
    if type(metatable) == 'table' then metatables[metatable] = true end
end

local function has_weak_table_or_finaliser()
    for metatable in pairs(metatables) do
        if rawget(metatable, '__mode') or rawget(metatable, '__gc') then return true end
    end
    for name, entry in pairs(registry) do
        local is_type = type(name) == 'string' and type(entry) == 'table'
        if is_type and rawget(entry, '__gc') and not FILE_TYPES[name] then return true end
    end
    return next(finalised) ~= nil or system.has_open_outputs()
end

--- The recipe may have left a file for the collector to close.
local function has_new_file() return system.count_open_files() ~= open_files end

--- Whether the calling line has forced a collection before, with a forward pass since.
local function follows_each_pass()
    local frame = errors.recipe_frame()
    local line = frame and frame.short_src .. ':' .. frame.currentline or ''
    local before = passes_at[line]
    passes_at[line] = passes
    return before ~= nil and before < passes
end

local function can_wait()
    return follows_each_pass()
        and system.seconds() < due
        and collectgarbage('isrunning')
        and not has_weak_table_or_finaliser()
        and not has_new_file()
end

local function collect()
    local started = system.seconds()
    owed = owed - 1
    collectgarbage()
    local ended = system.seconds()
    due, open_files = ended + PAUSE * (ended - started), system.count_open_files()
end

--- Runs the collections that have been put off. Whatever tells a recipe its memory calls this first.
function collector.catch_up()
    while owed > 0 do collect() end
end

-- What follows replaces functions in the recipe's globals. Each ends in a tail call of the original, whose errors
-- therefore still name the recipe's line.

local function paced_collectgarbage(...)
    local option = ...
    if option ~= nil and option ~= 'collect' then
        if option == 'count' then collector.catch_up() end
        return collectgarbage(...)
    end
    owed, owed_after = owed_after == passes and owed + 1 or 1, passes
    if can_wait() then
        -- An older file may have been dropped, and a collection would have written the rest of it.
        system.flush_files()
    else
        collector.catch_up()
    end
    return 0
end

local function noting_metatable(original)
    return function(...)
        collector.note_metatable((select(2, ...)))
        return original(...)
    end
end

local function noted_proxy(proxy)
    collector.note_metatable(getmetatable(proxy))
    return proxy
end

local set_finaliser = ffi.gc
rawset(ffi, 'gc', function(...)
    local object, finaliser = ...
    if type(object) == 'cdata' then finalised[object] = finaliser ~= nil or nil end
    return set_finaliser(...)
end)
rawset(ffi, 'metatype', noting_metatable(ffi.metatype))
rawset(debug, 'setmetatable', noting_metatable(debug.setmetatable))
rawset(_G, 'setmetatable', noting_metatable(setmetatable))
rawset(_G, 'newproxy', function(...)
    -- Any other argument gives no metatable, or that of an earlier proxy.
    if ... == true then return noted_proxy(newproxy(true)) end
    return newproxy(...)
end)
rawset(_G, 'gcinfo', function() return math.floor(paced_collectgarbage('count')) end)
rawset(_G, 'collectgarbage', paced_collectgarbage)

return collector
