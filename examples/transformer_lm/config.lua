-- Trains a Transformer on any text with a sentence a line. The error is the perplexity.
-- nerv train [options] config.lua TRAIN.txt VALID.txt [TEST.txt]
gconf = {
    tokenizer = '', -- a tokenizer.json; without one, the text is read as words
    vocab_size = 10000, -- the most words
    running = false, -- windows of running text in place of sentences
    context = 128, -- the most ids that the model sees; a longer line is read in pieces
    width = 256,
    depth = 4,
    heads = 4,
    dropout = 0.1,
    batch_frames = 1024,
    optimizer = 'adamw',
    lrate = 0.001,
    lrate_curve = 'cosine',
    warmup_share = 0.05,
    wcost = 0.1,
    clip_norm = 1,
    max_iter = 8,
    test = arg[3] ~= nil,
}

local Model = nerv.include('model.lua')

local FILES = { train = 1, validate = 2, test = 3 }

--- `nerv eval --dataset FILE` gives a file's name in place of train, validate or test.
local function file_of(dataset)
    if not FILES[dataset] then return dataset end
    return arg[FILES[dataset]] or error('name the text files after the config: TRAIN.txt VALID.txt [TEST.txt]', 0)
end

local tokens = nerv.remember('tokens', function()
    if gconf.tokenizer ~= '' then return nerv.Tokenizer.read(gconf.tokenizer) end
    return nerv.Vocabulary.survey(file_of('train'), { size = gconf.vocab_size })
end)
local vocabulary = tokens.json and nerv.Tokenizer(tokens) or nerv.Vocabulary(tokens)

local function make_model(dim_in, param_repo)
    local conf = { dim_in = dim_in, pr = param_repo, vocab = vocabulary.size, context = gconf.context }
    conf.width, conf.depth, conf.heads, conf.dropout = gconf.width, gconf.depth, gconf.heads, gconf.dropout
    return Model('lm', gconf, conf)
end

function nerv.Trainer:get_network() return make_model({ 1, 1 }, self.param_repo) end

function nerv.Trainer:get_readers(dataset)
    local conf = { file = file_of(dataset), vocabulary = vocabulary, do_train = dataset == 'train' }
    conf.context, conf.running = gconf.context, gconf.running
    return { { reader = nerv.TextReader(gconf, conf), data = { input = 1, label = 1 } } }
end

function nerv.Trainer:get_error()
    local model = self.layer_repo:get_layer('lm') --[[@as table]]
    return math.exp(model.total_ce / model.total_ce_count)
end

return { vocabulary = vocabulary, make_model = make_model }
