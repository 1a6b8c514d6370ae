-- Tells whether the options that come with --resume leave the run the same job (docs/runs.md).
--
-- An option gives the weights their meaning if the code that builds the model or its readers uses it. That is read from
-- the code, since readers are only made once the training has begun.
local errors, tables = require('basics.errors'), require('basics.tables')
local native, scopes = require('native.run'), require('train.scope')
local option, snapshots = require('train.settings').option, require('train.snapshots')

local BUILDERS = {
    'make_sublayer_repo',
    'make_layer_repo',
    'get_network',
    'get_global_transf',
    'get_input_order',
    'get_readers',
    'make_readers',
    'make_buffer',
    '__init',
    'get_data',
}

--- For each setting that nerv reads, whether it gives the weights their meaning. The others steer the training.
local HAS_MEANING = {}
for _, setting in ipairs(native.settings()) do
    HAS_MEANING[setting.key] = false
end
local MEANINGFUL = 'frm_ext rearrange tr_scp cv_scp htk_conf nn_act_default initialized_param '
    .. 'trainer_tname cumat_tname mmat_tname'
for key in MEANINGFUL:gmatch('%S+') do
    HAS_MEANING[key] = true
end

local SCALAR = snapshots.SCALAR
--- A larger table in `gconf` is data, such as a vocabulary.
local MOST_NESTED_SETTINGS = 200

--- What a config was like when it had built its model.
---@class Making
---@field settings table<string, string> the plain values of `gconf`, as text
---@field nested table<string, string>|nil for `nerv compare`, the values within its tables, by names such as `a.b`
---@field digest string of the variables that the builders use

---@class Builders
---@field making Making
---@field reach Reach of the builders
local Builders = {}
Builders.__index = Builders

local function spell(value)
    if type(value) == 'number' then return ('%.17g'):format(value) end
    if SCALAR[type(value)] then return tostring(value) end
    if type(value) ~= 'table' or getmetatable(value) or #value > scopes.MAX_ENTRIES then return nil end
    local items = {}
    for k, item in ipairs(value) do
        items[k] = SCALAR[type(item)] and spell(item) or type(item)
    end
    return table.concat(items, ',')
end

--- Adds what `spell` leaves out of a table: its named fields, and the tables in it.
local function add_nested(nested, name, t)
    for key, value in pairs(t) do
        local path = name .. '.' .. key
        if type(key) == 'string' or type(value) == 'table' then nested[path] = spell(value) end
        if type(value) == 'table' then add_nested(nested, path, value) end
    end
end

--- A setting may reach the builders through a local, as in `local width = 2 * gconf.context + 1`.
local function digest_of_variables(scope, reach, gconf)
    local parts = {}
    for _, place in ipairs(scope.places) do
        for key, value in next, rawequal(place.table, gconf) and {} or place.read() do
            if SCALAR[type(key)] and reach:has(place, key) then
                local summary = SCALAR[type(value)] and spell(value)
                    or type(value) == 'table' and not scope.place_of[value] and #value
                    or type(value) == 'function' and scope.names[value] and debug.getinfo(value, 'S').linedefined
                parts[#parts + 1] = summary and ('%s %s %s'):format(place.name, key, summary) or nil
            end
        end
    end
    table.sort(parts)
    return native.digest(table.concat(parts, '\n'))
end

---@param learner Learner that has just been built
---@param initial_gconf table
---@return Builders
local function new(learner, initial_gconf)
    local scope, settings, nested = scopes.survey(learner.holder), {}, {}
    local reach = scope:reach(BUILDERS)
    for key, value in pairs(initial_gconf) do
        local text = type(key) == 'string' and spell(value)
        if text then settings[key] = #text > scopes.MAX_ENTRIES and native.digest(text) or text end
        if text and type(value) == 'table' and snapshots.room_after_plain(value, MOST_NESTED_SETTINGS) then
            add_nested(nested, key, value)
        end
    end
    local digest = digest_of_variables(scope, reach, learner.model.gconf)
    return setmetatable({ reach = reach, making = { settings = settings, nested = nested, digest = digest } }, Builders)
end

function Builders:has_meaning(key)
    if HAS_MEANING[key] ~= nil then return HAS_MEANING[key] end
    for word in pairs(self.reach.words) do
        -- A key may be put together, as in `gconf[dataset .. '_file']`.
        local is_end = word:find('^_%w') and key:sub(-#word) == word
        if word == key or is_end or word:find('%w_$') and key:sub(1, #word) == word then return true end
    end
    return false
end

--- Whether the readers look at the clock, as one does that seeds its own noise.
---@return boolean
function Builders:reads_by_chance()
    local words = self.reach.words
    return words.os and (words.time or words.clock) or words['/dev/urandom'] or false
end

local function refuse(what)
    errors.raise(
        'cannot resume: %s would change the model or its data. Resume without that, or start a new run from this '
            .. "one's best.nerv with --initialized-param",
        what
    )
end

local function replace(text, part, other)
    local first, last = text:find(part, 1, true)
    return first and text:sub(1, first - 1) .. other .. text:sub(last + 1) or text
end

--- Whether a setting's `text` differs from the `old` one only in the paths of files whose contents are the same.
local function has_only_moved(folder, old, text)
    for _, path in ipairs(native.named_files(text)) do
        for _, former in ipairs(text:find(path, 1, true) and native.former_paths(folder, path) or {}) do
            if old:find(former, 1, true) then text = replace(text, path, former) end
        end
    end
    return text == old
end

--- The keys that the command line gives new values.
local function changed_keys(now, before, command_line)
    local earlier, changed = {}, {}
    for _, given in ipairs(command_line.earlier_settings) do
        earlier[given.key] = given.value
    end
    for _, given in ipairs(command_line.settings) do
        local key = given.key
        local is_same = before and before.settings[key] == now.settings[key]
        changed[key] = not is_same and given.value ~= earlier[key] or nil
    end
    return tables.sorted_keys(changed)
end

--- Whether a setting that the config has worked out for itself, as from the environment, now means other data. A list
--- in the scratch folder of a new job holds new paths, so it cannot be compared with one that is gone.
local function means_other_data(folder, key, old, text)
    local count = #native.named_files(text)
    if not native.names_data(folder, old) then return HAS_MEANING[key] and count == 0 end
    return count <= 1 or #native.named_files(old) > 0
end

--- Raises an error if what came with --resume makes the run another job.
---@param folder userdata
---@param before Making|nil a folder of version 1 has none
---@param command_line {settings: table[], options: string[], earlier_settings: table[]} what came with --resume
function Builders:expect_same(folder, before, command_line)
    -- The suspects are the new options that only the config knows the use of.
    local now, suspects, is_given = self.making, {}, { initialized_param = true }
    for _, key in ipairs(changed_keys(now, before, command_line)) do
        local old, text = before and before.settings[key], now.settings[key] or 'nil'
        if not (old and has_only_moved(folder, old, text)) then
            if self:has_meaning(key) or old and native.names_data(folder, old) then
                refuse(('%s %s%s'):format(option(key), text, old and ', in place of ' .. old .. ',' or ''))
            end
            suspects[#suspects + 1] = HAS_MEANING[key] == nil and option(key) or nil
        end
        is_given[key] = true
    end
    if not before then return end
    for _, word in ipairs(command_line.options) do
        suspects[#suspects + 1] = word:match('^%-%-seed') or word:match('^%-[el]')
    end
    local named = table.concat(suspects, ' or ')
    if #suspects > 0 and before.digest ~= now.digest then refuse(named) end
    for _, key in ipairs(tables.sorted_keys(before.settings)) do
        local old, text = before.settings[key], now.settings[key] or 'nil'
        if old ~= text and not is_given[key] and self:has_meaning(key) and not has_only_moved(folder, old, text) then
            if #suspects > 0 then refuse(('%s, through gconf.%s,'):format(named, key)) end
            if means_other_data(folder, key, old, text) then
                refuse(('gconf.%s, which is now %s and was %s,'):format(key, text, old))
            end
        end
    end
end

return new
