-- An LSTMP on whole utterances, which a SeqBuffer cuts into chunks.
--
-- With the digits' folder in $D (see common.lua):
--   nerv stats --frm-ext 2 ark:$D/train.ark transform.nerv
--   nerv train --dir lstmp --initialized-param transform.nerv lstmp.lua $D
--   nerv forward lstmp ark:$D/test.ark ark:lstmp.post
--   nerv score.lua ark:lstmp.post ark:$D/ali.txt.gz
gconf = {
    frm_ext = 2,
    batch_size = 16,
    chunk_size = 64,
    buffer_size = 131072,
    optimizer = 'adamw',
    lrate = 0.005,
    wcost = 0,
    clip_norm = 25,
    max_iter = 10,
}

local common = nerv.include('common.lua')

function nerv.Trainer:make_layer_repo(param_repo)
    local inputs, cells, projected = common.FEATURES * (2 * gconf.frm_ext + 1), 128, 64
    local spec = {
        ['nerv.LSTMPLayer'] = { lstm = { dim_in = { inputs }, dim_out = { projected }, cell_dim = cells } },
        ['nerv.AffineLayer'] = { output = { dim_in = { projected }, dim_out = { common.CLASSES } } },
    }
    common.add_transform(spec, inputs)
    return common.finish_layers(nerv.LayerRepo(spec, param_repo, gconf), { 'lstm', 'output' })
end
