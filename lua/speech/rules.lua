-- Whose rules HTK's files are read by, TNet's or HTK's, and what a model's parameters say of that (docs/htk.md).
--
-- The rules are stored as `info.splicing.rules`. A reader that names none takes those of `gconf.initialized_param`, or
-- of the model that a command or `nerv.load_model` names, or else of the model that the script imported last. If only
-- the transform from `nerv stats` has other rules than a reader, that is a warning and no error.
local nerv, errors, tables = require('nerv'), require('basics.errors'), require('basics.tables')
local utilities = require('basics.utilities')

local rules = {}

rules.DEFAULT = 'tnet'

--- The parameters that `nerv stats` writes. A network learns to go with whatever they make of its input.
local STATISTICS = { bias1 = true, window1 = true }

---@param value any
---@param what string names the value in the error
---@return 'tnet'|'htk'|nil
function rules.expect(value, what)
    local name = type(value) == 'string' and value:lower() or value
    if name == nil or name == 'tnet' or name == 'htk' then return name end
    errors.raise("%s must be 'tnet' or 'htk', not %s", what, errors.show(value))
end

--- Whether a command's features are HTK's.
---@param features string
---@return boolean
function rules.is_htk(features) return features:lower():find('^%s*htk%s*:') ~= nil end

---@class RecordedRules
---@field name 'tnet'|'htk'
---@field owner string the id of a parameter that records them
---@field is_binding boolean false if only the statistics of `nerv stats` record them

--- A record of splicing without rules is older than TNet's rules, or was made from Kaldi's utterances. Either was read
--- as HTK's rules read.
---@param params table<string, {info: any}> by id
---@return RecordedRules|nil
function rules.recorded_in(params)
    local found
    for _, id in ipairs(tables.sorted_keys(params)) do
        local splicing = type(params[id].info) == 'table' and params[id].info.splicing
        if type(splicing) == 'table' then
            local name = rules.expect(splicing.rules, 'the recorded rules of ' .. tostring(id)) or 'htk'
            if not found or not (found.is_binding or STATISTICS[id]) then
                found = { name = name, owner = id, is_binding = not STATISTICS[id] }
            elseif found.name ~= name and not STATISTICS[id] then
                errors.raise("the model files contradict each other: %s was made with rules = '%s', but %s with '%s'",
                    found.owner, found.name, id, name)
            end
        end
    end
    return found
end

--- By path: the headers of a model file's parameters.
local headers = {}

--- A file that cannot be read is reported when it is imported.
local function headers_of(path)
    if not headers[path] and utilities.exists(path) then
        local file = nerv.ChunkFile(path, 'r')
        headers[path] = file.metadata
        file:close()
    end
    return headers[path]
end

---@param paths string[]
---@return RecordedRules|nil
local function recorded_in_files(paths)
    local params = {}
    for _, path in ipairs(paths) do
        -- A run can be resumed without its first model, and its best one has the same record.
        local found = type(path) == 'string'
            and (headers_of(path) or headers_of((path:gsub('epoch_000%.nerv$', 'best.nerv'))))
        for id, header in pairs(found or {}) do params[id] = header end
    end
    return rules.recorded_in(params)
end

--- The rules of the model that this process starts from. Readers may be made before it is imported.
---@return RecordedRules|nil
function rules.of_model_in_use() return recorded_in_files(require('model.memory').models()) end

--- A script may import its models without naming one, and may import a transform after the model that it goes with.
---@return RecordedRules|nil
local function of_latest_import()
    local imports, of_transform = require('files.params').imports, nil
    for k = #imports, 1, -1 do
        local recorded = recorded_in_files(imports[k])
        if recorded and recorded.is_binding then return recorded end
        of_transform = of_transform or recorded
    end
    return of_transform
end

--- The rules for a reader that names none.
---@return 'tnet'|'htk'
function rules.by_default()
    local recorded = rules.of_model_in_use() or of_latest_import()
    return recorded and recorded.name or rules.DEFAULT
end

return rules
