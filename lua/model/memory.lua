-- nerv.remember and nerv.recall: the values that say what a model's ids and inputs mean (docs/models.md).
local nerv, errors, tables = require('nerv'), require('basics.errors'), require('basics.tables')
local native, stored = require('native.trained'), require('model.stored')

local memory = {}

local MAX_DEPTH = 100
local SCALAR = { number = true, string = true, boolean = true }

--- The model files that a command has named. Without any, the config's `initialized_param` counts.
local named_models
--- Whether nerv.load_model has given those to the script, which may then change them as it likes.
local is_handed_over = false
--- By path: the file's record, or false.
local records = {}
--- By name: each value that this process has given out, and its text from before the config could change it.
local remembered = {}

--- The files that were read only to make remembered values. The model does not depend on them.
---@type table<string, true>
memory.sources = {}

---@param paths string[]|nil
function memory.use_models(paths) named_models, is_handed_over = paths and paths[1] and paths or nil, false end

function memory.hand_over() is_handed_over = true end

--- The files of the model that this process starts from.
---@return string[]
function memory.models()
    local gconf = rawget(_G, 'gconf')
    local files = named_models or type(gconf) == 'table' and gconf.initialized_param
    return type(files) == 'string' and { files } or type(files) == 'table' and files or {}
end

--- Whether layers that are made now are meant to have the parameters of those files.
---@return boolean
function memory.is_building_on_model() return #memory.models() > 0 and not is_handed_over end

--- The records of those files. A file that is missing is reported when it is imported.
---@return nerv.ModelRecord[]
function memory.records()
    local found = {}
    for _, path in ipairs(memory.models()) do
        if records[path] == nil then records[path] = type(path) == 'string' and stored.load(path) or false end
        found[#found + 1] = records[path] or nil
    end
    return found
end

--- The first part of `value` that a file could not give back, or nil.
local function find_unfit(value, depth)
    if SCALAR[type(value)] then return nil end
    if type(value) ~= 'table' or getmetatable(value) then return errors.show(value) end
    if depth > MAX_DEPTH then return 'a table that contains itself or is nested too deep' end
    for key, item in pairs(value) do
        local unfit = not SCALAR[type(key)] and errors.show(key) .. ' as a key' or find_unfit(item, depth + 1)
        if unfit then return unfit end
    end
end

--- Whether `value` is made of numbers, strings, flags and tables alone.
---@return boolean
function memory.is_plain(value) return not find_unfit(value, 0) end

local function recorded(name)
    local value, source
    for _, record in ipairs(memory.records()) do
        local own = record:facts().values[name]
        if source and own ~= nil and stored.spell(own) ~= stored.spell(value) then
            errors.raise('%s and %s remember different values for %s', source, record.path, errors.show(name))
        end
        if own ~= nil then
            value, source = own, record.path
        end
    end
    return value
end

--- The value that the model in use has recorded under `name`. Without one, the result of `make`, which saved models
--- then record.
---@generic T
---@param name string
---@param make fun(): T
---@return T
function nerv.remember(name, make)
    errors.expect(name, 'string', 'nerv.remember: the name')
    errors.expect(make, 'function', 'nerv.remember: the second argument')
    if remembered[name] then return remembered[name].value end
    local value = recorded(name)
    if value == nil then
        for _, path in ipairs(require('train.reads').noting(function() value = make() end)) do
            memory.sources[path] = true
        end
        local unfit = find_unfit(value, 0)
        if unfit then
            errors.raise('nerv.remember: %s must be numbers, strings, flags and tables of them, not %s', name, unfit)
        end
    end
    remembered[name] = { value = value, text = stored.spell(value) }
    return value
end

--- What a model file, or the best model of a run's folder, remembers under `name`.
---@param model string
---@param name string
---@return any|nil
function nerv.recall(model, name)
    errors.expect(model, 'string', 'nerv.recall: the model')
    errors.expect(name, 'string', 'nerv.recall: the name')
    local file = nerv.ChunkFile(native.is_run(model) and native.read_run(model).model or model, 'r')
    local record = stored.read(file)
    file:close()
    return record and record:facts().values[name]
end

--- A script may run a config first and import a model afterwards, when the config has already made its own values.
---@param record nerv.ModelRecord
function memory.expect_agreement(record)
    for _, name in ipairs(tables.sorted_keys(remembered)) do
        local own = record:facts().values[name]
        if own ~= nil and stored.spell(own) ~= remembered[name].text then
            errors.raise(
                'import: %s remembers another value for %s than the config has made; load it with nerv.load_model, '
                    .. 'or name it in gconf.initialized_param before the config calls nerv.remember',
                record.path,
                errors.show(name)
            )
        end
    end
end

--- All that has been remembered, as the text of one table.
---@return string
function memory.text()
    local fields = {}
    for k, name in ipairs(tables.sorted_keys(remembered)) do
        fields[k] = '[' .. stored.spell(name) .. ']=' .. remembered[name].text
    end
    return '{' .. table.concat(fields, ',') .. '}'
end

return memory
