-- `nerv train`: loads the config, takes the run's folder, and trains (docs/training.md).
local errors, tables, dist = require('basics.errors'), require('basics.tables'), require('dist')
local utilities = require('basics.utilities')
local checkpoints, console = require('train.checkpoints'), require('train.console')
local model, new_learner, new_run = require('train.model'), require('train.learners'), require('train.run')
local native, reads, recipes = require('native.run'), require('train.reads'), require('train.recipe')
local new_builders, stepper = require('train.builders'), require('controls.stepper')

local NAMES = native.names()
local KILLED_BY_SIGINT = 2

local function resume_command(dir)
    return ('%snerv train --resume %s'):format(
        dist.size() > 1 and ('mpirun -n %d '):format(dist.size()) or '',
        native.quote(dir)
    )
end

--- The parameters that the run imported at its start come from its own model, as their files may be gone.
local function import(gconf, dir, state)
    if not state then return model.import(gconf.initialized_param, gconf) end
    return model.import(#state.imported > 0 and dir .. '/' .. native.model_name(0) or nil, gconf, state.imported)
end

local function checking(dir, check, ...)
    local ok, problem = pcall(check, ...)
    if not ok then errors.raise('cannot resume %s: %s', dir, tostring(problem)) end
end

--- Locks and checks the folder of an earlier process.
---@return userdata|nil folder, table|nil state
local function reopen(dir, record)
    local folder = dist.rank() == 0 and native.reopen(dir, record) or nil
    dist.barrier()
    local state = checkpoints.read(dir .. '/' .. NAMES.state)
    if dist.first_difference({ state and state.schedule.epoch or -1 }) then
        errors.raise('cannot resume: the ranks do not all see the same %s; it must be on a shared file system', dir)
    end
    if folder then
        local partials = state and utilities.exists(dir .. '/' .. NAMES.partial) and 1 or 0
        checking(dir, native.open_checksums, folder, state and state.schedule.epoch + 1 + partials or 0)
    end
    if folder and state then native.keep_as_best(folder, state.schedule.best_epoch) end
    dist.barrier()
    return folder, state
end

local function listen(dir)
    if dist.rank() > 0 then
        local text = ('nerv: rank %d: stopped by a signal\n'):format(dist.rank())
        return native.listen(text, text)
    end
    local command = dir and resume_command(dir)
    native.listen(
        dir and ('nerv: stopped; go on with: %s\n'):format(command) or 'nerv: stopped before the run began\n',
        ('nerv: stopped without saving, so the work since the last save is lost; go on with: %s\n'):format(command)
    )
end

--- The C library hides Ctrl-C from a process that waits for `os.execute`. The run would then go on with whatever the
--- command had half done.
local function hear_ctrl_c_during_commands()
    local execute = os.execute
    rawset(os, 'execute', function(...)
        local status = execute(...)
        if status == KILLED_BY_SIGINT then native.interrupt() end
        return status
    end)
end

--- Loads the config and builds its model.
---@return string[] code the Lua files that it ran
---@return string[] data the other files that it read
local function build(setup, record, state)
    local copy = setup.record and not utilities.exists(record.config[1]) and setup.dir .. '/' .. NAMES.config or nil
    local models = state and { setup.dir .. '/' .. native.model_name(0) } or nil
    local paths, commands = reads.noting(function()
        setup.recipe = recipes.load(record.config, { given = record.settings, source = copy, models = models })
        local gconf = setup.recipe.gconf
        setup.initial_gconf, setup.working_dir = tables.copy(gconf), gconf.working_dir
        gconf.working_dir = gconf.working_dir or setup.dir or setup.default_dir
        setup.learner = new_learner(setup.recipe, import(gconf, setup.dir, state))
    end)
    stepper.check(setup.learner.model)
    setup.builders = new_builders(setup.learner, setup.initial_gconf)
    for _, command in ipairs(commands) do
        table.extend(paths, native.named_files(command))
    end
    -- The run's own models hold what it imported, so those files may go.
    local imported, code, data = {}, {}, {}
    local files = setup.recipe.gconf.initialized_param
    for _, path in ipairs(type(files) == 'table' and files or { files }) do
        imported[path] = true
    end
    for _, path in ipairs(paths) do
        local is_code = utilities.files_run[path] or path:find('%.lua$')
        if not imported[path] then table.insert(is_code and code or data, path) end
    end
    return code, data
end

---@return Run run, table|nil state
local function resume(setup, record, command_line)
    listen(setup.dir)
    local folder, state = reopen(setup.dir, record)
    setup.folder, setup.record = folder, record
    local _, data = build(setup, record, state)
    if folder then
        if state then setup.builders:expect_same(folder, state.making, command_line) end
        checking(setup.dir, native.expect_none_gone, folder)
        checking(setup.dir, native.expect_made_files, folder)
        native.add_data(folder, data)
    end
    return new_run(setup), state
end

--- The folder comes last, so that a mistake in the config leaves none behind.
---@return Run
local function start(setup, record)
    local is_first = dist.rank() == 0
    listen()
    if is_first and setup.dir and record.config[1] then native.expect_free(setup.dir, record.config[1]) end
    setup.default_dir = os.date('nerv_%Y-%m-%d_%H-%M-%S')
    local code, data = build(setup, record)
    setup.learner.model:check_origins()
    setup.dir = dist.broadcast(is_first and (setup.dir or native.claim(setup.default_dir)))
    setup.folder = is_first and native.create(setup.dir, record, code) or nil
    if is_first then native.add_data(setup.folder, data) end
    listen(setup.dir)
    return new_run(setup)
end

---@param options {record: table, dir: string|nil, saving: table, resumed_with: table|nil}
return function(options)
    console.start()
    if options.dir == '' then errors.wrong_call('--dir needs the name of a folder') end
    hear_ctrl_c_during_commands()
    local setup = { saving = options.saving, fresh_settings = (options.resumed_with or {}).settings or {} }
    setup.dir = options.dir and options.dir:gsub('(.)/+$', '%1')
    local run, state = (options.resumed_with and resume or start)(setup, options.record, options.resumed_with)
    if run.folder then console.open_log(run:path(NAMES.log)) end
    utilities.log('info', 'training %s in %s', table.concat(options.record.config, ' '), run.dir)
    local totals = require('debugging.summary').totals(run.model.top, stepper.check(run.model))
    utilities.log('info', 'the network has %s', totals)

    local ok, problem = xpcall(run.train, errors.traceback, run, state)
    if ok then return end
    run:rescue()
    local hint = run.has_state and '\nThe finished epochs are safe. Go on with: ' .. resume_command(run.dir)
    error(hint and type(problem) == 'string' and problem .. hint or problem, 0)
end
