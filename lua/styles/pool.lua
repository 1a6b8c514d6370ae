-- What a frame buffer shows of its pool in the entries of `readers`: `buffs`, `tail` and `has_leftover`
-- (docs/reference.md). They come into being when one of them is first read.
local errors, classes, tables = require('basics.errors'), require('matrix.classes'), require('basics.tables')
local native = require('native.buffers')

local pool = {}

local FIELDS = { buffs = true, tail = true, has_leftover = true }

--- The class of the matrices that hold the frames.
local function pool_type(buffer)
    local Host = classes.host_type(classes.compute_type(buffer.gconf))
    return buffer.use_gpu and require('nerv').get_type((Host.__typename:gsub('MMatrix', 'CuMatrix'))) or Host
end

--- Calls `visit` for each slot of the entries that have `buffs`, with the slot's place in the pool.
local function each_buff(buffer, state, visit)
    for k, source in ipairs(state.sources) do
        local entry = buffer.readers[k]
        for n, slot in ipairs(entry and rawget(entry, 'buffs') and source.slots or {}) do
            local what = ('%s: buffs[%s]'):format(source.what, errors.show(slot))
            visit(errors.expect(entry.buffs[slot], 'table', what), source.first_slot + n - 1, what, entry, source)
        end
    end
end

--- Makes the pool keep its frames in the `data` of `buffs`, which the recipe may have replaced.
---@param moves? boolean whether the frames that it holds go there
function pool.adopt(buffer, state, moves)
    each_buff(buffer, state, function(buff, place, what)
        if not rawequal(state.stored_in[place], buff.data) then
            classes.expect_matrix(buff.data, what .. '.data')
            native.store_frames_in(state.pool, place, buff.data, moves or false, what .. '.data')
            state.stored_in[place] = buff.data
        end
    end)
end

--- After a filling.
function pool.publish(buffer, state)
    each_buff(buffer, state, function(buff, place, _, entry, source)
        buff.leftover = native.pooled_rest(state.pool, place, pool_type(buffer).__typename)
        entry.tail = math.min(source.frames - state.filling_start, state.capacity)
        entry.has_leftover, state.leftovers[place] = buff.leftover ~= nil, buff.leftover
    end)
end

--- Before a filling, which starts from the pool's own record of what was left over.
function pool.expect_leftovers(buffer, state)
    each_buff(buffer, state, function(buff, place, what, entry)
        if not rawequal(buff.leftover, state.leftovers[place]) or (not entry.has_leftover) ~= (not buff.leftover) then
            errors.raise('%s: `leftover` or `has_leftover` was set, which the built-in saturate does not read', what)
        end
    end)
end

local function reveal(buffer)
    local state = rawget(buffer, '_frames')
    for _, entry in ipairs(buffer.readers) do
        if not rawget(entry, 'buffs') then
            entry.buffs, entry.tail, entry.has_leftover = {}, 0, false
            for slot, width in pairs(entry.data) do
                if slot ~= 'key' then
                    entry.buffs[slot] = { width = width, data = pool_type(buffer)(buffer.buffer_size, width) }
                end
            end
        end
    end
    if state and state.pool then
        state.is_shown = true
        pool.adopt(buffer, state, true)
        pool.publish(buffer, state)
    end
end

--- Gives a buffer its own copy of `readers`, as one list may serve several buffers.
function pool.copy_entries(buffer)
    local entries, Entry = {}, {}
    function Entry.__index(entry, key)
        if not FIELDS[key] or rawget(entry, 'buffs') then return nil end
        reveal(buffer)
        return rawget(entry, key)
    end
    for k, entry in ipairs(buffer.readers) do
        entries[k] = getmetatable(entry) and entry or setmetatable(tables.copy(entry), Entry)
    end
    buffer.readers = entries
end

--- Whether any entry has `buffs`.
---@return boolean
function pool.is_shown(buffer)
    for _, entry in ipairs(buffer.readers) do
        if rawget(entry, 'buffs') then return true end
    end
    return false
end

return pool
