-- Opens a published GPT-2, or one that config.lua has fine-tuned, for score.lua and sample.lua.
local Model, published = nerv.include('model.lua'), nerv.include('published.lua')

local function opens(path)
    local file = io.open(path)
    return file and file:close()
end

local function is_fine_tuned(path) return opens(path .. '/run.json') or opens(path) and not opens(path .. '/.') end

---@param path string a published folder, a run's folder, or a run's model file
---@param dim_in integer[] as model.lua takes it
---@return nerv.Layer layer
---@return nerv.Tokenizer tokenizer
---@return integer context
return function(path, dim_in)
    if is_fine_tuned(path) then
        local model = nerv.load_model({ path }, 'config.lua')
        return model.config.make_model(dim_in, model.param_repo), model.config.tokenizer, model.config.positions
    end
    local gconf, about = { use_cpu = econf.use_cpu }, published.describe(path)
    local model = Model('gpt2', gconf, { dim_in = dim_in, shape = about.shape })
    return published.fill(model, path), nerv.Tokenizer(about.tokens), about.shape.n_positions
end
