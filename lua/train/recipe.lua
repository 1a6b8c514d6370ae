-- Runs a config, tells which kind it is, and calls its functions (docs/training.md).
local nerv, errors, tables = require('nerv'), require('basics.errors'), require('basics.tables')
local utilities = require('basics.utilities')
local command, model, settings = require('command'), require('train.model'), require('train.settings')
local memory, new_origin = require('model.memory'), require('model.origin')

---@class Recipe
---@field kind 'function'|'trainer'
---@field path string
---@field gconf table
---@field given table[] the command line's settings
---@field origin Origin what has shaped the model
---@field result any what the config's file returned
---@field has_new_params boolean|nil whether its network has parameters that were not imported
---@field param_repo nerv.ParamRepo the imported parameters
---@field layer_repo nerv.LayerRepo
---@field sublayer_repo nerv.LayerRepo|nil in the earlier kind of function config
---@field trainer nerv.Trainer|nil
---@field top nerv.Layer|nil
local Recipe = {}
Recipe.__index = Recipe

local recipes = {}

--- Runs `body`, and calls `adjust` as soon as it assigns `gconf`, as its later lines may read the settings.
local function watching_gconf(adjust, body)
    -- Penlight, if it has been loaded, has put a metatable there.
    local present = getmetatable(_G)
    local watcher = type(present) == 'table' and not present.__newindex and present or {}
    function watcher.__newindex(globals, key, value)
        rawset(globals, key, value)
        if key == 'gconf' and type(value) == 'table' then adjust(value) end
    end
    local own = watcher.__newindex
    if not present then setmetatable(_G, watcher) end
    body()
    -- A strict mode may have taken the metatable over.
    if watcher.__newindex == own then watcher.__newindex = nil end
    if getmetatable(_G) == watcher and not next(watcher) then setmetatable(_G, nil) end
end

local function kind_of(path, gconf)
    local Trainer = settings.trainer_class(gconf)
    if type(Trainer) == 'table' and Trainer.make_layer_repo then return 'trainer' end
    if rawget(_G, 'make_layer_repo') then return 'function' end
    if type(Trainer) == 'table' and Trainer.get_network then return 'trainer' end
    local defined = tables.copy(_G)
    for name in pairs(type(Trainer) == 'table' and Trainer or {}) do
        defined[name] = true
    end
    errors.raise(
        '%s is no training config: it defines neither nerv.Trainer:get_network nor a global make_layer_repo%s',
        path,
        errors.misspelt_as('make_layer_repo', defined)
    )
end

local function misspelt_gconf()
    local own = tables.copy(_G)
    own.econf = nil
    return errors.misspelt_as('gconf', own)
end

--- A Trainer config may leave all settings to their defaults, unless it has a table that was meant to hold them.
local function may_omit_gconf()
    local has_local = require('mistakes.sources').place_of('local%s+gconf%s*=%s*{')
    return nerv.Trainer.get_network and not has_local and misspelt_gconf() == ''
end

---@class Loading
---@field given table[] the command line's settings
---@field inherited? integer how many of the first of those are a run's, and not this command line's
---@field source? string a file to read in place of the config
---@field models? string[] the model files, if they are not the config's `initialized_param`
---@field as_recorded? boolean whether the config gets the settings and arguments that the model records

--- Loads the config that a command line names, with its arguments.
---@param words string[]
---@param loading Loading
---@return Recipe
function recipes.load(words, loading)
    local path, given = words[1], loading.given
    if not path then
        settings.check_alone(given)
        errors.wrong_call('name a config to run; --help says more')
    end
    settings.warn_of_misplaced({ unpack(words, 2) })
    -- Commands that use a model take it in the place of a config.
    require('native.state_dict').refuse_pickle(path)
    local chunk = loading.source and utilities.load_in_place_of(loading.source, path) or command.load_file(path)
    memory.use_models(loading.models)
    local origin, result, has_had_gconf = new_origin({ unpack(words, 2) }, loading), nil, false
    local function adjust(gconf, is_complete)
        has_had_gconf = true
        -- The command line may name the model, and then beats what the model records.
        settings.apply(gconf, given, false)
        origin:restore(gconf, is_complete)
        settings.apply(gconf, given, is_complete)
        if is_complete then require('train.buffers').complete_settings(gconf) end
        origin:note_settings(gconf, is_complete)
    end
    rawset(_G, 'arg', { [0] = path, unpack(origin.arguments) })
    command.search_beside(path)
    origin:noting_reads(function()
        watching_gconf(adjust, function() result = utilities.run_file(path, chunk, unpack(origin.arguments)) end)
    end)
    if rawget(_G, 'gconf') == nil and not has_had_gconf and may_omit_gconf() then
        adjust(rawset(_G, 'gconf', {}).gconf)
    end
    local gconf = rawget(_G, 'gconf')
    if type(gconf) ~= 'table' then
        local hint = gconf == nil and misspelt_gconf() or ''
        errors.raise('%s must set the global gconf to a table, not to %s%s', path, errors.show(gconf), hint)
    end
    adjust(gconf, true)
    local recipe = { path = path, gconf = gconf, given = given, origin = origin, result = result }
    recipe.kind = kind_of(path, gconf)
    return setmetatable(recipe, Recipe)
end

local function find(self, name)
    if self.kind == 'trainer' then return (self.trainer or settings.trainer_class(self.gconf))[name] end
    return rawget(_G, name)
end

---@param name string of a global function, or of a Trainer's method
function Recipe:defines(name) return type(find(self, name)) == 'function' end

--- Raises unless the config defines them all.
---@param names string[]
function Recipe:expect(names)
    for _, name in ipairs(names) do
        if not self:defines(name) then
            errors.raise(
                '%s must define %s%s%s',
                self.path,
                self.kind == 'trainer' and 'nerv.Trainer:' or '',
                name,
                errors.misspelt_as(name, self.kind == 'trainer' and settings.trainer_class(self.gconf) or _G)
            )
        end
    end
end

function Recipe:call(name, ...)
    self:expect({ name })
    if self.kind == 'trainer' then return self.trainer[name](self.trainer, ...) end
    return find(self, name)(...)
end

--- Builds the config's trainer on parameters that are already imported.
---@param param_repo nerv.ParamRepo
---@return nerv.Trainer
function Recipe:make_trainer_on(param_repo)
    local Class = settings.trainer_class(self.gconf)
    -- A subclass's constructor hands only `gconf` on to ours, so the parameters go by a field.
    local trainer = setmetatable({ _imported = param_repo }, Class)
    trainer:__init(self.gconf)
    if not rawget(trainer, '_model') then
        errors.raise('%s:__init must call nerv.Trainer.__init(self, gconf)', Class.__typename)
    end
    self.trainer, self.param_repo, self.layer_repo = trainer, trainer.param_repo, trainer.layer_repo
    return trainer
end

--- The layer to train. It is made once, as a config may make its parameters with it.
---@return nerv.Layer
function Recipe:network()
    local built = self.trainer and rawget(self.trainer, '_model')
    self.top = self.top or built and built.top or self:call('get_network', self.layer_repo)
    return require('layers.base').expect_layer(self.top, 'the result of get_network')
end

--- Builds the layers on parameters that are already imported.
function Recipe:make_layers_on(param_repo)
    self.param_repo = param_repo
    if self.kind == 'trainer' then
        local Class = settings.trainer_class(self.gconf)
        -- Its methods may need the fields that a constructor of its own sets.
        if Class.__init ~= nerv.Trainer.__init then return self:make_trainer_on(param_repo) end
        self.trainer = setmetatable({ gconf = self.gconf, param_repo = param_repo, epoch = 0 }, Class)
        if not Class.make_layer_repo then
            self.layer_repo = nerv.LayerRepo()
            self.trainer.layer_repo = self.layer_repo
            return model.register(self.layer_repo, self:network())
        end
    end
    if self.kind == 'function' and self:defines('make_sublayer_repo') then
        self.sublayer_repo = model.expect_repo(self:call('make_sublayer_repo', param_repo), 'make_sublayer_repo')
        self.layer_repo = self:call('make_layer_repo', self.sublayer_repo, param_repo)
    else
        self.layer_repo = self:call('make_layer_repo', param_repo)
    end
    model.expect_repo(self.layer_repo, 'make_layer_repo')
    if self.trainer then self.trainer.layer_repo = self.layer_repo end
end

return recipes
