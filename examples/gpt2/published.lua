-- Reads the folder of a published GPT-2: config.json, tokenizer.json and model.safetensors.
local published = {}

local HINT = 'name a folder such as `hf download distilbert/distilgpt2 --local-dir FOLDER` makes'

local SIZES = { 'vocab_size', 'n_positions', 'n_embd', 'n_layer', 'n_head', 'n_inner' }
--- Each with what its absence means.
local FRACTIONS = { layer_norm_epsilon = 1e-5, embd_pdrop = 0.1, attn_pdrop = 0.1, resid_pdrop = 0.1 }
--- Any other value would ask for other maths than that of model.lua.
local FIXED = {
    model_type = 'gpt2',
    activation_function = 'gelu_new',
    scale_attn_weights = true,
    scale_attn_by_inverse_layer_idx = false,
    add_cross_attention = false,
    tie_word_embeddings = true,
}

local function fail(template, ...) error(template:format(...), 0) end

local function file_in(folder, name)
    local path = folder .. '/' .. name
    local file, problem = io.open(path)
    if not file then fail('%s; %s', problem, HINT) end
    file:close()
    return path
end

local function shape_in(config, path)
    for key, value in pairs(FIXED) do
        if config[key] ~= nil and config[key] ~= value then
            fail('%s: %s is %s, but this example has only %s', path, key, config[key], value)
        end
    end
    local shape = {}
    for _, key in ipairs(SIZES) do
        local size = config[key] or key == 'n_inner' and 4 * shape.n_embd or nil
        if type(size) ~= 'number' or size < 1 or size > 2 ^ 24 or size % 1 ~= 0 then
            fail('%s: %s must be a whole number from 1 to 2^24, not %s', path, key, size)
        end
        shape[key] = size
    end
    for key, default in pairs(FRACTIONS) do
        shape[key] = config[key] or default
        if type(shape[key]) ~= 'number' or shape[key] < 0 or shape[key] >= 1 then
            fail('%s: %s must be at least 0 and below 1, not %s', path, key, shape[key])
        end
    end
    if shape.n_embd % shape.n_head ~= 0 then fail('%s: n_head does not divide n_embd', path) end
    return shape
end

--- All but the weights, as plain data that a model can remember.
---@param folder string
---@return {shape: table<string, number>, tokens: nerv.TokenizerFile}
function published.describe(folder)
    local path = file_in(folder, 'config.json')
    local config = nerv.read_json(path)
    local shape = shape_in(type(config) == 'table' and config or {}, path)
    local tokens = nerv.Tokenizer.read(file_in(folder, 'tokenizer.json'), { border = '<|endoftext|>' })
    local size = nerv.Tokenizer(tokens).size
    if size > shape.vocab_size then
        fail('%s: vocab_size is %d, but the tokenizer has %d ids', path, shape.vocab_size, size)
    end
    return { shape = shape, tokens = tokens }
end

local TENSORS = {
    prefix = 'transformer.',
    -- Some files hold the tied output a second time, and the causal masks.
    tied = { ['lm_head.weight'] = 'wte.weight' },
    ignore = { 'h.*.attn.bias', 'h.*.attn.masked_bias' },
    -- Unlike PyTorch's Linear, the blocks keep their weights as inputs by outputs.
    transposed = { 'h.*.attn', 'h.*.mlp' },
}

--- Gives a GPT2 layer the published weights.
---@param model nerv.Layer
---@param folder string
---@return nerv.Layer model
function published.fill(model, folder)
    local ok, problem = pcall(nerv.import_torch, model, folder .. '/model.safetensors', TENSORS)
    if not ok then fail('the model of %s/config.json cannot get its weights: %s', folder, problem) end
    return model
end

return published
