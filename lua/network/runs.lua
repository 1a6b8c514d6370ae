-- A compiled network and its two passes, for nerv.Network and nerv.apply (docs/networks.md).
local nerv = require('nerv')
local errors, base, derived = require('basics.errors'), require('layers.base'), require('layers.derived')
local flatten, foreign, matrices = require('network.flatten'), require('network.foreign'), require('matrix.classes')
local changes, dag, inlined = require('network.changes'), require('styles.dag'), require('styles.inlined')
local new_training, signs, native = require('network.training'), require('styles.signs'), require('native.network')
local normalising, watching = require('network.normalising'), require('layers.watching')
local collector = require('basics.collector')

local runs = {}

--- One mini-batch.
---@class Batch
---@field info table|nil the caller's
---@field do_train boolean
---@field lengths integer[] of the rows of a chunk
---@field longest integer
---@field port_lengths integer[][]|nil for whole sequences, by input port
---@field sequences integer|nil how many rows hold one, if the rest are padding
---@field layout 'port'|'step'|nil
---@field settled boolean|nil whether `layout` holds for all tables
---@field settings number[]|nil the rates and keys of the dropouts in its forward pass
---@field is_shared boolean|nil whether each rank has some of its rows
---@field tracked number[]|nil the `settings` of the last pass that has moved the statistics of batch normalisations
---@field propagated boolean|nil
---@field owes_totals boolean|nil whether the figures of its forward pass have yet to be read
---@field is_guarded boolean|nil whether the device keeps a faulty update from the weights while those are owed
---@field unfit integer[]|nil once they have been read, the rows whose ids could not fit their frames
---@field has_gradients boolean|nil
---@field unapplied boolean|nil

--- The plan reverses the errors of the layers that it inlines, and network/foreign.lua those of the others.
local function mark_reversals(flat, reversals)
    for _, leaf in ipairs(flat.leaves) do
        leaf.reversals = signs.at(reversals, leaf)
        for port in pairs(leaf.definition and leaf.reversals or {}) do
            leaf.sources[port].reverses_error = true
        end
    end
end

--- Takes a layer apart for the compiler. A plan carries nothing but matrices.
---@param root nerv.Layer
---@param name string for errors
---@return table flat
function runs.flatten(root, name)
    local flat = flatten(root, name)
    for _, leaf in ipairs(flat.leaves) do
        for _, width in ipairs(table.connect(leaf.dim_in, leaf.dim_out)) do
            if width == base.ANY then
                errors.raise('%s: layer %s has a port of width -1, which only direct calls pass', name, leaf.id)
            end
        end
    end
    return flat
end

--- What a run is compiled from.
---@class RunOwner
---@field network nerv.Layer
---@field gconf table
---@field clip? number
---@field nn_act_default? number
---@field forward_only? boolean
---@field no_softmax? boolean

--- Makes the first output read what its softmax reads. The compiler then drops the softmax, unless more reads it.
---@param flat table from `runs.flatten`
---@return boolean is_found whether that output comes from a softmax
function runs.bypass_softmax(flat)
    local output = flat.outputs[1]
    local last = output and output.from
    local function is_a(class) return last and nerv.is_type(last.layer, class) end
    if not (is_a('nerv.SoftmaxLayer') or is_a('nerv.nnet1.BlockSoftmaxLayer')) then return false end
    local logits = last.sources[1]
    output.from, output.leaf, output.port = logits.from, logits.leaf, logits.port
    output.shifts = table.connect(logits.shifts, output.shifts)
    return true
end

--- As `runs.flatten`, and tells the graphs that a plan now depends on their connections.
---@param root nerv.Layer
---@param name string for errors
---@return table flat
function runs.flatten_to_compile(root, name)
    local flat = runs.flatten(root, name)
    for _, graph in ipairs(flat.graphs) do
        dag.expect_connections(graph)
        graph._wiring.is_compiled, graph._wiring.has_run = true, nil
    end
    return flat
end

---@param owner RunOwner
---@param name string for errors
---@param rows integer of a chunk
---@param steps integer
---@param optimize boolean
---@return table run its `batch` is the current mini-batch
function runs.compile(owner, name, rows, steps, optimize)
    local flat = runs.flatten_to_compile(owner.network, name)
    local run = { flat = flat, record = changes.record(flat), in_lua = {}, dropping = {}, summing = {}, watching = {} }
    mark_reversals(flat, signs.reversals(owner.network))
    flat.clip, flat.default, flat.forward_only = owner.clip, owner.nn_act_default or 0, owner.forward_only
    if owner.no_softmax then runs.bypass_softmax(flat) end
    run.type_name, run.fewest_rows = matrices.compute_type(owner.gconf).__typename, rows
    run.plan = native.compile(flat, run.type_name, rows, steps, optimize)
    run.needs_whole = false
    for _, clock in ipairs(flat.clocks or {}) do
        run.needs_whole = run.needs_whole or clock == 'sequence' or clock ~= flat.clocks[1]
    end
    for _, leaf in ipairs(flat.leaves) do
        local definition = leaf.definition
        if not definition then
            foreign.prepare(run.plan, leaf)
            foreign.note_shapes(leaf, run.type_name)
            table.insert(run.in_lua, leaf)
        else
            if #definition.dropouts > 0 then table.insert(run.dropping, leaf) end
            if #definition.figures > 0 then table.insert(run.summing, leaf) end
            if #definition.watched.names > 0 then table.insert(run.watching, leaf) end
            run.minimises = run.minimises or definition.minimises
            run.needs_whole = run.needs_whole or definition.needs_whole
        end
    end
    local dim_in, dim_out = base.dims(owner.network)
    local widths = { input = flat.inputs, err_output = flat.inputs, output = dim_out, err_input = dim_out }
    run.expected = { name = name, batch = rows, chunk = steps, widths = widths, declared = dim_in }
    run.masks, run.training = native.chunk_masks(run.plan), new_training(run.plan, flat.leaves, run.in_lua, rows)
    inlined.prepare(run)
    return run
end

--- Starts a mini-batch of the size that the run was compiled for.
---@param run table
---@param batch Batch
---@param new_seq integer[]
function runs.begin_chunk(run, batch, new_seq)
    native.begin_chunk(run.plan, batch.lengths, new_seq)
    for k = 1, #run.in_lua do
        foreign.follow(run.plan, run.in_lua[k], run.expected, run.needs_whole)
    end
end

--- Starts a mini-batch of whole sequences. Layers written in Lua never get fewer rows than they have had, as they
--- would have to be resized for that.
---@param run table
---@param batch Batch
function runs.begin_whole(run, batch)
    native.begin_whole(run.plan, batch.port_lengths, #run.in_lua > 0 and run.fewest_rows or 0, batch.sequences)
    for _, leaf in ipairs(run.in_lua) do
        foreign.follow(run.plan, leaf, run.expected, true)
        run.fewest_rows = #leaf.clock.lengths
    end
end

--- Tells a layer whether it is being trained.
---@param leaf Leaf
---@param do_train boolean|nil
local function set_training_of(leaf, do_train)
    local layer = leaf.layer
    if leaf.definition or not layer.set_attr then
        layer.do_train = do_train
    else
        layer:set_attr('do_train', do_train)
    end
end

---@param run table
---@param do_train boolean
function runs.set_training(run, do_train)
    for _, leaf in ipairs(run.flat.leaves) do set_training_of(leaf, do_train) end
end

--- Runs `body` with those leaves in or out of training, and then puts them back as they were, even after an error.
---@param leaves Leaf[]
---@param do_train boolean
---@param body fun()
function runs.with_training(leaves, do_train, body)
    local before = {}
    for k, leaf in ipairs(leaves) do before[k] = leaf.layer.do_train end
    for _, leaf in ipairs(leaves) do set_training_of(leaf, do_train) end
    local ok, problem = pcall(body)
    for k, leaf in ipairs(leaves) do set_training_of(leaf, before[k]) end
    if not ok then error(problem, 0) end
end

--- Runs the rest of a pass that has been started.
---
--- The plan has returned by the time of each call, so the layer may raise, yield or use any native method.
---@param run table
---@param batch Batch
---@param call fun(leaf: Leaf, t: integer, lengths: integer[])
function runs.advance(run, batch, call)
    for position, t in native.advance, run.plan do
        call(run.flat.leaves[position], t, batch.lengths)
    end
    if run.batch ~= batch then errors.raise('%s was restarted in the middle of a pass', run.expected.name) end
end

local function add_totals(run, batch, report)
    local at = 0
    batch.unfit, batch.owes_totals = report.unfit, false
    for _, leaf in ipairs(run.summing) do
        at = derived.add_totals(leaf.layer, leaf.definition, report.sums, at)
    end
end

--- Reads what the forward pass reports, if that was put off. It waits for the device.
---@param run table
---@param batch Batch
function runs.settle_totals(run, batch)
    if batch.owes_totals then add_totals(run, batch, native.report(run.plan)) end
end

--- Sends the figures that are owed on their way, if the device is a GPU. Unless a recipe's code takes part in the
--- update, they may then stay owed until after that.
---@param run table
---@param batch Batch
function runs.send_totals(run, batch)
    if not run.is_loss then
        run.is_loss = {}
        for _, leaf in ipairs(run.summing) do
            for _, figure in ipairs(leaf.definition.figures) do table.insert(run.is_loss, figure.is_loss == true) end
        end
    end
    batch.is_guarded = batch.owes_totals and native.send_report(run.plan, run.is_loss) and run.training:is_plain()
end

--- The rates and fresh keys of all dropouts.
---@param run table
---@return number[]
function runs.draw_settings(run)
    local settings = {}
    for _, leaf in ipairs(run.dropping) do
        derived.draw_settings(leaf.layer, leaf.definition, settings)
    end
    return settings
end

--- The forward pass. The tables are by port, and the last two are only checked.
---@param run table
---@param batch Batch with its `settings`
---@param adds_totals boolean
---@param input table|nil
---@param output table|nil
---@param err_input? table
---@param err_output? table
function runs.forward(run, batch, adds_totals, input, output, err_input, err_output)
    collector.note_pass()
    normalising.choose(run, batch, batch.is_shared)
    native.start_forward(run.plan, batch.settings, input, output, err_input, err_output)
    runs.advance(run, batch, foreign.propagate)
    local report = native.finish_forward(run.plan, output, adds_totals)
    watching.after_pass(run, false)
    if adds_totals then add_totals(run, batch, report) end
    batch.propagated = true
    inlined.renew(run.origins.forward)
end

--- The backward pass, which adds to the gradients. The tables are by port.
---@param run table
---@param batch Batch
---@param err_input table|nil
---@param err_output table|nil
function runs.backward(run, batch, err_input, err_output)
    if run.flat.forward_only then errors.raise('%s is forward_only, so it has no backward pass', run.expected.name) end
    inlined.expect_unchanged(run.origins.forward)
    native.start_backward(run.plan, err_input, err_output, not (batch.port_lengths or run.minimises))
    runs.advance(run, batch, foreign.back_propagate)
    if not batch.is_guarded then runs.settle_totals(run, batch) end
    native.finish_backward(run.plan, err_output)
    watching.after_pass(run, true)
    run.training:collect()
    batch.unapplied, batch.has_gradients = true, true
    inlined.renew(run.origins.backward)
end

return runs
