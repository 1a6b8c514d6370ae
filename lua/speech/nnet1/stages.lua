-- What `nerv forward` runs for an nnet1 model, converted or not, that has no config (docs/nnet1.md).
local nerv, errors, tables = require('nerv'), require('basics.errors'), require('basics.tables')
local matrices = require('matrix.classes')
local native, rules, runner = require('native.nnet1'), require('speech.rules'), require('speech.runner')
local utils = require('speech.utils')

local stages = {}

--- Options of all Kaldi's programs, which only change their logs.
local OF_KALDIS_LOG = { print_args = true, verbose = true }

--- The furthest frame that the components' splices take, or nil if they have none.
local function reach(components)
    local furthest
    for _, component in ipairs(components) do
        for _, offset in ipairs(component.kind == 'splice' and component.integers or {}) do
            furthest = math.max(furthest or 0, math.abs(offset))
        end
        for _, branch in ipairs(component.branches) do
            local own = reach(branch)
            furthest = own and math.max(furthest or 0, own) or furthest
        end
    end
    return furthest
end

local split

--- A parallel component as a series of them, of which the k-th has the k-th piece of each branch. A branch that has
--- run out of pieces has no components, and keeps its width in `inputs`.
local function split_parallel(component)
    local pieces_of, count, series = {}, 1, {}
    for b, branch in ipairs(component.branches) do
        pieces_of[b] = split(branch)
        count = math.max(count, #pieces_of[b])
    end
    for k = 1, count do
        local part = tables.copy(component)
        part.name, part.branches, part.inputs, part.outputs = component.name .. '_' .. k, {}, 0, 0
        for b, branch in ipairs(component.branches) do
            local piece = pieces_of[b][k] or { inputs = branch[#branch].outputs }
            part.branches[b], part.inputs = piece, part.inputs + (piece.inputs or piece[1].inputs)
            part.outputs = part.outputs + (piece.inputs or piece[#piece].outputs)
        end
        series[k] = part
    end
    return series
end

--- Cuts a chain into pieces that each splice only their own input. Kaldi repeats the edge frames anew for each splice,
--- so two of them are not one wider window.
---@param components Nnet1Component[]
---@return Nnet1Component[][]
function split(components)
    local pieces = {}
    for _, whole in ipairs(components) do
        for _, component in ipairs(whole.kind == 'parallel' and split_parallel(whole) or { whole }) do
            if #pieces == 0 or reach({ component }) then table.insert(pieces, {}) end
            table.insert(pieces[#pieces], component)
        end
    end
    return pieces
end

---@return Nnet1Structure
---@return nerv.ParamRepo
local function load(names, gconf, lacks_rules)
    local structure, parameters = native.load(names, 'nerv.MMatrixFloat', lacks_rules)
    local param_repo = nerv.ParamRepo()
    for _, entry in ipairs(parameters) do
        local param = nerv.get_type(entry.class)(entry.id, gconf)
        param.trans, entry.trans = utils.as_type(entry.trans, matrices.compute_type(gconf)), nil
        param_repo:add(param)
    end
    return structure, param_repo
end

--- Appends to `list` the stages that compute the components. For an export, each that does not just splice also has its
--- `layer`, and the `splicing` that comes before it.
local function add_stages(list, components, param_repo, gconf)
    local plan = require('speech.nnet1.plan')
    for _, piece in ipairs(components.inputs and { components } or split(components)) do
        local inputs, frm_ext, stage = piece.inputs or piece[1].inputs, reach(piece) or 0, {}
        stage.splicing = { frm_ext = frm_ext, rearrange = false }
        if frm_ext > 0 then table.insert(list, runner.splicing(inputs, stage.splicing)) end
        local planned = plan.new('nnet1', piece, inputs, frm_ext)
        local layer = plan.build(planned, nerv.LayerRepo({}, param_repo, gconf), param_repo, gconf, true)
        stage.apply, stage.input_width, stage.output_width = runner.new(layer, gconf, 'the nnet1 model', {})
        stage.layer = layer
        table.insert(list, stage)
    end
    return list
end

--- The stages of a model that goes in front of another. A model of no components has none.
---@param name string
---@param gconf table
---@return DecodingStep[]
function stages.transform(name, gconf)
    local own = { use_cpu = gconf.use_cpu, mmat_type = gconf.mmat_type, cumat_type = gconf.cumat_type }
    local structure, param_repo = load({ name }, own, false)
    return add_stages(add_stages({}, structure.transform, param_repo, own), structure.network, param_repo, own)
end

---@param options table those of the command
---@return Decoder
function stages.decoder(options)
    for _, setting in ipairs(options.settings) do
        if not OF_KALDIS_LOG[setting.key] then
            errors.wrong_call('--%s is no option of this command, and there is no config that it could be a setting of',
                (setting.key:gsub('_', '-')))
        end
    end
    if #options.args > 0 then errors.wrong_call('there is no config to take the argument %s', options.args[1]) end
    local gconf, name = { use_cpu = require('invocation').use_cpu }, table.concat(options.model, ' with ')
    options.rules = rules.expect(options.rules, '--rules')
    local structure, param_repo = load(options.model, gconf, rules.is_htk(options.rspecifier) and not options.rules)
    local network, gives_logits = structure.network, false
    if #network == 0 then errors.raise('%s has no components', name) end
    if options.feature_transform and #structure.transform > 0 then
        errors.wrong_call('%s was converted with its transform, so leave out --feature-transform', name)
    end
    if options.no_softmax then
        network, gives_logits = require('speech.nnet1.plan').without_softmax(network)
        -- What is left of a lone softmax passes its input on.
        network.inputs = #network == 0 and structure.network[1].inputs or nil
    end
    local list = add_stages(add_stages({}, structure.transform, param_repo, gconf), network, param_repo, gconf)
    return { stages = list, splicing = { frm_ext = 0, rearrange = false }, gconf = gconf, gives_logits = gives_logits }
end

return stages
