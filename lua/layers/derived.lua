-- The methods of layers whose passes are derived from a graph: the built-in ones, and those of `nerv.define`.
--
-- A layer's fields are the only truth. Its definition is made from them at first use, and again after each `init`.
local nerv, errors, base = require('nerv'), require('basics.errors'), require('layers.base')
local gradients, native = require('params.gradients'), require('native.layers')
local release = require('native.optim').release
local confs, rates, unread = require('mistakes.confs'), require('params.rates'), require('mistakes.unread')
local class, matrices, tables = require('basics.class'), require('matrix.classes'), require('basics.tables')
local overrides, workspace = require('styles.matrix_overrides'), require('styles.workspace')
local collector, starts = require('basics.collector'), require('layers.starts')
local gru_forms, watching = require('layers.gru_forms'), require('layers.watching')

local derived = {}

---@class Kind
---@field built_in? string the name of a built-in class, without `nerv.`
---@field define fun(layer: nerv.Layer): Definition
---@field equations? function those of `nerv.define`
---@field configure? fun(layer: nerv.Layer, conf: table) copies a conf's structure into fields
---@field has_changed? fun(layer: nerv.Layer, definition: Definition): boolean for fields that are read at each call
---@field workspace? Workspace
---@field methods? table<string, function> the class's own, whatever a recipe assigns to it later

---@class Definition
---@field native userdata
---@field kind Kind
---@field params DeclaredParam[] by slot
---@field dropouts {rate: number?, on_weight: boolean, is_held: boolean}[] with their own rates
---@field figures DeclaredFigure[]
---@field totals string[] the fields of the layer that keep those
---@field dim_out integer[]
---@field watched {names: string[], widths: integer[]} the values of `g:watch`
---@field minimises boolean whether it declares a loss with `g:minimize`
---@field needs_whole boolean whether it has an operation across time, or several clocks
---@field recurrent boolean
---@field parts? Part[] of a defined layer

---@class DeclaredParam
---@field scope? string
---@field names string[]
---@field fields string[]
---@field is_first boolean
---@field role string
---@field nrow integer
---@field ncol integer
---@field gen? function the equations' own generator
---@field starts_at? number
---@field starts_suited? boolean
---@field suited_bound number
---@field nested? nerv.Param what a layer inside this one has found or made
---@field is_dropped boolean whether it is an earlier slot's weight again, seen through a dropout

---@class DeclaredFigure
---@field name string
---@field is_loss boolean
---@field sum_field string
---@field count_field string
---@field adds_count boolean false if an earlier figure keeps the same count

--- For each of our `propagate`, `back_propagate` and `update` functions, the kind that it belongs to.
local kind_of = {}

--- The kind that a method was made for, or nil for a recipe's own.
---@return Kind|nil
function derived.kind_of(method) return kind_of[method] end

--- Gives each of a definition's parameters the names of its fields in the layer.
---@param definition Definition
---@return Definition
function derived.name_fields(definition)
    for slot, param in ipairs(definition.params) do
        param.fields, param.is_first = {}, slot == 1
        for k, name in ipairs(param.names) do
            param.fields[k] = param.scope and param.scope .. '_' .. name or name
        end
    end
    return definition
end

--- The figures of a built-in layer share one count, as they did in NERV.
local function name_totals(definition, kind)
    definition.totals = {}
    for k, figure in ipairs(definition.figures) do
        figure.sum_field, figure.adds_count = 'total_' .. figure.name, k == 1 or not kind.built_in
        figure.count_field = kind.built_in and 'total_frames' or figure.sum_field .. '_count'
        table.extend(definition.totals, { figure.sum_field, figure.adds_count and figure.count_field or nil })
    end
end

--- A subclass may call the methods of several classes, so it has a definition for each.
---@return Definition
function derived.definition(layer, kind, afresh)
    if type(layer) ~= 'table' then
        errors.raise('self must be a layer, not %s; call it with a colon', errors.show(layer))
    end
    local definitions = layer._definitions or {}
    local definition = definitions[kind]
    if afresh or not definition or kind.has_changed and kind.has_changed(layer, definition) then
        definition = derived.name_fields(kind.define(layer))
        name_totals(definition, kind)
        layer._definitions, definitions[kind], definition.kind = definitions, definition, kind
    end
    return definition
end

--- Raises if the recipe has overridden a matrix method that NERV's version of the layer calls.
---@param definition Definition
function derived.expect_plain_matrices(layer, definition)
    local names = overrides.OF_LAYER[definition.kind.built_in or false]
    if names then overrides.refuse(matrices.compute_type(layer.gconf), names, base.name(layer), 'passes') end
    definition.additions = class.additions
end

--- Whether a Network must call the layer, as the recipe has touched a working matrix that no plan keeps.
---@param kind Kind
---@return boolean
function derived.needs_calls(layer, kind)
    local space = kind.workspace
    return space ~= nil and space.pass == 'back_propagate' and workspace.is_touched(layer, space)
end

--- The parameter that a layer has for one of its definition's. A recipe may assign to the field or to its alias.
---@return nerv.Param
function derived.bound(layer, declared)
    local field = declared.fields[1]
    local param, alias = layer[field], declared.fields[2] and layer[declared.fields[2]]
    if alias and (param == nil or layer._found and rawequal(param, layer._found[field])) then param = alias end
    if type(param) ~= 'table' then
        errors.raise('%s has no parameter in its field %s, but %s', base.name(layer), field, errors.show(param))
    end
    return param
end

local function all_bound(layer, definition)
    local bound = {}
    for slot, declared in ipairs(definition.params) do
        bound[slot] = derived.bound(layer, declared)
    end
    return bound
end

local function uses(layer, definition)
    return gradients.uses(
        all_bound(layer, definition),
        function(slot) return definition.params[slot].role, layer.gconf end
    )
end

local function owner(layer, declared) return tostring(layer.id) .. (declared.scope and '.' .. declared.scope or '') end

local function bind(layer, declared, param)
    layer._found = layer._found or {}
    layer._found[declared.fields[1]] = base.expect_shape(owner(layer, declared), param, declared.nrow, declared.ncol)
    for _, field in ipairs(declared.fields) do
        layer[field] = param
    end
    base.take(layer, layer.lconf or {}, declared.fields, param)
end

local function check_keys(layer, kind, definition)
    local known = {}
    for _, declared in ipairs(definition.params) do
        for _, field in ipairs(declared.fields) do known[field], known['no_update_' .. field] = true, true end
    end
    if #definition.params > 0 then
        confs.check(base.name(layer), layer.lconf, known)
        confs.check(base.name(layer), layer.lconf.params, known)
    end
    if kind.built_in then unread.check(base.name(layer), layer, known) end
end

local function find_params(layer, definition)
    for _, declared in ipairs(definition.params) do
        if not declared.is_dropped then
            local id = owner(layer, declared)
            local param = base.look_up(id, declared.fields, declared.names, layer.lconf) or declared.nested
            if not param then gru_forms.expect_no_other(id, declared, layer.lconf.pr) end
            bind(layer, declared, param or starts.new_param(layer, id, declared))
        end
        declared.nested = nil
    end
end

local function zero_totals(layer, definition)
    for _, name in ipairs(definition.totals) do
        layer[name] = 0
    end
    if definition.kind.built_in == 'SoftmaxCELayer' then layer.total_correct = 0 end
end

--- Adds the sum and the count of each of a definition's figures, which start after `sums[at]`. Returns where they end.
function derived.add_totals(layer, definition, sums, at)
    for _, figure in ipairs(definition.figures) do
        layer[figure.sum_field] = (layer[figure.sum_field] or 0) + sums[at + 1]
        if figure.adds_count then layer[figure.count_field] = (layer[figure.count_field] or 0) + sums[at + 2] end
        at = at + 2
    end
    return at
end

---@param given any
---@return number
function derived.expect_rate(layer, given)
    local rate = tonumber(given)
    if not (rate and rate >= 0 and rate <= 1) then
        return errors.raise('%s: the dropout rate must be from 0 to 1, not %s', base.name(layer), errors.show(given))
    end
    return rate
end

--- Appends the rate and a fresh key of each of the layer's dropouts.
---@param previous? number[] the settings of the step before, whose keys stay where a mask is held
function derived.draw_settings(layer, definition, settings, previous)
    for k, dropout in ipairs(definition.dropouts) do
        local given = dropout.rate
            or layer.dropout_rate
            or layer.lconf and layer.lconf.dropout_rate
            or layer.gconf and layer.gconf.dropout_rate
            or 0
        local rate = derived.expect_rate(layer, given)
        local draw = dropout.on_weight and native.next_shared_key or native.next_key
        if layer.do_train == false or layer.gconf and layer.gconf.predicting then rate = 0 end
        settings[#settings + 1] = rate
        settings[#settings + 1] = rate > 0 and (dropout.is_held and previous and previous[2 * k] or draw()) or 0
    end
    return settings
end

--- A Network that calls a subclass leaves the step and the rows' lengths in `_step` and `_lengths`.
local function step_of(layer, t)
    return rawget(layer, '_step')
        or t == nil and 1
        or errors.expect_whole(t, 0, 2 ^ 31 - 1, base.name(layer) .. ': the step')
end

local function direct_call(layer, definition, t, call)
    if definition.additions ~= class.additions then derived.expect_plain_matrices(layer, definition) end
    local step, settings, lengths = step_of(layer, t), rawget(layer, '_settings'), rawget(layer, '_lengths')
    call.params, call.settings = all_bound(layer, definition), settings and settings[step] or {}
    if #call.settings ~= 2 * #definition.dropouts then call.settings = derived.draw_settings(layer, definition, {}) end
    if lengths and #definition.totals > 0 then
        call.real = {}
        for row, length in ipairs(lengths) do
            call.real[row] = step <= length
        end
    end
    return call, step
end

--- Runs `body` on the gradients that follow from a call's arguments.
local function with_gradients(layer, definition, t, call, body)
    local source = native.back_propagate(definition.native, (direct_call(layer, definition, t, call)), body ~= nil)
    if body then body(source, uses(layer, definition)) end
    release(source)
end

--- Adds to the pending sums what `back_propagate` would have.
function derived.gather(layer, kind, bp_err, input, output, t)
    local call = { bp_err = bp_err, input = input, output = output }
    with_gradients(layer, derived.definition(layer, kind), t, call, gradients.gather)
end

--- Hands a pass to the graph that does the work of a layer with an activation of the recipe's (layers/activation.lua).
local function pass_on(layer, method, ...)
    layer._has_gathered, layer._origin = true, false
    layer._unfolded[method](layer._unfolded, ...)
end

local function install_passes(Class, kind)
    local space = kind.workspace
    local filled_by = space and space.pass

    ---@param input nerv.Matrix[]
    ---@param output nerv.Matrix[]
    ---@param t? integer the step, from 1
    function Class:propagate(input, output, t)
        collector.note_pass()
        local definition = derived.definition(self, kind)
        if rawget(self, '_unfolded') then return pass_on(self, 'propagate', input, output, step_of(self, t)) end
        if #definition.dropouts > 0 then
            self._settings = self._settings or {}
            local step = step_of(self, t)
            self._settings[step] = derived.draw_settings(self, definition, {}, self._settings[step - 1])
        end
        local call, step = direct_call(self, definition, t, { input = input, output = output })
        call.watched = watching.new_matrices(definition, input)
        derived.add_totals(self, definition, native.propagate(definition.native, call), 0)
        if call.watched then watching.after_call(self, definition, 'values', call.watched) end
        if filled_by == 'propagate' then
            self._origin_step = step
            -- An override may have given other scores here than the built-in backward pass will get.
            local is_wanted = not kind_of[self.propagate] and kind_of[self.back_propagate] ~= nil
            workspace.after_call(self, space, call, is_wanted)
        elseif filled_by == 'update' and rawget(self, '_origin') then
            self._origin = false
        end
    end

    ---@param bp_err nerv.Matrix[] the errors of the outputs
    ---@param next_bp_err nerv.Matrix[] receives the errors of the inputs
    ---@param input nerv.Matrix[]
    ---@param output nerv.Matrix[]
    ---@param t? integer
    function Class:back_propagate(bp_err, next_bp_err, input, output, t)
        local definition = derived.definition(self, kind)
        if rawget(self, '_unfolded') then
            return pass_on(self, 'back_propagate', bp_err, next_bp_err, input, output, step_of(self, t))
        end
        local call = { bp_err = bp_err, next_bp_err = next_bp_err, input = input, output = output }
        local gathers = #definition.params > 0 and not rawget(self, '_updates_at_once')
        call.watched = watching.new_matrices(definition, input)
        with_gradients(self, definition, t, call, gathers and gradients.gather or nil)
        if call.watched then watching.after_call(self, definition, 'errors', call.watched) end
        self._has_gathered = true
        if filled_by == 'propagate' then
            workspace.back_propagate(self, space, step_of(self, t), bp_err, next_bp_err, input)
        elseif filled_by == 'back_propagate' then
            workspace.after_call(self, space, call)
        elseif gathers and filled_by == 'update' then
            workspace.after_gathering(self, call, definition)
        end
    end

    --- Without arguments, applies what `back_propagate` has added up. With them, takes the gradient from them.
    ---@param bp_err? nerv.Matrix[]
    ---@param input? nerv.Matrix[]
    ---@param output? nerv.Matrix[]
    ---@param t? integer
    function Class:update(bp_err, input, output, t)
        local definition = derived.definition(self, kind)
        if rawget(self, '_unfolded') then return pass_on(self, 'update', bp_err, input, output, step_of(self, t)) end
        for _, param in ipairs(all_bound(self, definition)) do
            rates.lend(param, self.gconf)
        end
        if not (bp_err or input) then
            if filled_by == 'update' then workspace.before_pending_update(self, space) end
            return gradients.apply_pending(uses(self, definition))
        end
        self._updates_at_once = true
        if #definition.params == 0 then return end
        local call = { bp_err = bp_err, input = input, output = output, definition = definition }
        with_gradients(self, definition, t, call, function(source, used)
            if filled_by == 'update' then workspace.before_update(self, space, call, source) end
            gradients.apply_now(source, used, not self.direct_update)
        end)
    end

    kind_of[Class.propagate], kind_of[Class.back_propagate], kind_of[Class.update] = kind, kind, kind
end

--- Makes a layer class.
---@param name string
---@param kind Kind
function derived.class(name, kind)
    local Class, Layer = nerv.class(name, 'nerv.Layer')
    Class._kind = kind
    install_passes(Class, kind)
    local check_dim_len, space = Layer.check_dim_len, kind.workspace
    if space then
        workspace.install(Class, space)

        ---@param batch_size integer
        function Class:batch_resize(batch_size)
            if space.pass ~= 'update' then workspace.clear(self, space, batch_size) end
        end
    end

    ---@param id string
    ---@param gconf table
    ---@param conf table
    function Class:__init(id, gconf, conf)
        Layer.__init(self, id, gconf, conf)
        if kind.configure then kind.configure(self, conf) end
        local definition = derived.definition(self, kind, true)
        -- The definition has checked the ports, but an override may have more to say.
        if self.check_dim_len ~= check_dim_len then self:check_dim_len(#self.dim_in, #self.dim_out) end
        check_keys(self, kind, definition)
        find_params(self, definition)
        zero_totals(self, definition)
    end

    --- Reads the structure again, and zeroes the totals and the parameters' training state.
    ---@param batch_size? integer
    ---@param chunk_size? integer
    function Class:init(batch_size, chunk_size)
        if space == workspace.OF_CLASS.MSELayer and type(self) == 'table' then workspace.reset_scale(self) end
        local definition = derived.definition(self, kind, kind.configure ~= nil)
        self._updates_at_once, self._step, self._lengths = nil, nil, nil
        zero_totals(self, definition)
        for _, declared in ipairs(definition.params) do
            local param = derived.bound(self, declared)
            base.expect_shape(owner(self, declared), param, declared.nrow, declared.ncol)
            if declared.role ~= 'fixed' and param.train_init then param:train_init() end
        end
        if space then workspace.clear(self, space, batch_size) end
        if rawget(self, '_unfolded') then self._unfolded:init(batch_size, chunk_size) end
    end

    ---@return nerv.ParamRepo
    function Class:get_params()
        local params, own = all_bound(self, derived.definition(self, kind)), rawget(self, '_activation')
        return nerv.ParamRepo(own and table.extend(params, require('layers.members')(own)) or params, self.loc_type)
    end

    --- Looks the parameters up again in `lconf.pr`. Those that it lacks stay.
    function Class:bind_params()
        local conf = self.lconf or {}
        for _, declared in ipairs(derived.definition(self, kind).params) do
            local param = derived.bound(self, declared)
            local named = base.look_up(
                owner(self, declared),
                declared.fields,
                declared.names,
                { pr = conf.pr, params = conf.params }
            )
            local same_id = conf.pr and conf.pr:has_param(param.id) and conf.pr:get_param(param.id)
            if not (named or same_id) then gru_forms.expect_no_other(owner(self, declared), declared, conf.pr) end
            bind(self, declared, conf.params and named or same_id or named or param)
        end
        local own = rawget(self, '_activation')
        if own and own.lconf and own.bind_params then
            own.lconf.pr = conf.pr
            own:bind_params()
        end
    end

    kind.methods = tables.copy(Class)
    return Class
end

return derived
