-- A DNN on HTK files, as a function config of 2015.
--
-- With the digits' folder in $D (see common.lua):
--   nerv stats --frm-ext 5 --rearrange --rules htk htk:$D/htk/train.scp htk_transform.nerv
--   nerv htk_init.lua htk_init.nerv
--   nerv train --dir htk htk_dnn.lua $D
--   nerv forward htk htk:$D/htk/test.scp ark:htk.post
--   nerv score.lua ark:htk.post ark:$D/ali.txt.gz
require 'htk_io'

local folder = (arg[1] or nerv.error("name the digits' folder after the config")) .. '/htk/'
gconf = {
    lrate = 0.4,
    wcost = 0,
    momentum = 0.9,
    keep_momentum = true,
    cumat_type = nerv.CuMatrixFloat,
    mmat_type = nerv.MMatrixFloat,
    frm_ext = 5,
    tr_scp = folder .. 'train.scp',
    cv_scp = folder .. 'cv.scp',
    htk_conf = folder .. 'fbank.conf',
    initialized_param = { 'htk_init.nerv', 'htk_transform.nerv' },
    -- Ten epochs, with the rate halved after the sixth and after each later one, whatever they gain.
    max_iter = 10,
    min_iter = 10,
    min_halving = 6,
    start_halving_inc = 100,
    halving_factor = 0.5,
}

local function dims(inputs, outputs) return { dim_in = { inputs }, dim_out = { outputs } } end

function make_sublayer_repo(param_repo)
    return nerv.LayerRepo({
        ['nerv.BiasLayer'] = { shift = { { bias = 'bias1' }, dims(264, 264) } },
        ['nerv.WindowLayer'] = { scale = { { window = 'window1' }, dims(264, 264) } },
        ['nerv.AffineLayer'] = {
            affine0 = { { ltp = 'affine0_ltp', bp = 'affine0_bp' }, dims(264, 256) },
            affine1 = { { ltp = 'affine1_ltp', bp = 'affine1_bp' }, dims(256, 256) },
            affine2 = { { ltp = 'affine2_ltp', bp = 'affine2_bp' }, dims(256, 30) },
        },
        ['nerv.ReluLayer'] = { relu0 = { {}, dims(256, 256) }, relu1 = { {}, dims(256, 256) } },
        ['nerv.SoftmaxLayer'] = { softmax = { {}, dims(30, 30) } },
        ['nerv.SoftmaxCELayer'] = { ce_crit = { {}, { dim_in = { 30, 1 }, dim_out = { 1 }, compressed = true } } },
    }, param_repo, gconf)
end

function make_layer_repo(sublayer_repo, param_repo)
    local function dag(dim_in, dim_out, connections)
        return { {}, { dim_in = dim_in, dim_out = dim_out, sub_layers = sublayer_repo, connections = connections } }
    end
    --- The body, and then the layer `last`.
    local function through(last, labels)
        return {
            ['<input>[1]'] = 'affine0[1]',
            ['affine0[1]'] = 'relu0[1]',
            ['relu0[1]'] = 'affine1[1]',
            ['affine1[1]'] = 'relu1[1]',
            ['relu1[1]'] = 'affine2[1]',
            ['affine2[1]'] = last .. '[1]',
            ['<input>[2]'] = labels,
            [last .. '[1]'] = '<output>[1]',
        }
    end
    return nerv.LayerRepo({
        ['nerv.DAGLayer'] = {
            global_transf = dag({ 264 }, { 264 },
                { ['<input>[1]'] = 'shift[1]', ['shift[1]'] = 'scale[1]', ['scale[1]'] = '<output>[1]' }),
            ce_output = dag({ 264, 1 }, { 1 }, through('ce_crit', 'ce_crit[2]')),
            softmax_output = dag({ 264 }, { 30 }, through('softmax')),
        },
    }, param_repo, gconf)
end

function get_network(layer_repo) return layer_repo:get_layer('ce_output') end

function get_decode_network(layer_repo) return layer_repo:get_layer('softmax_output') end

function get_global_transf(layer_repo) return layer_repo:get_layer('global_transf') end

function make_readers(scp_file, layer_repo)
    local reader = nerv.TNetReader(gconf, {
        id = 'main_scp',
        scp_file = scp_file,
        conf_file = gconf.htk_conf,
        -- The ranges of these packed files are separate recordings, so context must not reach from one into the next.
        rules = 'htk',
        frm_ext = gconf.frm_ext,
        mlfs = {
            ref = { file = folder .. 'ref.mlf', format = 'map', format_arg = folder .. 'labels',
                    dir = '*/', ext = 'lab' },
        },
        global_transf = get_global_transf(layer_repo),
    })
    return { { reader = reader, data = { main_scp = 264, ref = 1 } } }
end

function make_buffer(readers)
    return nerv.SGDBuffer(gconf, { buffer_size = gconf.buffer_size, randomize = gconf.randomize, readers = readers })
end

function get_input_order() return { 'main_scp', 'ref' } end

function get_accuracy(sublayer_repo)
    local ce_crit = sublayer_repo:get_layer('ce_crit')
    return 100 * ce_crit.total_correct / ce_crit.total_frames
end

function print_stat(sublayer_repo)
    local ce_crit = sublayer_repo:get_layer('ce_crit')
    nerv.info('cross entropy %.4f, accuracy %.2f%% on %d frames', ce_crit.total_ce / ce_crit.total_frames,
        get_accuracy(sublayer_repo), ce_crit.total_frames)
end
