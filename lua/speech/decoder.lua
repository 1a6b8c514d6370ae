-- What `nerv forward` runs for a config: its transform and its network, on a trained model (docs/speech.md).
local decoding, prediction, trained = require('model.decoding'), require('model.prediction'), require('model.trained')
local record, runner, utilities = require('speech.record'), require('speech.runner'), require('basics.utilities')

---@class Decoder
---@field stages DecodingStep[]
---@field splicing Splicing what the first stage takes
---@field gconf table
---@field gives_logits boolean whether a softmax at the end has been removed

local function compile(gconf, layers, stages, removes_softmax)
    local has_steps = (tonumber(gconf.chunk_size) or 1) > 1
    local gives_logits = removes_softmax and (stages[#stages].port or 1) == 1
        and runner.ends_in_softmax(layers[#layers])
    for k, stage in ipairs(stages) do
        local options = k == #stages and { has_steps = has_steps, no_softmax = gives_logits, port = stage.port } or {}
        stage.apply, stage.input_width, stage.output_width =
            runner.new(layers[k], gconf, 'the result of ' .. stage.name, options)
    end
    return gives_logits
end

---@param options table those of the command. They get the HTK config and the rules that the model was trained with.
---@param check_output fun() of the command's guard
---@return Decoder
return function(options, check_output)
    local opened = trained.open(table.connect({ options.config }, options.args), options.model, options.settings)
    local recipe, layers, stages = opened.recipe, nil, nil
    opened:build_for_prediction(function()
        local port = not recipe:defines('get_decode_network') and prediction.find_port(recipe) or nil
        layers, stages = decoding.layers(recipe)
        stages[#stages].port = port
        return layers
    end)
    local splicing, reason = decoding.splicing(recipe)
    utilities.log('info', 'splicing with %s, %s', record.describe(splicing), reason)
    options.htk_conf, options.rules = record.htk_reading(options, opened)
    check_output()
    opened:leave_project()
    local gives_logits = compile(recipe.gconf, layers, stages, options.no_softmax)
    return { stages = stages, splicing = splicing, gconf = recipe.gconf, gives_logits = gives_logits }
end
