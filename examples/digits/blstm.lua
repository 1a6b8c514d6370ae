-- A bidirectional LSTM. It has no chunk_size, so it trains on whole utterances.
--
-- With the digits' folder in $D (see common.lua):
--   nerv stats --frm-ext 2 ark:$D/train.ark transform.nerv
--   nerv train --dir blstm --initialized-param transform.nerv blstm.lua $D
--   nerv forward blstm ark:$D/test.ark ark:blstm.post
--   nerv score.lua ark:blstm.post ark:$D/ali.txt.gz
gconf = {
    frm_ext = 2,
    batch_frames = 1024,
    cells = 96,
    optimizer = 'adamw',
    lrate = 0.005,
    wcost = 0,
    clip_norm = 1,
    max_iter = 10,
}

local common = nerv.include('common.lua')

function nerv.Trainer:make_layer_repo(param_repo)
    local inputs, cells = common.FEATURES * (2 * gconf.frm_ext + 1), gconf.cells
    local spec = {
        ['nerv.LSTMLayer'] = {
            forwards = { dim_in = { inputs }, dim_out = { cells } },
            backwards = { dim_in = { inputs }, dim_out = { cells }, reversed = true },
        },
        ['nerv.AffineLayer'] = { output = { dim_in = { cells, cells }, dim_out = { common.CLASSES } } },
    }
    common.add_transform(spec, inputs)
    local layer_repo = nerv.LayerRepo(spec, param_repo, gconf)
    layer_repo.layers.blstm = nerv.GraphLayer('blstm', gconf, {
        dim_in = { inputs },
        dim_out = { common.CLASSES },
        layer_repo = layer_repo,
        connections = {
            { '<input>[1]', 'forwards[1]' },
            { '<input>[1]', 'backwards[1]' },
            { 'forwards[1]', 'output[1]' },
            { 'backwards[1]', 'output[2]' },
            { 'output[1]', '<output>[1]' },
        },
    })
    return common.finish_layers(layer_repo, { 'blstm' })
end
