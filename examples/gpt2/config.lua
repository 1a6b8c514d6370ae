-- Fine-tunes a published GPT-2 on a text with a sentence a line. The error is the perplexity of its tokens.
-- nerv train --pretrained FOLDER [options] config.lua TRAIN.txt VALID.txt
gconf = {
    pretrained = 'distilgpt2', -- the folder of the published model
    running = false, -- windows of running text in place of sentences
    context = 256, -- the most tokens in a sequence, if the model has that many positions
    batch_frames = 512,
    optimizer = 'adamw',
    lrate = 1e-4,
    lrate_curve = 'linear',
    warmup_share = 0.1,
    wcost = 0.01,
    clip_norm = 1,
    max_iter = 1,
}

local Model, published = nerv.include('model.lua'), nerv.include('published.lua')

local function argument(k) return arg[k] or error('after the config, name the text files: TRAIN.txt VALID.txt', 0) end

local about = nerv.remember('gpt2', function() return published.describe(gconf.pretrained) end)
local tokenizer, positions = nerv.Tokenizer(about.tokens), about.shape.n_positions

local function make_model(dim_in, pr) return Model('gpt2', gconf, { dim_in = dim_in, shape = about.shape, pr = pr }) end

--- A fine-tuned model has all the weights, and needs the folder no more.
function nerv.Trainer:get_network() return published.fill(make_model({ 1, 1 }, self.param_repo), gconf.pretrained) end

--- `nerv eval --dataset FILE` gives a file's name in place of train or validate.
function nerv.Trainer:get_readers(dataset)
    local reader = nerv.TextReader(gconf, {
        file = dataset == 'train' and argument(1) or dataset == 'validate' and argument(2) or dataset,
        vocabulary = tokenizer,
        context = math.min(gconf.context, positions),
        running = gconf.running,
    })
    return { { reader = reader, data = { input = 1, label = 1 } } }
end

function nerv.Trainer:get_error()
    local model = self.layer_repo:get_layer('gpt2') --[[@as table]]
    return math.exp(model.total_ce / model.total_ce_count)
end

return { tokenizer = tokenizer, positions = positions, make_model = make_model }
