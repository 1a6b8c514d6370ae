-- What the two scripts share: their options, their folder, and the saved `gconf` that they resume from.
-- `--help` lists the options. `gconf` is saved as iter_N.meta before each epoch and after the last.
require 'lfs'
require 'pl'

local experiment = {}

local function option_name(key) return (key:gsub('_', '-')) end

local function list_options(defaults)
    local specs = {
        { 'help', 'h', 'boolean', default = false, desc = 'show this table' },
        { 'dir', nil, 'string', desc = 'a new folder for the models and the log' },
        { 'resume-from', nil, 'string', desc = 'a .meta file of an earlier folder' },
    }
    for key, value in tablex.sort(defaults) do
        table.insert(specs, { option_name(key), nil, type(value), default = value })
    end
    return specs
end

--- Runs the config that the command line names, completes `gconf`, and makes the folder. An option that was typed
--- beats the saved `gconf` or the config, which beats the default.
---@param defaults table<string, number|string|boolean> each is also an option
function experiment.begin(defaults)
    local specs = list_options(defaults)
    local words, options = nerv.parse_args(arg, specs)
    if options.help.val or not words[1] then
        nerv.printf('usage: nerv %s [options] CONFIG.lua [its arguments]\n', arg[0])
        nerv.print_usage(specs)
        os.exit(options.help.val and 0 or 2)
    end
    local config = table.remove(words, 1)
    arg = words
    dofile(config)
    -- A saved gconf has no functions, so those of the config stay.
    if options['resume-from'].val then tablex.update(gconf, dofile(options['resume-from'].val)) end
    for key in pairs(defaults) do
        local option = options[option_name(key)]
        if option.specified or gconf[key] == nil then gconf[key] = option.val end
    end
    gconf.cumat_type, gconf.mmat_type = nerv.get_type(gconf.cumat_tname), nerv.get_type(gconf.mmat_tname)
    gconf.use_cpu = econf.use_cpu
    gconf.working_dir = options.dir.val or os.date('nerv_%Y-%m-%d_%H-%M-%S')

    local made, problem = lfs.mkdir(gconf.working_dir)
    if not made then nerv.error('cannot make the folder %s: %s', gconf.working_dir, problem) end
    assert(dir.copyfile(config, path.join(gconf.working_dir, path.basename(config))))
    nerv.set_logfile(path.join(gconf.working_dir, 'log'))
end

--- Calls `run_epoch` for each epoch that is left. Before each, and after the last, `gconf` is saved as iter_N.meta.
---@param run_epoch fun()
function experiment.loop(run_epoch)
    while true do
        local name = path.join(gconf.working_dir, ('iter_%d.meta'):format(gconf.cur_iter))
        assert(file.write(name, 'return ' .. table.tostring(gconf) .. '\n'))
        if gconf.cur_iter > gconf.max_iter then break end
        run_epoch()
        gconf.cur_iter = gconf.cur_iter + 1
    end
    nerv.info('the model is %s', table.concat(gconf.initialized_param, ' '))
end

return experiment
