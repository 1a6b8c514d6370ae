-- nerv.apply: runs any layer on a list of whole sequences (docs/sequences.md).
local nerv, errors, invocation = require('nerv'), require('basics.errors'), require('invocation')
local base, changes, runs = require('layers.base'), require('network.changes'), require('network.runs')
local foreign, matrices, native = require('network.foreign'), require('matrix.classes'), require('native.network')

local OPTIONS = { do_train = true }

local function is_current(run, layer)
    for _, leaf in ipairs(run.flat.leaves) do
        local definition = leaf.definition
        if definition and leaf.layer._definitions[definition.kind] ~= definition then return false end
    end
    return run.type_name == matrices.compute_type(layer.gconf or {}).__typename
        and not changes.are_found(run.record, run.flat)
end

--- A layer keeps its run, so that only the first call compiles.
local function run_of(layer)
    local run = rawget(layer, '_applied')
    if not (run and is_current(run, layer)) then
        local name = 'nerv.apply of ' .. base.name(layer)
        run = runs.compile({ network = layer, gconf = layer.gconf or {} }, name, 1, 1, invocation.optimize)
        run.expected.is_unknown = true
        rawset(layer, '_applied', run)
    end
    return run
end

--- Copies a table of sequences by port into one matrix for each port.
---@return nerv.Matrix[] ports
---@return integer[][] lengths
local function interleaved(run, lists, key, widths, are_optional)
    local name, ports, lengths = ('%s: %s'):format(run.expected.name, key), {}, {}
    if table.maxn(errors.expect(lists, 'table', name)) > #widths then
        errors.raise('%s has %d ports, but the layer has %d', name, table.maxn(lists), #widths)
    end
    for port, width in ipairs(widths) do
        if lists[port] or not are_optional then
            local what = ('%s[%d]'):format(name, port)
            if type(lists[port]) ~= 'table' then
                errors.raise('%s must be a list of sequences, not %s', what, errors.show(lists[port]))
            end
            ports[port], lengths[port] = native.interleave(lists[port], run.type_name, width, what)
        end
    end
    return ports, lengths
end

local function expect_lengths(run, given, wanted)
    for port, lengths in pairs(given) do
        local what = ('%s: output_errors[%d]'):format(run.expected.name, port)
        if #lengths ~= #wanted[port] then
            errors.raise('%s has %d sequences, but the output has %d', what, #lengths, #wanted[port])
        end
        for k, length in ipairs(lengths) do
            if length ~= wanted[port][k] then
                errors.raise('%s[%d] has %d rows, but the output has %d', what, k, length, wanted[port][k])
            end
        end
    end
end

--- The first forward pass of a batch draws its dropout and adds to the totals. A later one only repeats it.
local function forward(run, batch, input)
    local is_first = not batch.settings
    run.batch, run.fewest_rows = nil, 1
    runs.begin_whole(run, batch)
    run.batch = batch
    local output = native.new_outputs(run.plan)
    run.training:bind()
    runs.with_training(run.flat.leaves, batch.do_train, function()
        batch.settings = batch.settings or runs.draw_settings(run)
        runs.forward(run, batch, is_first, input, output)
    end)
    return output
end

local function separated(ports, lengths)
    local lists = {}
    for port, whole in pairs(ports) do lists[port] = native.separate(whole, lengths[port]) end
    return lists
end

--- Runs a layer or a graph, which needs no `init`, on any number of sequences of any lengths.
---@param layer nerv.Layer
---@param inputs nerv.Matrix[][] by port and sequence, with a row for each frame
---@param options? {do_train: boolean?}
---@return nerv.Matrix[][] outputs
---@return fun(output_errors?: nerv.Matrix[][]): nerv.Matrix[][] back adds to the gradients
---@return integer[] unfit the sequences whose ids could not fit their frames in a `g:ctc`
function nerv.apply(layer, inputs, options)
    base.expect_layer(layer, 'nerv.apply: the first argument')
    errors.expect_options(options, OPTIONS, 'nerv.apply')
    local run = run_of(layer)
    if #run.flat.inputs == 0 then errors.raise('%s: it has no input to take the lengths from', run.expected.name) end
    local input, lengths = interleaved(run, inputs, 'inputs', run.flat.inputs)
    local batch = { do_train = options and options.do_train and true or false, port_lengths = lengths }
    local output, output_lengths = forward(run, batch, input), native.output_lengths(run.plan)

    local function back(output_errors)
        local widths = run.expected.widths.output
        local err_input, given = interleaved(run, output_errors or {}, 'output_errors', widths, true)
        expect_lengths(run, given, output_lengths)
        -- The plan keeps the values of one call only, and a layer written in Lua may have been used elsewhere since.
        if run.batch ~= batch or foreign.have_been_called(run.in_lua) then forward(run, batch, input) end
        run.training:bind()
        local err_output = {}
        for port, takes_error in ipairs(native.has_errors(run.plan)) do
            err_output[port] = takes_error and input[port]:create() or nil
        end
        runs.with_training(run.flat.leaves, batch.do_train, function()
            runs.backward(run, batch, err_input, err_output)
        end)
        return separated(err_output, lengths)
    end
    return separated(output, output_lengths), back, batch.unfit
end
