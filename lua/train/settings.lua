-- Puts the command line's settings and the defaults into a config's `gconf`, and checks it (docs/training.md).
local nerv, errors, tables = require('nerv'), require('basics.errors'), require('basics.tables')
local utilities = require('basics.utilities')
local class = require('basics.class')

local settings = {}

--- The keys whose values have come from the command line.
settings.given = {}

local KNOWN = {}
for _, setting in ipairs(require('native.run').settings()) do
    KNOWN[setting.key] = setting
end

--- AdamW moves each weight by about the rate, whatever the size of its gradient, so SGD's rate would wreck a model.
local DEFAULT_LRATES = { sgd = 0.8, adamw = 0.001 }

local NUMBERS = {
    number = { 'a number', function(x) return x == x end },
    amount = { 'a number from 0', function(x) return x >= 0 end },
    share = { 'a number from 0 to 1', function(x) return x >= 0 and x <= 1 end },
    count = { 'a whole number from 0', function(x) return x >= 0 and math.floor(x) == x end },
    size = { 'a whole number from 1', function(x) return x >= 1 and x % 1 == 0 end },
}
local FLAGS = { ['true'] = true, yes = true, ['1'] = true, ['false'] = false, no = false, ['0'] = false }
local KIND_OF_TYPE = { number = 'number', boolean = 'flag', string = 'text', table = 'list' }

--- The option that sets a key of `gconf` on the command line.
local function option(key) return '--' .. key:gsub('_', '-') end
settings.option = option

local function as_number(value, kind)
    local x = tonumber(value)
    return x and NUMBERS[kind][2](x) and x or nil
end

--- For a key whose kind nothing tells.
local function guess(text)
    if text == 'true' or text == 'false' then return text == 'true' end
    return tonumber(text) or text
end

local function split(text, convert)
    local list = {}
    for item in text:gmatch('[^,]+') do
        list[#list + 1] = convert(item)
    end
    return list
end

local function convert(given, kind)
    local text, wanted = given.value, 'true or false'
    local value
    if NUMBERS[kind] then
        value, wanted = as_number(text, kind), NUMBERS[kind][1]
    elseif kind == 'flag' then
        value = FLAGS[text:lower()]
    elseif kind == 'files' then
        value = utilities.exists(text) and { text } or split(text, tostring)
    else
        value = kind == 'list' and split(text, guess) or kind == 'text' and text or guess(text)
    end
    if value == nil then errors.wrong_call('%s must be %s, not %s', option(given.key), wanted, errors.show(text)) end
    return value
end

local function refuse_unknown(key, gconf)
    local options, of_command = { ['--set'] = true }, (require('invocation').options or {}).own_options
    for _, keys in ipairs({ tables.sorted_keys(KNOWN), tables.sorted_keys(gconf), of_command }) do
        for _, known in ipairs(keys) do
            options[option(tostring(known))] = true
        end
    end
    errors.wrong_call(
        'unknown option %s%s; --help lists the options, and `--set %s=VALUE` adds a key to gconf',
        option(key),
        errors.suggest(option(key), options),
        key
    )
end

--- Whether nerv itself reads this key of `gconf`.
---@param key string
---@return boolean
function settings.is_known(key) return KNOWN[key] ~= nil end

--- Sets what the command line gives.
---@param list {key: string, value: string, may_be_new: boolean}[]
---@param is_complete boolean whether the config has run to its end, so that a key that it lacks is a mistake
function settings.apply(gconf, list, is_complete)
    local files = {}
    for _, given in ipairs(list) do
        local key = given.key
        if KNOWN[key] or gconf[key] ~= nil or given.may_be_new then
            local kind = KNOWN[key] and KNOWN[key].kind or KIND_OF_TYPE[type(gconf[key])]
            gconf[key], settings.given[key] = convert(given, kind), true
            if kind == 'files' then gconf[key] = table.extend(files, gconf[key]) end
        elseif is_complete then
            refuse_unknown(key, gconf)
        end
    end
end

--- Raises for what would be wrong with any config.
function settings.check_alone(list) settings.apply({}, list, true) end

--- Warns of an option that comes after the config, where it is the config's own argument.
function settings.warn_of_misplaced(args)
    for _, word in ipairs(args) do
        local key = (word:match('^%-%-([^=]+)') or ''):gsub('%-', '_')
        if KNOWN[key] or key == 'dir' or key == 'resume' then
            utilities.log('warning', "%s follows the config, so it is the config's argument, not ours", word)
        end
    end
end

--- By `gconf`, the names of matrix classes that we have filled in. Those follow the class, and do not choose it.
local filled_names = setmetatable({}, { __mode = 'k' })

--- Makes a key such as `cumat_type` agree with its name in `cumat_tname`.
local function complete_matrix_type(gconf, stem, Default)
    local type_key, name_key, filled = stem .. '_type', stem .. '_tname', filled_names[gconf] or {}
    local name = gconf[name_key] ~= filled[name_key] and gconf[name_key]
    local Type = name and class.find(name, 'gconf.' .. name_key) or gconf[type_key] or Default
    if name and not class.descends(Type, 'nerv.Matrix') then
        errors.raise('gconf.%s must name a matrix class, not %s', name_key, name)
    end
    filled[name_key] = not name and type(Type) == 'table' and Type.__typename or nil
    gconf[type_key], gconf[name_key], filled_names[gconf] = Type, name or filled[name_key], filled
end

--- The class that `gconf.trainer_tname` names, or else nerv.Trainer.
---@return table
function settings.trainer_class(gconf)
    local name = gconf.trainer_tname
    if name == nil or name == 'nerv.Trainer' then return nerv.Trainer end
    local Class = class.find(name, 'gconf.trainer_tname')
    if not class.descends(Class, 'nerv.Trainer') then
        errors.raise('gconf.trainer_tname must name a subclass of nerv.Trainer, not %s', name)
    end
    return Class
end

local function check_number(gconf, key, value)
    local kind = KNOWN[key].kind
    if not (NUMBERS[kind] and value) then return end
    gconf[key] = as_number(value, kind)
        or errors.raise('gconf.%s must be %s, not %s', key, NUMBERS[kind][1], errors.show(value))
end

local CONTROLS = 'final_lrate_share warmup_updates warmup_share batches_per_epoch batches_per_update weight_average'

--- Checks the numbers of the training controls, which a config may set between two passes.
function settings.check_controls(gconf)
    for key in CONTROLS:gmatch('%S+') do
        check_number(gconf, key, gconf[key])
    end
end

--- Calls `body` while `gconf` shows other values. What `body` itself assigns there stays.
function settings.showing(gconf, values, body, ...)
    local own = {}
    for key, value in pairs(values) do
        own[key], gconf[key] = gconf[key], value
    end
    body(...)
    for key, value in pairs(values) do
        if gconf[key] == value then gconf[key] = own[key] end
    end
end

--- Fills in the defaults, and checks the numbers.
function settings.complete(gconf)
    complete_matrix_type(gconf, 'mmat', nerv.MMatrixFloat)
    complete_matrix_type(gconf, 'cumat', nerv.CuMatrixFloat)
    gconf.cur_iter = gconf.cur_iter or 1
    gconf.lrate = gconf.lrate or DEFAULT_LRATES[gconf.optimizer] or DEFAULT_LRATES.sgd
    for _, key in ipairs(tables.sorted_keys(KNOWN)) do
        check_number(gconf, key, gconf[key] or KNOWN[key].default)
    end
end

return settings
