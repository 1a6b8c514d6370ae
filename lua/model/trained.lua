-- Opens a trained model with its config, for `nerv eval`, `nerv forward` and nerv.load_model (docs/models.md).
local nerv, errors, tables = require('nerv'), require('basics.errors'), require('basics.tables')
local utilities = require('basics.utilities')
local memory, native = require('model.memory'), require('native.trained')

local trained = {}

--- A config that has been loaded for a model.
---@class Opened
---@field recipe Recipe
---@field project string|nil the folder that a run's paths start from, while it is the current one in place of `home`
---@field run_dir string|nil the run's folder, if the command has named one
---@field home string the folder that the user's paths start from
---@field may_leave_over boolean whether the model came as `--initialized-param`, of which a part may be used
local Opened = {}
Opened.__index = Opened

local function rooted(folder, path) return folder and path:sub(1, 1) ~= '/' and folder .. '/' .. path or path end

--- A word of the command line in a form that holds inside the project, if it names a file or a specifier's file.
---@param word string
---@return string
function Opened:from_user(word)
    local kind, path = word:match('^([%a,]+:)(.+)')
    local whole = self.project and word ~= '' and rooted(self.home, path or word)
    return whole and utilities.exists(whole) and (kind or '') .. whole or word
end

--- A path of the config's in a form that holds after `leave_project`.
---@param path string
---@return string
function Opened:from_project(path) return rooted(self.project, path) end

function Opened:leave_project()
    if self.project then native.enter(self.home) end
    self.project = nil
end

--- Turns the request for a run's folder into that for its config, and enters its project.
---@param loading Loading
---@return string[] words
local function open_run(self, words, loading)
    local run, given = native.read_run(words[1]), {}
    self.project = run.project ~= self.home and run.project or nil
    for _, setting in ipairs(run.settings) do
        if setting.key ~= 'initialized_param' then table.insert(given, setting) end
    end
    local inherited = #given
    for _, setting in ipairs(loading.given) do
        setting.value = self:from_user(setting.value)
        table.insert(given, setting)
    end
    local config = #words > 1 and { run.config[1] } or run.config
    for k = 2, #words do
        config[k] = self:from_user(words[k])
    end
    for k, path in ipairs(loading.models) do
        loading.models[k] = rooted(self.project and self.home, path)
    end
    if #loading.models == 0 and not self.may_leave_over then
        if not utilities.exists(run.model) then errors.raise('the run in %s has no model yet', words[1]) end
        loading.models = { run.model }
    end
    loading.source, loading.inherited, loading.given = run.config_copy, inherited, given
    self.run_dir, utilities.kept_files = rooted(self.home, words[1]), run.code_copies
    if self.project then native.enter(self.project) end
    return config
end

---@param words string[] a run's folder or a config, and then the config's arguments
---@param models string[] files; by default the run's best model, or the config's `initialized_param`
---@param given table[] the command line's settings
---@return Opened
function trained.open(words, models, given)
    local self = setmetatable({ home = native.current_folder(), may_leave_over = false }, Opened)
    for _, setting in ipairs(given) do
        self.may_leave_over = self.may_leave_over or #models == 0 and setting.key == 'initialized_param'
    end
    local loading = { given = given, models = tables.copy(models), as_recorded = true }
    if words[1] and native.is_folder(words[1]) then words = open_run(self, words, loading) end
    self.recipe = require('train.recipe').load(words, loading)
    self.recipe.gconf.working_dir = self.recipe.gconf.working_dir or self.run_dir
    local files = memory.models()
    -- The config may look there for its model.
    self.recipe.gconf.initialized_param = files[1] and files or nil
    return self
end

local function import(recipe) return require('train.model').import(recipe.gconf.initialized_param, recipe.gconf) end

--- Raises unless `model` is what was trained, and has trained weights in all the `needed` layers.
---@param model Model
---@param needed nerv.Layer[]
local function check(self, model, needed)
    local checks, recipe = require('model.checks'), self.recipe
    model:adopt_imported()
    checks.expect_none_made_up(recipe, needed)
    for _, record in ipairs(memory.records()) do
        recipe.origin:expect_same_files(record)
        local can_train = recipe:defines('get_network')
        local shortfall = checks.find_shortfall(record, model:layers(), can_train)
        -- Prediction does not need the training network, but that may hold layers of its own.
        if shortfall and can_train and not model.top then
            model.top = recipe:call('get_network', recipe.layer_repo)
            shortfall = checks.find_shortfall(record, model:layers(), can_train)
        end
        if shortfall and self.may_leave_over then
            utilities.log('warning', '%s', shortfall)
        elseif shortfall then
            errors.raise(
                '%s does not build the model that was trained: %s. To use a part of a model, name it with '
                    .. '--initialized-param',
                recipe.path,
                shortfall
            )
        end
    end
end

--- Builds the layers and the training network.
---@return Learner
function Opened:build_for_evaluation()
    if #memory.models() == 0 then errors.wrong_call("there is no model; name a run's folder, or give --model FILE") end
    local learner = require('train.learners')(self.recipe, import(self.recipe))
    check(self, learner.model, learner.model:network_layers())
    return learner
end

--- Builds the layers with dropout off.
---@param find_needed? fun(): nerv.Layer[] gives those that are going to run; by default all in the repos
function Opened:build_for_prediction(find_needed)
    local models, recipe, roots = require('train.model'), self.recipe, nil
    local imported = import(recipe)
    recipe.origin:noting_reads(function()
        recipe:make_layers_on(imported)
        roots = find_needed and find_needed()
    end)
    -- A recipe's own dropout may know nothing but the rate.
    recipe.gconf.predicting, recipe.gconf.dropout_rate = true, 0
    local model = models.new(recipe.gconf, imported, { recipe.layer_repo, recipe.sublayer_repo })
    table.insert(model.repos, { layers = roots or {} })
    check(self, model, roots and models.descend(roots) or model:layers())
end

--- Builds a config's layers on a trained model, with dropout off.
---@param words string[] settings, then a model file or a run's folder, and then the script's own words
---@param config? string relative to the calling file; a run's folder has its own
---@return nerv.TrainedModel model
---@return string[] rest the words after the model
function nerv.load_model(words, config)
    words = type(words) == 'string' and { words } or errors.expect(words, 'table', 'nerv.load_model: the words')
    local given, rest, problem = native.take_settings({ unpack(words) })
    if problem then errors.wrong_call('%s', problem) end
    local model = table.remove(rest, 1) or errors.wrong_call("name a run's folder or a model file")
    local own_arg = rawget(_G, 'arg')
    local opened
    if native.is_folder(model) then
        opened = trained.open({ model }, {}, given)
    else
        local frame = errors.recipe_frame()
        local folder = frame and frame.source:match('^@(.*)/')
        errors.expect(config, 'string', 'nerv.load_model: for a model file, the config')
        opened = trained.open({ rooted(folder, config) }, { model }, given)
    end
    opened:build_for_prediction()
    opened:leave_project()
    memory.hand_over()
    rawset(_G, 'arg', own_arg)
    local recipe = opened.recipe
    local loaded = { layer_repo = recipe.layer_repo, param_repo = recipe.param_repo }
    loaded.gconf, loaded.config = recipe.gconf, recipe.result
    return loaded, rest
end

return trained
