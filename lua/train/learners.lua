-- The two kinds of config behind one interface: how each is built, runs a pass, and judges an epoch (docs/training.md).
local nerv, errors, dist = require('nerv'), require('basics.errors'), require('dist')
local buffers, figures, new_transform = require('train.buffers'), require('train.figures'), require('train.transform')
local model, new_batches, pass = require('train.model'), require('train.batches'), require('train.pass')
local average, stepper = require('controls.average'), require('controls.stepper')

---@class Learner
---@field metric string 'error', 'accuracy', or the names of the declared losses
---@field model Model
---@field holder table whose fields are the config's own, and so are saved
---@field tests boolean|nil whether an epoch may end with the test set
---@field process fun(self: Learner, dataset: string, do_train: boolean): number
---@field judge fun(self: Learner, run: Run, line: table): boolean rolls a bad epoch back; true for a new best
---@field notify fun(self: Learner, hook: string)

---@class Schedule
---@field epoch integer
---@field first_iter integer|nil `gconf.cur_iter` in the first epoch
---@field best number the validation result of the best epoch so far
---@field best_line table that epoch's metrics
---@field is_halving boolean|nil
---@field has_stopped boolean|nil

local Methods = { metric = 'error', tests = true }
Methods.__index = Methods

function Methods.new(recipe, param_repo)
    if not nerv.Trainer.process then
        errors.raise('%s declares a nerv.Trainer of its own, so run it as a script: nerv %s', recipe.path, recipe.path)
    end
    local trainer = recipe:make_trainer_on(param_repo)
    local metric = not trainer.get_error and select(2, figures.loss(trainer.network)) or nil
    return setmetatable({ holder = trainer, model = trainer._model, metric = metric }, Methods)
end

function Methods:process(dataset, do_train) return tonumber((self.holder:process(dataset, do_train))) or 0 / 0 end

function Methods:notify(hook) self.holder[hook](self.holder) end

--- The word error rate that an epoch is ranked by. It counts as 100% while the model is no better than one that says
--- nothing, or has its random start, so that the loss then decides.
local function ranked_rate(run, line)
    local rate = figures.word_error_rates(line).validate
    return rate and (line.epoch == 0 and run.recipe.has_new_params and 100 or math.min(rate, 100))
end

--- The metrics lack the results that were NaN.
function Methods:judge(run, line)
    self.holder:save_params(line.train or 0 / 0, line.validate or 0 / 0)
    if not line.validate then return false end
    local rate, best_rate = ranked_rate(run, line), ranked_rate(run, run.schedule.best_line)
    if rate and best_rate and rate ~= best_rate and not self.holder.get_error then return rate < best_rate end
    return line.validate < run.schedule.best
end

local Functions = { metric = 'accuracy' }
Functions.__index = Functions

local BATCHES_A_STAT = 1000
local SCP_KEYS = { train = 'tr_scp', validate = 'cv_scp', cv = 'cv_scp', test = 'test_scp' }

function Functions.new(recipe, param_repo)
    recipe:expect({ 'get_network', 'make_readers', 'get_input_order', 'get_accuracy' })
    -- The default buffer in place of a misspelt one would train on something else.
    if errors.misspelt_as('make_buffer', _G) ~= '' then recipe:expect({ 'make_buffer' }) end
    recipe:make_layers_on(param_repo)
    local top = recipe:call('get_network', recipe.layer_repo)
    require('layers.base').expect_layer(top, 'the result of get_network')
    local self = setmetatable({ recipe = recipe, holder = {}, shuffles = true }, Functions)
    self.model = model.new(recipe.gconf, param_repo, { recipe.layer_repo, recipe.sublayer_repo }, top)
    self.runner = require('styles.dag_runner')(self.model)
    self.model:synchronise()
    -- These recipes leave `gconf.randomize` to the trainer, so only the command line can turn it off.
    for _, given in ipairs(recipe.given) do
        if given.key == 'randomize' then self.shuffles = recipe.gconf.randomize end
    end
    return self
end

function Functions:own_network()
    self.network = self.network or self.model:new_network()
    return self.network
end

--- Only a Network can sum across ranks, clip by the norm, hold gradients back, and run sequences.
---@param batches Batches
function Functions:network_for(batches)
    local gconf = self.model.gconf
    local needs_network = dist.size() > 1 or (gconf.clip_norm or 0) ~= 0
    needs_network = needs_network or (gconf.batches_per_update or 1) > 1 or self.recipe:defines('adjust_gradients')
    needs_network = needs_network or batches.is_whole or nerv.is_type(batches.buffer, 'nerv.SeqBuffer')
    if self.runner and not needs_network then
        batches.chunk_size = 1
        return self.runner
    end
    return self:own_network()
end

--- Also gives the job its order and its transform.
---@return Batches
function Functions:open_batches(job, scp)
    local recipe, gconf = self.recipe, self.model.gconf
    gconf.randomize = job.do_train and self.shuffles
    local specs = recipe:call('make_readers', scp, recipe.layer_repo)
    job.order = recipe:call('get_input_order')
    job.transform =
        new_transform(self.model, job.order, function() return recipe:call('get_global_transf', recipe.layer_repo) end)
    local traits = (self.runner or self:own_network()):traits()
    traits = job.transform and job.transform:add_to(traits) or traits
    local needs = { gconf = gconf, traits = traits, do_train = job.do_train }
    local buffer = not recipe:defines('make_buffer') and buffers.default(needs, specs)
        or recipe:call('make_buffer', specs)
    return new_batches(buffer, specs, needs)
end

function Functions:run_pass(dataset, do_train)
    local recipe, gconf = self.recipe, self.model.gconf
    local stats = recipe.sublayer_repo or recipe.layer_repo
    local function print_stat()
        if recipe:defines('print_stat') then recipe:call('print_stat', stats) end
    end
    if dataset == 'test' and not gconf.test_scp then
        errors.wrong_call('%s has no gconf.test_scp; give --dataset the scp file itself', recipe.path)
    end
    local scp = not SCP_KEYS[dataset] and dataset or gconf[SCP_KEYS[dataset]]
    local job = { dataset = dataset, do_train = do_train, model = self.model, takes_wide_losses = true }
    local function open() return self:open_batches(job, scp) end
    if do_train then stepper.prepare(self.model, open) end
    job.batches, job.adjust = open(), recipe:defines('adjust_gradients') and rawget(_G, 'adjust_gradients') or nil
    job.network = self:network_for(job.batches)
    job.traits = job.network:traits()
    function job.after(cnt)
        if cnt % BATCHES_A_STAT == 0 then print_stat() end
    end
    if pass.run(job).fault then return 0 / 0 end
    print_stat()
    return pass.result(recipe:call('get_accuracy', stats), 'get_accuracy')
end

function Functions:process(dataset, do_train)
    return average.around_pass(self.model, do_train, self.run_pass, self, dataset, do_train)
end

function Functions:notify() end

function Functions:judge(run, line)
    local schedule, result = run.schedule, line.validate
    local gconf, gain = self.model.gconf, result and result - schedule.best or -math.huge
    -- A run that follows a curve keeps each epoch, and goes on to the curve's end.
    if gconf.lrate_curve then return gain >= 0 end
    schedule.has_stopped = schedule.is_halving and gain < gconf.end_halving_inc and gconf.cur_iter > gconf.min_iter
    if not schedule.has_stopped then
        schedule.is_halving = schedule.is_halving
            or gain < gconf.start_halving_inc and gconf.cur_iter >= gconf.min_halving
        if schedule.is_halving then gconf.lrate = gconf.lrate * gconf.halving_factor end
    end
    if gain < 0 then run:roll_back() end
    return gain >= 0
end

--- Builds what the config describes.
---@param recipe Recipe
---@param param_repo nerv.ParamRepo the imported parameters
---@return Learner
return function(recipe, param_repo)
    local Kind, learner = recipe.kind == 'trainer' and Methods or Functions, nil
    recipe.origin:noting_reads(function() learner = Kind.new(recipe, param_repo) end)
    recipe.has_new_params = #require('model.checks').made_up(learner.model:network_layers(), param_repo) > 0
    require('speech.record').check(recipe)
    return learner
end
