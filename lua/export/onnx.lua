-- nerv.export_onnx, and what it shares with `nerv export` (docs/onnx.md).
local nerv, errors, base = require('nerv'), require('basics.errors'), require('layers.base')
local derived, matrices, memory = require('layers.derived'), require('matrix.classes'), require('model.memory')
local choose_outputs, runs, wiring = require('network.outputs'), require('network.runs'), require('graphs.wiring')
local native = require('native.export')

local onnx = {}

local OPTIONS = { outputs = true, step = true, clock = true, metadata = true, external_data = true }

--- One of a series of networks, as src/host/export.rs reads it.
---@class ExportStage
---@field flat table from `runs.flatten`
---@field params nerv.MatrixParam[] by slot
---@field ids string[] of those
---@field splicing Splicing|nil what is done to its first input
---@field gives_scores boolean|nil whether the scores of the losses in its equations replace its outputs

---@param layer nerv.Layer
---@param name string for errors
---@param default? number what a shifted edge reads outside the sequence
---@return ExportStage
function onnx.stage(layer, name, default)
    local stage = { flat = runs.flatten_to_compile(layer, name), params = {}, ids = {} }
    stage.flat.forward_only, stage.flat.default = true, default or 0
    for _, leaf in ipairs(stage.flat.leaves) do
        for _, declared in ipairs(leaf.definition and leaf.definition.params or {}) do
            local param = derived.bound(leaf.layer, declared)
            table.insert(stage.params, param)
            table.insert(stage.ids, tostring(param.id))
        end
    end
    return stage
end

--- Makes a training network give what its losses compare with the labels.
---@param stage ExportStage
function onnx.give_scores(stage)
    local scores = {}
    for _, leaf in ipairs(stage.flat.leaves) do
        local is_loss = wiring.is_target(leaf.layer, 2) and #leaf.sources == 2
        scores[#scores + 1] = is_loss and leaf.sources[1] or nil
    end
    stage.flat.outputs, stage.gives_scores = #scores > 0 and scores or stage.flat.outputs, #scores == 0
end

--- Writes a layer or a graph as an ONNX model.
---@param layer nerv.Layer|nerv.Network
---@param path string
---@param options? nerv.ExportOptions
---@return string[] inputs the names of the model's inputs
---@return string[] outputs
function nerv.export_onnx(layer, path, options)
    ---@type any, number|nil
    local root, default = layer, nil
    if nerv.is_type(root, 'nerv.Network') then root, default = root.network, root.nn_act_default end
    base.expect_layer(root, 'nerv.export_onnx: the first argument')
    errors.expect(path, 'string', 'nerv.export_onnx: the file name')
    options = errors.expect_options(options, OPTIONS, 'nerv.export_onnx')
    local name = 'nerv.export_onnx of ' .. base.name(root)
    if options.clock ~= nil and errors.expect(options.clock, 'string', name .. ': clock') and not options.step then
        errors.raise('%s: a clock is chosen only with step = true', name)
    end
    local metadata = errors.expect(options.metadata or {}, 'table', name .. ': metadata')
    for key, value in pairs(metadata) do
        if type(key) ~= 'string' or not memory.is_plain(value) then
            errors.raise('%s: metadata must map names to numbers, strings, flags and tables of them, but has %s',
                name, errors.show(key))
        end
    end
    local stage = onnx.stage(root, name, default)
    if options.outputs ~= nil then
        choose_outputs(stage.flat, options.outputs)
    elseif #stage.flat.outputs == 0 then
        onnx.give_scores(stage)
    end
    local settings = { name = name, metadata = metadata, step = options.step, clock = options.clock }
    settings.external_data = options.external_data
    return unpack(native.write({ stage }, matrices.compute_type(root.gconf or {}).__typename, path, settings))
end

return onnx
