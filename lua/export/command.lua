-- `nerv export`: writes what a trained model decodes with as ONNX (docs/onnx.md).
local matrices, utilities, native = require('matrix.classes'), require('basics.utilities'), require('native.export')
local decoding, prediction, trained = require('model.decoding'), require('model.prediction'), require('model.trained')
local choose_outputs, facts, runs = require('network.outputs'), require('network.facts'), require('network.runs')
local guard, nnet1, base = require('speech.guard'), require('speech.nnet1.stages'), require('layers.base')
local describe, onnx = require('export.metadata'), require('export.onnx')

--- A layer of the series that is exported, with the splicing that comes before it.
---@alias Link {layer: nerv.Layer, splicing: Splicing?, default: number?, is_for_training: boolean?}

---@param steps table[] from speech/nnet1/stages.lua
---@return Link[]
local function links_of(steps)
    local links = {}
    for _, step in ipairs(steps) do links[#links + 1] = step.layer and step or nil end
    return links
end

---@return Link[] links
---@return table gconf
---@return table<string, any> metadata
local function open_config(options, check_output)
    local opened = trained.open(table.connect({ options.config }, options.args), options.model, options.settings)
    local recipe, links = opened.recipe, {}
    opened:build_for_prediction(function()
        local layers, stages = decoding.layers(recipe)
        for k, layer in ipairs(layers) do
            links[k] = { layer = layer, default = recipe.gconf.nn_act_default }
            links[k].is_for_training = stages[k].name == 'get_network'
        end
        return layers
    end)
    links[1].splicing = decoding.splicing(recipe)
    local metadata = describe(opened)
    check_output()
    opened:leave_project()
    return links, recipe.gconf, metadata
end

--- Applies the command's options to the last network.
---@param stage ExportStage
---@param link Link
local function choose(stage, link, options)
    local flat, entries = stage.flat, {}
    for k, word in ipairs(options.outputs) do entries[k] = tonumber(word) or word end
    if #entries == 0 and link.is_for_training then
        entries[1] = prediction.first_port(facts.traits(link.layer, flat.name))
        if #entries == 0 then onnx.give_scores(stage) end
    end
    if #entries > 0 then choose_outputs(flat, entries) end
    if options.no_softmax and not options.lacks_config and (stage.gives_scores or not runs.bypass_softmax(flat)) then
        utilities.log('warning', '--no-softmax removes nothing, as the network does not end in a SoftmaxLayer')
    end
end

return function(options)
    local checks = { guard.command({ path = options.path }), guard.command({ path = options.path .. '.data' }) }
    local function check_output()
        for _, check in ipairs(checks) do check() end
    end
    local links, gconf, metadata
    if options.lacks_config then
        options.rspecifier = ''
        local decoder = nnet1.decoder(options)
        links, gconf, metadata = links_of(decoder.stages), decoder.gconf, {}
    else
        links, gconf, metadata = open_config(options, check_output)
    end
    if options.feature_transform then
        links = table.extend(links_of(nnet1.transform(options.feature_transform, gconf)), links)
    end

    local stages = {}
    for k, link in ipairs(links) do
        local splicing = link.splicing and link.splicing.frm_ext > 0 and link.splicing or nil
        stages[k] = onnx.stage(link.layer, base.name(link.layer), link.default)
        if splicing and options.no_splice and k == 1 then
            metadata.spliced_input = { frm_ext = splicing.frm_ext, rearrange = splicing.rearrange }
        else
            stages[k].splicing = splicing
        end
    end
    choose(stages[#stages], links[#links], options)
    check_output()
    options.name, options.metadata = 'cannot export the model', metadata
    local ports = native.write(stages, matrices.compute_type(gconf).__typename, options.path, options)
    utilities.log('info', 'wrote %s, which takes %s and gives %s', options.path, table.concat(ports[1], ', '),
        table.concat(ports[2], ', '))
end
