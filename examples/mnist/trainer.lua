-- The Trainer of mlp.lua and cnn.lua, which each add `get_layers`: a list of {class, id, conf} from pixels to scores.
local idx = nerv.include('idx.lua')

if #arg ~= 1 then error('name one folder\n' .. idx.HELP, 0) end
-- MNIST has no validation set. The schedule is fixed, so each epoch is measured on the test set, and the last counts.
local test = idx.load(arg[1], 't10k')
local sets = { train = idx.load(arg[1], 'train'), validate = test, test = test }
gconf.buffer_size = 2 * sets.train.count -- so that all images are shuffled together

local PIXELS, BLOCK = 28 * 28, 500

--- The set as matrices of some images each, made when it is first read.
local function blocks(set)
    if set.blocks then return set.blocks end
    set.blocks = {}
    for first = 0, set.count - 1, BLOCK do
        local rows = math.min(BLOCK, set.count - first)
        local image, label = nerv.MMatrixFloat(rows, PIXELS), nerv.MMatrixFloat(rows, 1)
        image:generate(function(i, j) return set.pixels:byte((first + i) * PIXELS + j + 1) / 255 end)
        label:generate(function(i) return set.labels:byte(first + i + 1) end)
        table.insert(set.blocks, { image = image, label = label })
    end
    return set.blocks
end

local trainer = nerv.Trainer

function trainer:make_layer_repo(param_repo)
    local spec = { ['nerv.SoftmaxCELayer'] = { softmax = { dim_in = { 10, 1 }, dim_out = { 1 }, compressed = true } } }
    local connections, top = { { '<input>[2]', 'softmax[2]' }, { 'softmax[1]', '<output>[1]' } }, '<input>[1]'
    for _, layer in ipairs(self:get_layers()) do
        local class, id, conf = unpack(layer)
        spec[class] = spec[class] or {}
        spec[class][id], connections[#connections + 1], top = conf, { top, id .. '[1]' }, id .. '[1]'
    end
    table.insert(connections, { top, 'softmax[1]' })
    local repo = nerv.LayerRepo(spec, param_repo, gconf)
    local graph = { dim_in = { PIXELS, 1 }, dim_out = { 1 }, layer_repo = repo, connections = connections }
    repo:add_layers({ ['nerv.GraphLayer'] = { model = graph } }, param_repo, gconf)
    return repo
end

function trainer:get_network(layer_repo) return layer_repo:get_layer('model') end
function trainer:get_input_order() return { 'image', 'label' } end

function trainer:get_readers(dataset)
    local set = sets[dataset] or error(('there is no data set %s; name train or test'):format(dataset), 0)
    local reader = { blocks = blocks(set), given = 0 }
    function reader.get_data()
        reader.given = reader.given + 1
        return reader.blocks[reader.given]
    end
    function reader.progress() return math.min(reader.given / #reader.blocks, 1) end
    return { { reader = reader, data = { image = PIXELS, label = 1 } } }
end

--- Constant for `steady_epochs`, and then halved in each epoch.
function trainer:get_lrate(epoch) return gconf.lrate / 2 ^ math.max(0, epoch - gconf.steady_epochs) end

--- The percentage of images that get the wrong digit.
function trainer:get_error()
    local softmax = self.layer_repo:get_layer('softmax')
    return 100 * (1 - softmax.total_correct / softmax.total_frames)
end
