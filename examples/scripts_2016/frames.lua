-- A frame-level trainer in the style of 2016, for a function config.
--
-- It prints the share of frames that are right. With the digits' folder in $D (see ../digits/common.lua):
--   nerv stats --frm-ext 5 ark:$D/train.ark transform.nerv
--   nerv frames.lua --dir frames frames_config.lua $D
local experiment = nerv.include('experiment.lua')
experiment.begin({
    lrate = 0.8, momentum = 0.9, wcost = 1e-6, batch_size = 256, buffer_size = 81920,
    cur_iter = 1, max_iter = 20, start_halving_inc = 0.5, halving_factor = 0.5,
    cumat_tname = 'nerv.CuMatrixFloat', mmat_tname = 'nerv.MMatrixFloat',
})

local ON_HOST, ON_DEVICE = nerv.ParamRepo.LOC_TYPES.ON_HOST, nerv.ParamRepo.LOC_TYPES.ON_DEVICE
local Matrix = gconf.use_cpu and gconf.mmat_type or gconf.cumat_type

local function load_params()
    local repo = nerv.ParamRepo()
    repo:import(gconf.initialized_param, gconf)
    return repo:copy(gconf.use_cpu and ON_HOST or ON_DEVICE, gconf)
end

local function compile(id, layer)
    local network = nerv.Network(id, gconf, { network = layer })
    network:init(gconf.batch_size, 1)
    return network
end

local layer_repo = make_layer_repo(load_params())
local transform = compile('transform', get_global_transf(layer_repo))
local network = compile('network', get_network(layer_repo))
local output = { { Matrix(gconf.batch_size, 1) } }

local function inputs_of(batch)
    local input = {}
    for port, slot in ipairs(get_input_order()) do
        local m = batch.data[slot.id][1]
        input[port] = { slot.global_transf and nerv.speech_utils.global_transf(m, transform, 0, 0, gconf) or m }
    end
    return input
end

--- Runs one pass, and returns its accuracy.
local function run_pass(scp, do_train)
    gconf.randomize = do_train
    local buffer = make_buffer(make_readers(scp, layer_repo))
    network:epoch_init()
    for batch in buffer.get_data, buffer do
        network:mini_batch_init({
            input = inputs_of(batch), output = output, err_input = { gconf.mask },
            seq_length = batch.seq_length, new_seq = batch.new_seq, do_train = do_train,
        })
        network:propagate()
        if do_train then
            network:back_propagate()
            network:update()
        end
    end
    return get_accuracy(layer_repo)
end

local function save_model(epoch)
    local name = path.join(gconf.working_dir, ('model_%d.nerv'):format(epoch))
    layer_repo:get_params():copy(ON_HOST, gconf):export(name)
    gconf.initialized_param = { name }
end

-- Even the first epoch needs a file to be rolled back to.
save_model(gconf.cur_iter - 1)
local best = run_pass(gconf.cv_scp, false)
nerv.info('at the start: validate %.3f', best)
experiment.loop(function()
    local trained, validated = run_pass(gconf.tr_scp, true), run_pass(gconf.cv_scp, false)
    nerv.info('epoch %d: lrate %g, train %.3f, validate %.3f', gconf.cur_iter, gconf.lrate, trained, validated)
    local gain = validated - best
    if gain > 0 then
        best = validated
        save_model(gconf.cur_iter)
    else
        layer_repo:rebind(load_params())
    end
    gconf.is_halving = gconf.is_halving or gain < gconf.start_halving_inc
    if gconf.is_halving then gconf.lrate = gconf.lrate * gconf.halving_factor end
end)
nerv.info('at the end: test %.3f', run_pass(gconf.test_scp, false))
