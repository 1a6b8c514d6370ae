-- nerv.Network: runs a layer over chunks of sequences, or over whole ones (docs/networks.md).
local nerv, errors, invocation = require('nerv'), require('basics.errors'), require('invocation')
local base, graphs = require('layers.base'), require('graphs.classes')
local changes, facts, foreign = require('network.changes'), require('network.facts'), require('network.foreign')
local resizing, runs, reader = require('network.resizing'), require('network.runs'), require('styles.index_order')
local confs, native = require('mistakes.confs'), require('native.network')
local normalising = require('network.normalising')

local MAX_FRAMES, NONE = 2 ^ 24, {}
local INFO_KEYS = confs.keys([[input output err_input err_output seq_length new_seq do_train layout
    lengths sequences output_lengths defers_totals]])

--- The tables of outputs that `propagate` has made. They fit one mini-batch only, even if the info is used again.
local own_outputs = setmetatable({}, { __mode = 'k' })

---@class nerv.Network
---@field id string
---@field gconf table
---@field network nerv.Layer
---@field clip number|nil
---@field nn_act_default number
---@field forward_only boolean|nil
---@field no_softmax boolean|nil
---@field dim_in integer[]
---@field dim_out integer[]
---@field _adjust fun(params: nerv.MatrixParam[])|nil a trainer's hook, between the sum of the gradients and their use
local Network = nerv.class('nerv.Network')

local function name(self) return 'network ' .. tostring(self.id) end

---@param id string
---@param gconf table
---@param conf table see docs/networks.md
function Network:__init(id, gconf, conf)
    self.id = id
    self.gconf = errors.expect(gconf, 'table', name(self) .. ': gconf')
    errors.expect(conf, 'table', name(self) .. ': its conf')
    self.network = base.expect_layer(conf.network, name(self) .. ': `network` in its conf')
    self.clip, self.nn_act_default = conf.clip, conf.nn_act_default or 0
    self.forward_only, self.no_softmax = conf.forward_only, conf.no_softmax
    self.dim_in, self.dim_out = base.dims(self.network)
end

--- What `init` has made. `batch` in it is the current mini-batch.
local function compiled(self, method)
    if type(self) ~= 'table' then errors.raise('call %s of a Network with a colon', method) end
    return self._compiled or errors.raise('%s: call init before %s', name(self), method)
end

local function start_epoch(self)
    local run, done = self._compiled, {}
    local function init(layer)
        if not done[layer] and layer.init then layer:init(self.batch_size, self.chunk_size) end
        done[layer] = true
        resizing.forget(layer)
    end
    for _, graph in ipairs(run.flat.graphs) do
        if graphs.overrides_init(graph) then init(graph) end
    end
    for _, leaf in ipairs(table.connect(run.flat.unfolded, run.flat.leaves)) do
        init(leaf.layer)
    end
    native.forget_state(run.plan)
    run.batch, run.fewest_rows = nil, self.batch_size
end

local function compile(self, batch, chunk, optimize)
    local run = runs.compile(self, name(self), batch, chunk, optimize)
    self.dim_in, self.dim_out = base.dims(self.network)
    return run
end

--- Compiles the network again, for the mini-batch that has begun and from the state that it has.
local function compile_again(self, run, optimize)
    local other = compile(self, self.batch_size, self.chunk_size, optimize)
    other.batch, other.fewest_rows = run.batch, run.fewest_rows
    if run.batch.port_lengths then
        runs.begin_whole(other, run.batch)
        return other
    end
    runs.begin_chunk(other, run.batch, {})
    local state = native.carried_state(run.plan)
    for k, m in ipairs(native.carried_state(other.plan)) do
        m:copy_from(state[k])
    end
    return other
end

--- Follows a change to the layers. The recipe may hold `gconf.mask`, so those matrices stay, as copies of the plan's.
local function renew_plan(self, run)
    local renewed = compile_again(self, run, invocation.optimize)
    renewed.masks, renewed.plan_masks, self._compiled = run.masks, renewed.masks, renewed
    return renewed
end

--- Compiles the network, sets `gconf.mask`, and starts an epoch.
---@param batch_size integer
---@param chunk_size? integer by default 1
function Network:init(batch_size, chunk_size)
    if type(self) ~= 'table' then errors.raise('call init of a Network with a colon') end
    local batch =
        errors.expect_whole(batch_size or self.gconf.batch_size, 1, MAX_FRAMES, name(self) .. ': the batch size')
    local chunk = errors.expect_whole(chunk_size or 1, 1, MAX_FRAMES, name(self) .. ': the chunk size')
    self._compiled = compile(self, batch, chunk, invocation.optimize)
    self.batch_size, self.chunk_size, self.gconf.mask = batch, chunk, self._compiled.masks
    start_epoch(self)
end

--- Zeroes the layers' totals and momentum, and forgets the carried state.
function Network:epoch_init()
    compiled(self, 'epoch_init')
    self._port_style = true
    start_epoch(self)
end

--- As `epoch_init`, but the layers are sized for the next mini-batch of whole sequences. Nothing is compiled again.
---@param rows integer
---@param steps integer
function Network:_init_layers(rows, steps)
    local expected = compiled(self, 'epoch_init').expected
    self.batch_size, self.chunk_size, expected.batch, expected.chunk = rows, steps, rows, steps
    start_epoch(self)
end

local function begin_chunk(self, run, batch)
    local info = batch.info
    batch.layout, batch.settled = reader.layout(info, run.expected, self._port_style, run.needs_whole)
    local new_seq
    batch.lengths, batch.longest, new_seq = reader.lengths(info, run.expected)
    runs.begin_chunk(run, batch, new_seq)
    for t, mask in ipairs(run.plan_masks or NONE) do run.masks[t]:copy_from(mask) end
    return run.masks
end

--- A matrix for each step of the mask costs time, so only a caller that works step by step gets them.
local function begin_whole(run, batch)
    local info = batch.info
    batch.layout, batch.settled = reader.layout(info, run.expected, true, true)
    batch.port_lengths, batch.longest = reader.port_lengths(info, run.expected), 1
    local what = run.expected.name .. ': info.sequences'
    batch.sequences = info.sequences and errors.expect_whole(info.sequences, 0, MAX_FRAMES, what)
    runs.begin_whole(run, batch)
    local is_by_step = info.seq_length or type(info.input) == 'table' and type(info.input[1]) == 'table'
    return (is_by_step or #run.in_lua > 0) and native.masks(run.plan) or nil
end

--- Takes the next chunk, or with `info.lengths` the next whole sequences.
---@param info table see docs/networks.md
function Network:mini_batch_init(info)
    local run = compiled(self, 'mini_batch_init')
    errors.expect(info, 'table', name(self) .. ': info')
    -- Only at an epoch's first mini-batch, by when a recipe has also made its late changes to gconf.
    if not run.batch then
        confs.check('info', info, INFO_KEYS)
        confs.check_gconf(self.gconf)
    end
    run.batch = nil
    local batch = { info = info, do_train = info.do_train ~= false and not self.forward_only }
    batch.is_shared = self._sharing ~= nil
    -- Several networks may share one gconf.
    if info.lengths == nil then
        self.gconf.mask = begin_chunk(self, run, batch)
    else
        self.gconf.mask = begin_whole(run, batch)
    end
    self.info, run.batch = info, batch
    runs.set_training(run, batch.do_train)
end

local function current(self, method)
    local run = compiled(self, method)
    return run, run.batch or errors.raise('%s: call mini_batch_init before %s', name(self), method)
end

--- One of the four tables by port, from the call's arguments if it has them and otherwise from the info.
local function table_of(run, key, argument)
    local batch = run.batch
    if argument ~= nil then
        return reader.by_port(argument, key, run.expected, batch.settled and batch.layout or 'step', batch.settled)
    end
    return reader.by_port(batch.info[key], key, run.expected, batch.layout, batch.settled)
end

--- The earlier form passes `[t][port]` tables here, and not in the info.
---@param input? nerv.Matrix[][]
---@param output? nerv.Matrix[][]
function Network:propagate(input, output)
    local run, batch = current(self, 'propagate')
    if changes.are_found(run.record, run.flat) then run = renew_plan(self, run) end
    run.training:bind()
    batch.propagated, batch.is_guarded = false, nil
    local info = batch.info
    if batch.port_lengths then
        if output == nil and (info.output == nil or own_outputs[info.output]) then
            info.output = native.new_outputs(run.plan)
            own_outputs[info.output] = true
        end
        info.output_lengths = native.output_lengths(run.plan)
    end
    batch.settings, batch.owes_totals = runs.draw_settings(run), batch.do_train and info.defers_totals
    -- For whole sequences the errors may be put in place between the passes, once the outputs' lengths are known.
    local checks_errors = batch.do_train and not batch.port_lengths
    runs.forward(
        run,
        batch,
        not batch.owes_totals,
        table_of(run, 'input', input),
        table_of(run, 'output', output),
        checks_errors and table_of(run, 'err_input') or nil,
        checks_errors and table_of(run, 'err_output') or nil
    )
end

---@param err_input? nerv.Matrix[][] in the earlier form
---@param err_output? nerv.Matrix[][]
function Network:back_propagate(err_input, err_output)
    local run, batch = current(self, 'back_propagate')
    if not batch.propagated then errors.raise('%s: call propagate before back_propagate', name(self)) end
    run.training:bind()
    runs.backward(run, batch, table_of(run, 'err_input', err_input), table_of(run, 'err_output', err_output))
end

--- Applies each parameter's summed gradient once.
---@param divisor? number divides the gradients in place of `gconf.batch_size`; the earlier form has a table here
function Network:update(divisor)
    local run = compiled(self, 'update')
    divisor = type(divisor) == 'number' and divisor or nil
    if divisor and not (divisor > 0 and divisor < math.huge) then
        errors.raise('%s: the divisor of an update must be a finite number above 0, not %s', name(self), divisor)
    end
    local batch = run.batch or {}
    local longest = batch.unapplied and batch.longest or 0
    run.training:update(self.gconf, longest, batch.lengths, self._sharing, divisor, self._adjust)
    batch.unapplied = false
end

--- Says what is batched over time, what is fused, and why the rest is not.
---@return string
function Network:explain() return native.explain(compiled(self, 'explain').plan) end

--- Says what kind of mini-batches suit the network. It needs no `init`.
---@return nerv.Traits
function Network:traits() return facts.traits(self.network, name(self)) end

--- The losses and other figures that the layers declare, summed since the epoch began.
---@return nerv.Figure[]
function Network:figures()
    local run = self._compiled or { flat = runs.flatten(self.network, name(self)) }
    run.figures = run.figures or facts.declared_figures(run.flat)
    return facts.figures(run.figures)
end

--- The sequences of the latest forward pass whose ids could not fit their frames in a `g:ctc`.
---@return integer[] rows from 1, in order
function Network:unfit()
    local run, batch = current(self, 'unfit')
    if not batch.propagated then errors.raise('%s: call propagate before unfit', name(self)) end
    runs.settle_totals(run, batch)
    return batch.unfit
end

---@return nerv.ParamRepo
function Network:get_params() return nerv.ParamRepo.merge({ self.network:get_params() }) end

---@param id string
---@return nerv.Layer
function Network:get_sublayer(id)
    if self.network.id == id and not rawget(self.network, '_wiring') then return self.network end
    return self.network:get_sublayer(id)
end

---@param key string
function Network:set_attr(key, value) self.network:set_attr(key, value) end

--- For a trainer, after a forward pass with `defers_totals`.
---@return boolean is_guarded whether the device will keep a faulty update from the weights until `_settle_totals`
function Network:_send_totals()
    local run, batch = current(self, '_send_totals')
    runs.send_totals(run, batch)
    return batch.is_guarded
end

--- Adds the deferred figures to the totals, and checks the ids.
function Network:_settle_totals() runs.settle_totals(current(self, '_settle_totals')) end

-- What the trainers need besides. lua/styles/dag_runner.lua has the same methods, except for `masks`.

--- The columns that are `gconf.mask` for each chunk.
---@return nerv.Matrix[]
function Network:masks() return compiled(self, 'masks').masks end

--- Makes this one of several ranks' copies, whose gradients are summed at each update. Without arguments, it is none.
---@param first_row? integer how many rows of the whole mini-batch come before this rank's
---@param all_rows? integer
function Network:share_rows(first_row, all_rows)
    self._sharing = first_row and require('network.sharing')(first_row, all_rows)
end

--- Ends the current mini-batch.
---@return nerv.Matrix[] views of the state that the next one continues from, to read or to write
function Network:carried_state()
    local run = compiled(self, 'carried_state')
    run.batch = nil
    native.begin_chunk(run.plan, table.vector(self.batch_size, 0), {})
    return native.carried_state(run.plan)
end

--- Runs the last forward pass again in the plain order, which keeps what each layer gave.
---@return nerv.Layer|nil culprit the first layer to give NaN or an infinity
function Network:find_fault()
    local run, batch = current(self, 'looking for NaN')
    local plain = compile_again(self, run, false)
    plain.training:bind()
    -- The other ranks may not be looking.
    normalising.choose(plain, batch, false)
    native.start_forward(plain.plan, batch.settings, table_of(run, 'input'), table_of(run, 'output'))
    runs.advance(plain, batch, foreign.propagate)

    local first_steps, earliest = native.first_faults(plain.plan), nil
    for position, leaf in ipairs(plain.flat.leaves) do
        local is_origin = first_steps[position]
        for _, source in ipairs(leaf.sources) do
            if source.leaf ~= position and first_steps[source.leaf or 0] then is_origin = false end
        end
        if is_origin then return leaf.layer end
        -- On a loop each layer has a faulty source, and time tells.
        if (first_steps[position] or math.huge) < (first_steps[earliest or 0] or math.huge) then earliest = position end
    end
    return earliest and plain.flat.leaves[earliest].layer
end
