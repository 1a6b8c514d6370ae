-- What the configs that read Kaldi's archives share. The data's folder is the config's first argument.
--
-- That folder is made from the Free Spoken Digit Dataset. The features are 24 log mel energies every 10 ms, from
-- Kaldi's `compute-fbank-feats --sample-frequency=8000 --num-mel-bins=24 --dither=0` and `copy-feats --compress=true`.
-- A key is s<speaker>_<take>_<digit>, and frame t of T has the label 3 * digit + floor(3t / T). The files are:
--   train.ark, cv.ark, test.ark                 takes 10-49, 5-9 and 0-4
--   ali.txt.gz                                  the labels of all three, as a text archive
--   htk/train.scp, htk/cv.scp, htk/test.scp     the same features as FBANK files, with only takes 10-19 for training
--   htk/ref.mlf, htk/labels, htk/fbank.conf     the same labels, their list, and TARGETKIND = FBANK
local common = { FEATURES = 24, CLASSES = 30 }

local ARCHIVES = { train = 'train.ark', validate = 'cv.ark', test = 'test.ark' }
local Trainer = nerv.Trainer

--- The layers of the transform that `nerv stats` writes, for a spec of a LayerRepo.
function common.add_transform(spec, width)
    spec['nerv.BiasLayer'] = { shift = { dim_in = { width }, dim_out = { width }, params = { bias = 'bias1' } } }
    spec['nerv.WindowLayer'] = { scale = { dim_in = { width }, dim_out = { width }, params = { window = 'window1' } } }
end

--- A graph in which each of the layers that `ids` lists feeds the next.
function common.chain(id, layer_repo, ids)
    local connections, from = {}, '<input>[1]'
    for k, layer_id in ipairs(ids) do
        connections[k], from = { from, layer_id .. '[1]' }, layer_id .. '[1]'
    end
    table.insert(connections, { from, '<output>[1]' })
    return nerv.GraphLayer(id, gconf, {
        dim_in = layer_repo:get_layer(ids[1]).dim_in,
        dim_out = layer_repo:get_layer(ids[#ids]).dim_out,
        layer_repo = layer_repo,
        connections = connections,
    })
end

--- Puts the layers that `ids` lists into the graph `body`, and adds the two ends that it is used with.
function common.finish_layers(layer_repo, ids)
    layer_repo.layers.body = common.chain('body', layer_repo, ids)
    layer_repo:add_layers({
        ['nerv.SoftmaxLayer'] = { softmax = { dim_in = { common.CLASSES }, dim_out = { common.CLASSES } } },
        ['nerv.SoftmaxCELayer'] = { loss = { dim_in = { common.CLASSES, 1 }, dim_out = { 1 }, compressed = true } },
    }, nil, gconf)
    return layer_repo
end

function Trainer:get_global_transf(layer_repo) return common.chain('transform', layer_repo, { 'shift', 'scale' }) end

function Trainer:get_decode_network(layer_repo) return common.chain('decode', layer_repo, { 'body', 'softmax' }) end

function Trainer:get_network(layer_repo)
    return nerv.GraphLayer('train', gconf, {
        dim_in = { layer_repo:get_layer('body').dim_in[1], 1 },
        dim_out = { 1 },
        layer_repo = layer_repo,
        connections = {
            { '<input>[1]', 'body[1]' },
            { 'body[1]', 'loss[1]' },
            { '<input>[2]', 'loss[2]' },
            { 'loss[1]', '<output>[1]' },
        },
    })
end

function Trainer:get_readers(dataset)
    local folder = (arg[1] or nerv.error("name the digits' folder after the config")) .. '/'
    local archive = ARCHIVES[dataset] or nerv.error('there is no data set %s; name train, validate or test', dataset)
    local reader = nerv.KaldiReader(gconf, {
        id = 'features',
        feature_rspecifier = 'ark:' .. folder .. archive,
        frm_ext = gconf.frm_ext,
        mlfs = { state = { targets_rspecifier = 'ark:' .. folder .. 'ali.txt.gz', format = 'map' } },
    })
    return { { reader = reader, data = { features = common.FEATURES * (2 * gconf.frm_ext + 1), state = 1 } } }
end

function Trainer:get_input_order() return { { id = 'features', global_transf = true }, 'state' } end

--- The percentage of frames that get the wrong state.
function Trainer:get_error()
    local loss = self.layer_repo:get_layer('loss')
    return 100 - 100 * loss.total_correct / loss.total_frames
end

--- The rate is halved before the seventh epoch, and before each later one.
function Trainer:get_lrate(epoch) return gconf.lrate / 2 ^ math.max(epoch - 6, 0) end

return common
