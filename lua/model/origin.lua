-- The arguments, settings and files that shape a config's model. Training notes them for the model's record, and the
-- commands that use the model give them back to the config (docs/models.md).
--
-- What only names data is left out. The model is then the same wherever its data lay, and can be run on other data.
local errors, tables, utilities = require('basics.errors'), require('basics.tables'), require('basics.utilities')
local memory, stored = require('model.memory'), require('model.stored')
local native, reads, settings = require('native.trained'), require('train.reads'), require('train.settings')

--- Of the settings that nerv reads, those that change what a trained model computes.
local SHAPING = { chunk_size = true, frm_ext = true, rearrange = true, nn_act_default = true, htk_conf = true }
--- Keys that say where and how a process runs.
local OF_THE_PROCESS = { use_cpu = true, predicting = true, best_cv = true, working_dir = true }
--- A longer value is no setting, but data that the config keeps in `gconf`.
local MAX_SETTING_BYTES = 4096

---@class Origin
---@field arguments string[] the config's own
---@field given table<string, true> the keys that the command line sets
---@field chosen table<string, true> those that the user has typed now, and that are not a run's
---@field restored table<string, true> the keys that the record has changed
---@field as_recorded boolean
---@field assigned table<string, any> the settings when the config had assigned `gconf`
---@field final table<string, any> the settings at the config's end
---@field read table<string, true> the files that the config read while it built the model
local Origin = {}
Origin.__index = Origin

local function copy_deeply(value)
    if type(value) ~= 'table' then return value end
    local copy = {}
    for key, item in pairs(value) do
        copy[key] = copy_deeply(item)
    end
    return copy
end

--- Whether a value is a path, a specifier or a command, or a list that holds one.
local function names_data(value)
    if type(value) == 'table' then
        for _, item in pairs(value) do
            if names_data(item) then return true end
        end
    end
    if type(value) ~= 'string' or value == '' then return false end
    return value:find('[/|]') ~= nil or value:find('^%s*%a[%a, ]*:%S') ~= nil or utilities.exists(value)
end

--- The arguments of the one record that has any. Where all only named data there are none, as a config may need no
--- data to build its model.
local function recorded_arguments()
    for _, record in ipairs(memory.records()) do
        local arguments = record:facts().arguments
        local shape_model = false
        for _, word in ipairs(arguments) do
            shape_model = shape_model or word ~= false
        end
        for k, word in ipairs(shape_model and arguments or {}) do
            if not word then
                errors.wrong_call(
                    "%s was trained with %d arguments after the config, of which number %d named data. Give them "
                        .. "again, or name the run's folder in place of the model and the config",
                    record.path,
                    #arguments,
                    k
                )
            end
        end
        if shape_model then return arguments end
    end
    return {}
end

---@param arguments string[]
---@param loading Loading
---@return Origin
local function new(arguments, loading)
    local self = setmetatable({ given = {}, chosen = {}, restored = {}, assigned = {}, read = {} }, Origin)
    self.as_recorded = not not loading.as_recorded
    self.arguments = self.as_recorded and #arguments == 0 and recorded_arguments() or arguments
    for k, setting in ipairs(loading.given) do
        self.given[setting.key], self.chosen[setting.key] = true, k > (loading.inherited or 0) or nil
    end
    return self
end

--- Whether the config has the arguments that it had for the model, apart from the places of data.
local function has_same_arguments(self, facts)
    for k = 1, math.max(#self.arguments, #facts.arguments) do
        local now, before = self.arguments[k], facts.arguments[k]
        local is_data = names_data(now) and (before == false or names_data(before)) or now == nil and before == false
        if now ~= before and not is_data then return false end
    end
    return true
end

--- By key, each recorded value that applies. A key on which the models differ is left to the config.
local function recorded_settings(self, gconf, is_complete)
    local values, disputed = {}, {}
    for _, record in ipairs(memory.records()) do
        local facts = record:facts()
        -- Other arguments may be meant to give other settings.
        local takes_all = has_same_arguments(self, facts)
        local own = tables.copy(facts.settings)
        for key, value in pairs(is_complete and facts.later_settings or {}) do
            own[key] = value
        end
        for key, value in pairs(own) do
            if takes_all or facts.given[key] then
                disputed[key] = disputed[key] or values[key] ~= nil and stored.spell(values[key]) ~= stored.spell(value)
                values[key] = value
            end
        end
    end
    -- Models also record the default, and that must not pass for a wish to cut utterances into single steps.
    disputed.chunk_size = disputed.chunk_size or values.chunk_size == 1 and not gconf.chunk_size
    for key in pairs(values) do
        if disputed[key] or self.given[key] then values[key] = nil end
    end
    return values
end

--- Gives `gconf` the settings that the model records, apart from those that the command line sets.
---@param gconf table
---@param is_complete boolean whether the config has run to its end
function Origin:restore(gconf, is_complete)
    local values = self.as_recorded and recorded_settings(self, gconf, is_complete) or {}
    for key, value in pairs(values) do
        local text = stored.spell(value)
        if not (memory.is_plain(gconf[key]) and stored.spell(gconf[key]) == text) then
            -- A setting that nerv has filled in is not worth a word.
            if gconf[key] ~= nil or not settings.is_known(key) then self.restored[key] = true end
            gconf[key] = copy_deeply(value)
        end
    end
    local changes = {}
    for k, key in ipairs(is_complete and tables.sorted_keys(self.restored) or {}) do
        changes[k] = ('%s = %s'):format(key, stored.spell(gconf[key]))
    end
    if #changes > 0 then utilities.log('info', 'as the model records: %s', table.concat(changes, ', ')) end
end

---@param gconf table
---@param is_complete boolean whether the config has run to its end
function Origin:note_settings(gconf, is_complete)
    local values = {}
    for key, value in pairs(gconf) do
        local may_shape = SHAPING[key] or type(key) == 'string' and not (OF_THE_PROCESS[key] or settings.is_known(key))
        if may_shape and memory.is_plain(value) and #stored.spell(value) <= MAX_SETTING_BYTES then
            values[key] = copy_deeply(value)
        end
    end
    self[is_complete and 'final' or 'assigned'] = values
end

--- Runs `body`, which loads the config or builds its layers.
---@param body fun()
function Origin:noting_reads(body)
    for _, path in ipairs(reads.noting(body)) do
        self.read[path] = true
    end
end

--- The files that the model depends on, each under the option that names it, or else under its path. Code may be
--- edited after training, and the parameters and layers show whether it still builds the same model.
---@return table<string, string> paths
function Origin:files()
    local paths, files = tables.copy(self.read), {}
    if type(self.final.htk_conf) == 'string' then paths[self.final.htk_conf] = true end
    for _, path in ipairs(memory.models()) do
        paths[path] = nil
    end
    for path in pairs(paths) do
        if not (memory.sources[path] or path:find('%.lua$') or utilities.files_run[path]) and native.is_file(path) then
            files[path] = path
        end
    end
    for _, key in ipairs(tables.sorted_keys(self.final)) do
        local path = self.final[key]
        if files[path] then
            files['gconf.' .. key], files[path] = path, nil
        end
    end
    return files
end

--- The part of the model's record that is about the config.
---@return table facts
function Origin:facts()
    if self._facts then return tables.copy(self._facts) end
    local facts, files = { arguments = {}, settings = {}, later_settings = {}, given = {}, files = {} }, self:files()
    local function leads_to_file(value)
        for _, path in pairs(type(value) == 'string' and files or {}) do
            if path:find(value, 1, true) then return true end
        end
        return false
    end
    local function shapes(key, value) return not names_data(value) or self.given[key] and leads_to_file(value) end
    for key, value in pairs(self.assigned) do
        if shapes(key, value) and shapes(key, self.final[key]) then facts.settings[key] = value end
    end
    for key, value in pairs(self.final) do
        if shapes(key, value) then
            if stored.spell(value) ~= stored.spell(facts.settings[key]) then facts.later_settings[key] = value end
            facts.given[key] = #self.arguments > 0 and self.given[key] or nil
        end
    end
    for k, word in ipairs(self.arguments) do
        facts.arguments[k] = (not names_data(word) or leads_to_file(word)) and word
    end
    for name, path in pairs(files) do
        facts.files[name] = native.digest(path)
    end
    self._facts = facts
    return tables.copy(facts)
end

--- Raises if the config has built its model from another file than it did in training. A file that the command line
--- names is the user's choice.
---@param record nerv.ModelRecord
function Origin:expect_same_files(record)
    local files, digests = self:files(), record:facts().files
    for _, name in ipairs(tables.sorted_keys(files)) do
        local key = name:match('^gconf%.(.*)')
        if digests[name] and not self.chosen[key or false] and native.digest(files[name]) ~= digests[name] then
            errors.raise(
                '%s is not what it was when %s was trained, and the config reads it to build the model, so its ids '
                    .. 'or inputs may mean something else. Bring the old file back%s',
                files[name],
                record.path,
                key and (', or if it is only data, name it with %s'):format(settings.option(key)) or ''
            )
        end
    end
end

return new
