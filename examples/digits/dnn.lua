-- A DNN on Kaldi archives, in port style. Its second argument is sigmoid, the default, or relu.
-- docs/examples.md has the commands.
gconf = {
    frm_ext = 5,
    batch_size = 256,
    buffer_size = 131072,
    momentum = 0.9,
    keep_momentum = true,
    wcost = 0,
    max_iter = 10,
}

local ACTIVATIONS = { sigmoid = { 'nerv.SigmoidLayer', 2.0 }, relu = { 'nerv.ReluLayer', 0.4 } }
local activation = ACTIVATIONS[arg[2] or 'sigmoid'] or nerv.error('the activation must be sigmoid or relu')
gconf.lrate = activation[2]

local common = nerv.include('common.lua')

-- The ids of the parameters are those that `nerv convert` gives an nnet1 model's.
function nerv.Trainer:make_layer_repo(param_repo)
    local inputs, hidden = common.FEATURES * (2 * gconf.frm_ext + 1), 256
    local spec = {
        ['nerv.AffineLayer'] = {
            affine0 = { dim_in = { inputs }, dim_out = { hidden } },
            affine1 = { dim_in = { hidden }, dim_out = { hidden } },
            affine2 = { dim_in = { hidden }, dim_out = { common.CLASSES } },
        },
        [activation[1]] = {
            hidden0 = { dim_in = { hidden }, dim_out = { hidden } },
            hidden1 = { dim_in = { hidden }, dim_out = { hidden } },
        },
    }
    common.add_transform(spec, inputs)
    local layer_repo = nerv.LayerRepo(spec, param_repo, gconf)
    return common.finish_layers(layer_repo, { 'affine0', 'hidden0', 'affine1', 'hidden1', 'affine2' })
end
