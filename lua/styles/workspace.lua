-- The working matrices of the layers of 2015, such as `softmax` and `ltp_grad` (docs/porting.md).
--
-- The built-in passes need none of them, so a matrix comes into being when a recipe first reads or assigns it. Until
-- then a pass only leaves an `_origin` in the layer, from which that first read is worked out. From then on the matrix
-- is a plain field, which each pass fills.
--
-- `init` zeroes the matrices. A first read is an error if its value is gone, as a gradient is after the next
-- `propagate`.
local errors, matrices, pending = require('basics.errors'), require('matrix.classes'), require('params.pending')
local base, optim = require('layers.base'), require('native.optim')
local is_ours, summed = require('styles.arity').is_ours, require('styles.overrides').summed

local workspace = {}

---@class Workspace
---@field names string[] the fields
---@field pass 'propagate'|'back_propagate'|'update' the method that fills them
---@field shape fun(layer: nerv.Layer, name: string, rows: integer): integer, integer
---@field of_call fun(layer: nerv.Layer, call: table): table<string, nerv.Matrix> the values after a direct call
---@field of_network? fun(layer: nerv.Layer, ...: nerv.Matrix): table<string, nerv.Matrix> from what a plan keeps
---@field of_plan? fun(layer: nerv.Layer, source: userdata, slots: integer[]): table<string, nerv.Matrix> a gradient
---@field of_pending? fun(layer: nerv.Layer): table<string, nerv.Matrix> the same from the pending sum
---@field read_back? string the field from which a loss's backward pass starts
---@field error? fun(layer: nerv.Layer, into: nerv.Matrix, input: nerv.Matrix[]) that backward pass

local function by_frame(layer, name, rows) return rows, name == 'mse_sum' and 1 or layer.dim_in[1] end

local function distribution(layer, labels, classes) return layer.compressed and labels:decompress(classes) or labels end

local function softmax_values(layer, scores, labels)
    local softmax, ce = scores:create(), scores:create()
    softmax:softmax(scores)
    ce:log_elem(softmax)
    ce:mul_elem(ce, distribution(layer, labels, scores:ncol()))
    return { softmax = softmax, ce = ce }
end

--- What an MSELayer multiplies a row's sum of squares by.
---@return number
function workspace.scale(layer)
    local scale = not rawget(layer, '_scale_is_its_own') and rawget(layer, 'scale')
    return type(scale) == 'number' and scale or 1 / layer.dim_in[1]
end

local function square_values(layer, diff)
    local mse = diff:create()
    mse:mul_elem(diff, diff)
    local sums = mse:rowsum()
    sums:add(sums, sums, workspace.scale(layer), 0)
    return { diff = diff, mse = mse, mse_sum = sums }
end

local function gradient_of(weight)
    local name = weight .. '_grad'
    return {
        names = { name },
        pass = 'update',
        shape = function(layer) return layer[weight].trans:nrow(), layer[weight].trans:ncol() end,
        of_call = function(layer, call)
            local source = require('native.layers').back_propagate(call.definition.native, call, true)
            local gradient = summed(layer[weight], source, { 1 })
            optim.release(source)
            return { [name] = gradient }
        end,
        of_plan = function(layer, plan, slots) return { [name] = summed(layer[weight], plan, slots) } end,
        of_pending = function(layer) return { [name] = pending.sum(layer[weight]) } end,
    }
end

--- By the name of the built-in class.
---@type table<string, Workspace>
workspace.OF_CLASS = {
    AffineLayer = gradient_of('ltp'),
    AffineRecurrentLayer = gradient_of('ltp_hh'),
    CombinerLayer = {
        names = { 'sum' },
        pass = 'back_propagate',
        shape = by_frame,
        of_call = function(_, call)
            local sum = call.input[1]:create()
            for _, err in pairs(call.bp_err or {}) do sum:add(sum, err, 1, 1) end
            return { sum = sum }
        end,
    },
    SoftmaxCELayer = {
        names = { 'softmax', 'ce' },
        pass = 'propagate',
        shape = by_frame,
        of_call = function(layer, call) return softmax_values(layer, call.input[1], call.input[2]) end,
        of_network = softmax_values,
        read_back = 'softmax',
        error = function(layer, into, input)
            local labels = distribution(layer, input[2], into:ncol())
            into:copy_from(layer.softmax)
            into:scale_rows_by_col(labels:rowsum())
            into:add(into, labels, 1, -1)
        end,
    },
    MSELayer = {
        names = { 'diff', 'mse', 'mse_sum' },
        pass = 'propagate',
        shape = by_frame,
        of_call = function(layer, call) return square_values(layer, call.input[1] - call.input[2]) end,
        of_network = square_values,
        read_back = 'diff',
        error = function(layer, into) into:add(layer.diff, layer.diff, 2 * workspace.scale(layer), 0) end,
    },
}

--- Whether the recipe has touched one of the fields. A subclass may use such a name for something other than a matrix.
---@param space Workspace
---@return boolean
function workspace.is_touched(layer, space)
    local names = space.names
    for k = 1, #names do
        if type(rawget(layer, names[k])) == 'userdata' then return true end
    end
    return false
end

--- Writes values into the fields. A matrix stays the same object for as long as the number of rows does.
---@param values table<string, nerv.Matrix>
function workspace.fill(layer, values)
    for name, value in pairs(values) do
        local m = rawget(layer, name)
        local fits = getmetatable(m) == getmetatable(value) and m:ncol() == value:ncol()
        if m == nil and (getmetatable(layer) or {})[name] == nil or fits and m:nrow() ~= value:nrow() then
            m, fits = value:create(), true
            rawset(layer, name, m)
        end
        if fits then m:copy_from(value) end
    end
end

--- The values that follow from the layer's origin. That is nil before the first pass, and false once they are lost.
local function present_values(layer, space, name)
    local origin = rawget(layer, '_origin')
    local values = origin and (origin.values or space.of_call)(layer, origin)
    if values then return values end
    -- An override of the method that fills the matrix wants only somewhere to write.
    if origin ~= nil and is_ours(layer[space.pass]) then
        errors.raise(
            '%s: %s is kept only from its first use on, and its value after the last %s is gone; read it once before '
                .. 'that call',
            base.name(layer), name, space.pass
        )
    end
    local rows = rawget(layer, '_batch_size') or (layer.gconf or {}).batch_size or 0
    return { [name] = matrices.compute_type(layer.gconf)(space.shape(layer, name, rows)) }
end

--- Gives a built-in class its working matrices.
---@param space Workspace
function workspace.install(Class, space)
    local is_member = { scale = space == workspace.OF_CLASS.MSELayer or nil }
    for _, name in ipairs(space.names) do is_member[name] = true end
    function Class:__index__(key)
        if not is_member[key] or getmetatable(self)[key] ~= nil or not rawget(self, 'dim_in') then return false end
        if key == 'scale' then return workspace.scale(self), true end
        workspace.fill(self, { [key] = present_values(self, space, key)[key] })
        return rawget(self, key), true
    end
end

--- Makes the matrices zeros for that many rows, as `init` and `batch_resize` do.
---@param space Workspace
---@param rows? integer
function workspace.clear(layer, space, rows)
    layer._origin, layer._origin_step, layer._gathered_by = nil, nil, nil
    layer._batch_size = tonumber(rows) or rawget(layer, '_batch_size')
    for _, name in ipairs(space.names) do
        local m = rawget(layer, name)
        if matrices.is_matrix(m) then
            workspace.fill(layer, { [name] = m:create(space.shape(layer, name, layer._batch_size or m:nrow())) })
        end
    end
end

--- `init` puts an MSELayer's scale back. So a field of that name which was set before the first is not meant as one.
function workspace.reset_scale(layer)
    if rawget(layer, '_scale_is_its_own') == nil then layer._scale_is_its_own = rawget(layer, 'scale') ~= nil end
    if not layer._scale_is_its_own then layer.scale = nil end
end

--- Ends the direct call that fills the matrices.
---@param space Workspace
---@param call table its arguments, as the native passes take them
---@param is_wanted? boolean whether to fill them even if they are untouched
function workspace.after_call(layer, space, call, is_wanted)
    layer._origin = call
    if is_wanted or workspace.is_touched(layer, space) then workspace.fill(layer, space.of_call(layer, call)) end
end

--- Notes a backward pass that has added to the pending sums. If it stays the only one, the gradient follows from it.
function workspace.after_gathering(layer, call, definition)
    call.definition, layer._gathered_by = definition, rawget(layer, '_gathered_by') == nil and call
end

---@param space Workspace
function workspace.before_pending_update(layer, space)
    layer._origin, layer._gathered_by = rawget(layer, '_gathered_by') or false, nil
    if workspace.is_touched(layer, space) then workspace.fill(layer, space.of_pending(layer)) end
end

---@param space Workspace
---@param source userdata what the call's backward pass has left
function workspace.before_update(layer, space, call, source)
    layer._origin = call
    if workspace.is_touched(layer, space) then workspace.fill(layer, space.of_plan(layer, source, { 1 })) end
end

--- Writes a loss's error again from its working matrix, which the recipe may have changed, if that is of this step.
---@param space Workspace
function workspace.back_propagate(layer, space, step, bp_err, next_bp_err, input)
    local kept = rawget(layer, space.read_back)
    if not (kept and matrices.is_matrix(kept)) or (rawget(layer, '_origin_step') or step) ~= step then return end
    local into, weights = (next_bp_err or {})[1], (bp_err or {})[1]
    if not (into and into:nrow() == kept:nrow() and into:ncol() == kept:ncol()) then return end
    space.error(layer, into, input)
    if weights then into:scale_rows_by_col(weights) end
end

--- What a loss has after one step, as the steps of a chunk all run forward before the first runs backward.
---@param space Workspace
---@return table saved for `restore_step`
function workspace.save_step(layer, space)
    local saved = { origin = rawget(layer, '_origin'), values = {} }
    for _, name in ipairs(space.names) do
        local m = rawget(layer, name)
        if matrices.is_matrix(m) then
            saved.values[name] = m:create()
            saved.values[name]:copy_from(m)
        end
    end
    return saved
end

---@param space Workspace
function workspace.restore_step(layer, space, saved, step)
    layer._origin, layer._origin_step = saved.origin, step
    if saved.origin then workspace.after_call(layer, space, saved.origin) end
    workspace.fill(layer, saved.values)
end

return workspace
