-- nerv.Trainer, which a config of the later kind adds its methods to (docs/training.md).
local nerv, errors = require('nerv'), require('basics.errors')

--- Holds the last accepted model for `save_params`.
---@class Keeper
---@field keep fun(self: Keeper, train_err: number, cv_err: number) makes the present model the accepted one
---@field roll_back fun(self: Keeper) returns to the accepted one

---@class nerv.Trainer
---@field gconf table the config's own, with the defaults filled in
---@field param_repo nerv.ParamRepo the imported parameters
---@field layer_repo nerv.LayerRepo
---@field network nerv.Network
---@field input_order string[]|nil
---@field epoch integer from 1, and 0 at the first validation
---@field _keeper Keeper|nil
---@field make_layer_repo? fun(self: nerv.Trainer, param_repo: nerv.ParamRepo): nerv.LayerRepo
---@field get_network fun(self: nerv.Trainer, layer_repo: nerv.LayerRepo): nerv.Layer
---@field get_readers fun(self: nerv.Trainer, dataset: 'train'|'validate'|'test'): table[]
---@field get_input_order? fun(self: nerv.Trainer): string[]
---@field get_error? fun(self: nerv.Trainer): number
---@field get_lrate? fun(self: nerv.Trainer, epoch: integer, step: integer): number
---@field adjust_gradients? fun(self: nerv.Trainer, gradients: table<string, nerv.Matrix>, divisor: number)
---@field get_global_transf? fun(self: nerv.Trainer, layer_repo: nerv.LayerRepo): nerv.Layer
---@field get_decode_network? fun(self: nerv.Trainer, layer_repo: nerv.LayerRepo): nerv.Layer
local Trainer = nerv.class('nerv.Trainer')

--- Three of these have defaults, but a default in place of a misspelt one would train something else.
local MAIN = { 'make_layer_repo', 'get_network', 'get_readers', 'get_input_order', 'get_error' }
local NEEDED = { get_network = true, get_readers = true }

local function nothing() end

---@type fun(self: nerv.Trainer)
Trainer.training_preprocess, Trainer.training_afterprocess = nothing, nothing
---@type fun(self: nerv.Trainer, dataset: string, do_train: boolean)
Trainer.epoch_preprocess, Trainer.epoch_afterprocess = nothing, nothing
---@type fun(self: nerv.Trainer, cnt: integer, info: table)
Trainer.mini_batch_preprocess, Trainer.mini_batch_afterprocess = nothing, nothing
---@type fun(self: nerv.Trainer, cnt: integer, info: table)
Trainer.mini_batch_middleprocess, Trainer.mini_batch_inprocess = nothing, nothing

local OPTIONAL = { get_lrate = true, make_buffer = true, get_global_transf = true, get_decode_network = true }
OPTIONAL.adjust_gradients = true
for name, method in pairs(Trainer) do
    OPTIONAL[name] = OPTIONAL[name] or method == nothing or nil
end

local function check_methods(self)
    local Class, own = getmetatable(self), {}
    for name in pairs(Class) do
        own[name] = not OPTIONAL[name] and type(name) == 'string' or nil
    end
    for _, name in ipairs(MAIN) do
        own[name] = nil
    end
    for _, name in ipairs(MAIN) do
        local hint = type(self[name]) ~= 'function' and errors.misspelt_as(name, own)
        if hint and (NEEDED[name] or self[name] ~= nil or hint ~= '') then
            errors.raise('the config must define nerv.Trainer:%s%s', name, hint)
        end
    end
    for _, name in ipairs(require('basics.tables').sorted_keys(OPTIONAL)) do
        local hint = (self[name] or nothing) == nothing and errors.misspelt_as(name, own) or ''
        if hint ~= '' then require('basics.utilities').log('warning', 'the config does not define %s%s', name, hint) end
    end
end

--- Builds the layers and the network. A plain nerv.Trainer becomes one of the class that `gconf.trainer_tname` names.
---@param gconf table
---@param param_repo? nerv.ParamRepo by default the files of `gconf.initialized_param`
function Trainer:__init(gconf, param_repo)
    local model, settings = require('train.model'), require('train.settings')
    self.gconf, self.epoch = errors.expect(gconf, 'table', 'nerv.Trainer: gconf'), 0
    self._imported = param_repo or self._imported
    if getmetatable(self) == Trainer and settings.trainer_class(gconf) ~= nerv.Trainer then
        return setmetatable(self, settings.trainer_class(gconf)):__init(gconf)
    end
    check_methods(self)
    require('train.buffers').complete_settings(gconf)
    gconf.trainer_tname, gconf.working_dir = gconf.trainer_tname or 'nerv.Trainer', gconf.working_dir or '.'
    gconf.best_cv = gconf.best_cv or math.huge
    self.param_repo = self._imported or model.import(gconf.initialized_param, gconf)
    self.layer_repo = not self.make_layer_repo and nerv.LayerRepo() or self:make_layer_repo(self.param_repo)
    model.expect_repo(self.layer_repo, 'make_layer_repo')
    local top = require('layers.base').expect_layer(self:get_network(self.layer_repo), 'the result of get_network')
    self._model = model.new(gconf, self.param_repo, { self.layer_repo }, top)
    if not self.make_layer_repo then
        model.register(self.layer_repo, top)
        self._model:adopt_imported()
    end
    self.network, self.input_order = self._model:new_network(), self.get_input_order and self:get_input_order()
    if self.get_input_order then errors.expect(self.input_order, 'table', 'the result of get_input_order') end
    self._model:synchronise()
    local is_whole = self.network:traits().needs_whole
    self._model:start_pass(self.network, gconf.batch_size, is_whole and 1 or gconf.chunk_size)
end

local function middle_hook(self)
    return self.mini_batch_middleprocess == nothing and self.mini_batch_inprocess or self.mini_batch_middleprocess
end

---@return Needs
local function needs_of(self, do_train)
    local has_hooks = middle_hook(self) ~= nothing
        or self.mini_batch_preprocess ~= nothing
        or self.mini_batch_afterprocess ~= nothing
    return { gconf = self.gconf, traits = self.network:traits(), do_train = do_train, has_hooks = has_hooks }
end

--- The buffer that suits the network. `gconf.randomize` says whether this pass is shuffled.
---@param readers table[] from `get_readers`
---@return nerv.DataBuffer
function Trainer:make_buffer(readers)
    return require('train.buffers').default(self._needs or needs_of(self, true), readers)
end

---@param needs Needs
local function open_batches(self, dataset, needs)
    local gconf, wanted = self.gconf, self.gconf.randomize
    gconf.randomize, self._needs = needs.do_train and wanted ~= false, needs
    local specs = errors.expect(self:get_readers(dataset), 'table', 'the result of get_readers')
    local batches = require('train.batches')(self:make_buffer(specs), specs, needs)
    gconf.randomize, self._needs = wanted, nil
    return batches
end

--- `get_lrate` finds in `gconf.lrate` what the user last put there. Its own last result would compound at each step.
local function schedule_lrate(self)
    local gconf, known = self.gconf, self.lrate_schedule
    local base = known and gconf.lrate == known.last and known.base or gconf.lrate
    gconf.lrate = base
    gconf.lrate = errors.expect(self:get_lrate(self.epoch, self._model.step), 'number', 'the result of get_lrate')
    self.lrate_schedule = { base = base, last = gconf.lrate }
end

local function add_hooks(self, job)
    local middle = middle_hook(self)
    function job.before(cnt, info)
        if job.do_train and self.get_lrate then schedule_lrate(self) end
        self:mini_batch_preprocess(cnt, info)
    end
    job.between = middle ~= nothing and function(cnt, info) middle(self, cnt, info) end or nil
    function job.after(cnt, info) self:mini_batch_afterprocess(cnt, info) end
    job.adjust = self.adjust_gradients and function(...) self:adjust_gradients(...) end
end

local function model_of(self, method)
    return type(self) == 'table' and rawget(self, '_model')
        or errors.raise('call %s with a colon, on a trainer that nerv.Trainer(gconf) has made', method)
end

--- Under `nerv train` the run is the keeper. A script gets one once it trains, as that copies the model.
---@return Keeper
local function keeper_of(self)
    self._keeper = self._keeper or require('styles.script_keeper')(self._model)
    return self._keeper
end

--- A script counts its epochs in `gconf.cur_iter`. `epoch` follows that, unless the script sets it too.
local function begin_training_in_script(self)
    keeper_of(self)
    if self.epoch == (self._followed_epoch or 0) then
        self.epoch, self._followed_epoch = self.gconf.cur_iter, self.gconf.cur_iter
    end
end

local function run_pass(self, model, dataset, do_train)
    local pass = require('train.pass')
    if do_train and not pass.run_in_charge then begin_training_in_script(self) end
    self:epoch_preprocess(dataset, do_train)
    local job = { dataset = dataset, do_train = do_train, model = model, network = self.network }
    job.order = self.input_order
    job.transform = require('train.transform')(model, job.order or self.get_global_transf ~= nil, function()
        if not self.get_global_transf then errors.raise('get_input_order needs nerv.Trainer:get_global_transf') end
        return self:get_global_transf(self.layer_repo)
    end)
    local needs = needs_of(self, do_train)
    job.traits, job.has_hooks = needs.traits, needs.has_hooks
    needs.traits = job.transform and job.transform:add_to(needs.traits) or needs.traits
    local function open() return open_batches(self, dataset, needs) end
    if do_train then require('controls.stepper').prepare(model, open) end
    job.batches = open()
    add_hooks(self, job)
    local outcome = pass.run(job)
    if outcome.fault then return 0 / 0 end
    self:epoch_afterprocess(dataset, do_train)
    if self.get_error then return pass.result(self:get_error(), 'get_error') end
    return (require('train.figures').loss(self.network))
        or outcome.loss
        or errors.raise('the network has no loss: declare one with g:minimize, or define nerv.Trainer:get_error')
end

--- Runs one pass.
---@param dataset string for `get_readers`
---@param do_train? boolean
---@return number error from `get_error`, or else the mean loss; NaN if the loss stopped being finite
function Trainer:process(dataset, do_train)
    local model = model_of(self, 'process')
    return require('controls.average').around_pass(model, do_train, run_pass, self, model, dataset, not not do_train)
end

--- Whether the rate is laid down in advance, so that no epoch is rejected for its result.
local function is_scheduled(self) return not not (self.get_lrate or self.gconf.lrate_curve) end

--- Whether the epoch that has just been validated is kept.
---@param cv_err number
---@return boolean
function Trainer:if_accept(cv_err) return is_scheduled(self) or cv_err < (self.gconf.best_cv or math.huge) end

--- Lowers the rate after a rejected epoch, unless `get_lrate` or `gconf.lrate_curve` sets it.
function Trainer:do_halving()
    if not is_scheduled(self) then self.gconf.lrate = self.gconf.lrate * self.gconf.hfactor end
end

--- Ends an epoch: keeps the model if `if_accept` agrees, and otherwise rolls it back and calls `do_halving`.
---@param train_err number
---@param cv_err number if it is NaN or infinite, the epoch is rejected without asking
function Trainer:save_params(train_err, cv_err)
    local gconf = model_of(self, 'save_params').gconf
    errors.expect(train_err, 'number', 'save_params: the training error')
    errors.expect(cv_err, 'number', 'save_params: the validation error')
    -- The ranks must agree, even if `if_accept` goes by chance or by the clock.
    if require('dist').broadcast(cv_err - cv_err == 0 and not not self:if_accept(cv_err)) then
        gconf.best_cv = is_scheduled(self) and math.min(gconf.best_cv or cv_err, cv_err) or cv_err
        keeper_of(self):keep(train_err, cv_err)
    else
        keeper_of(self):roll_back()
        self:do_halving()
    end
end
