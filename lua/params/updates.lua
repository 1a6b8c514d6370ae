-- The update rule's settings, and what the rule keeps in a parameter between updates (docs/layers.md).
local errors, native, pending = require('basics.errors'), require('native.optim'), require('params.pending')

local updates = {}

--- The fields of a parameter that belong to a training run.
updates.STATE_FIELDS =
    { correction = true, correction_acc = true, first_moment = true, second_moment = true, steps = true }

--- The matrix in one of those fields, made if need be.
function updates.state(param, field)
    if field == 'correction_acc' then return pending.sum(param) end
    if not rawget(param, field) then
        local m = field == 'correction' and native.take_correction(pending.of(param)) or pending.value(param):create()
        rawset(param, field, m)
    end
    return rawget(param, field)
end

function updates.reset(param)
    for field in pairs(updates.STATE_FIELDS) do
        local m = rawget(param, field)
        if m and pcall(native.expect_like, param.trans, m, '') then
            m:fill(0)
        else
            rawset(param, field, nil)
        end
    end
    pending.forget(param)
end

local function setting(gconf, key, default)
    local value = gconf[key]
    if value == nil then value = default end
    local x = tonumber(value)
    if not (x and x - x == 0) then errors.raise('gconf.%s must be a finite number, not %s', key, errors.show(value)) end
    return x
end

local function positive(gconf, key, default)
    local x = setting(gconf, key, default)
    if x <= 0 then errors.raise('gconf.%s must be above 0, not %s', key, x) end
    return x
end

local function share(gconf, key, default)
    local x = setting(gconf, key, default)
    if x < 0 or x >= 1 then errors.raise('gconf.%s must be at least 0 and below 1, not %s', key, x) end
    return x
end

--- While a network updates, what its caller has given to divide the gradients by, in place of `gconf.batch_size`.
---@type number|nil
updates.divisor = nil

--- While a trainer updates, the factor on the rate of each parameter that has one.
---@type table<nerv.Param, number>
updates.scales = {}

local function divisor(gconf, batch_size) return updates.divisor or positive(gconf, 'batch_size', batch_size) end

--- The largest 2-norm of a network's summed gradients, or nil.
function updates.most_norm(gconf, batch_size)
    if not gconf.clip_norm or gconf.clip_norm == 0 or gconf.clip_norm == math.huge then return nil end
    return positive(gconf, 'clip_norm') * divisor(gconf, batch_size)
end

--- What `native.optim.apply` needs to update `param`. It applies the pending gradient, unless the
--- caller adds a matrix as `given`, or the `slots` of a source.
---@param gconf table|nil used if the parameter has none of its own
---@param batch_size integer|nil used if that has none
---@param target table|nil an earlier result that is filled anew, as new tables take a tenth of a small model's time
function updates.target(param, decays, gconf, batch_size, target)
    gconf = param.gconf or gconf
    if type(gconf) ~= 'table' then errors.raise('the parameter %s has no gconf to be updated with', param.id) end
    target = target or {}
    target.param, target.gradient = param, pending.of(param)
    target.lrate = setting(gconf, 'lrate') * (updates.scales[param] or 1)
    target.divisor, target.wcost = divisor(gconf, batch_size), decays and setting(gconf, 'wcost', 0) or 0
    if gconf.optimizer == nil or gconf.optimizer == 'sgd' then
        target.momentum, target.correction = share(gconf, 'momentum', 0), rawget(param, 'correction')
    elseif gconf.optimizer == 'adamw' then
        target.momentum, target.correction = nil, nil
        target.beta1, target.beta2 = share(gconf, 'beta1', 0.9), share(gconf, 'beta2', 0.999)
        target.epsilon, target.steps = setting(gconf, 'epsilon', 1e-8), (rawget(param, 'steps') or 0) + 1
        target.first_moment, target.second_moment =
            updates.state(param, 'first_moment'), updates.state(param, 'second_moment')
        rawset(param, 'steps', target.steps)
    else
        errors.raise("gconf.optimizer must be 'sgd' or 'adamw', not %s", errors.show(gconf.optimizer))
    end
    return target
end

--- While this is set, it turns a gradient that a recipe gives into the sum of all ranks' gradients.
---@type (fun(gradient: nerv.Matrix): nerv.Matrix)|nil
updates.sum_across_ranks = nil

local function summed_across_ranks(param, gradient, product)
    local sum = pending.value(param):create()
    if gradient then
        sum:copy_from(pending.expect_like(param, gradient, 'the gradient'))
    else
        sum:mul(product.input, product.err, 1, 0, 'T', 'N')
    end
    return updates.sum_across_ranks(sum)
end

--- Updates by `gradient`, else by the `err` and `input` of `product`, else by the pending sum.
function updates.apply_one(param, decays, gradient, product)
    if not (gradient or product) then
        if pending.is_due(param) then native.apply(nil, { updates.target(param, decays) }) end
    elseif not param.no_update then
        if updates.sum_across_ranks then gradient = summed_across_ranks(param, gradient, product) end
        local target, source = updates.target(param, decays), nil
        if gradient then
            target.given = pending.expect_like(param, gradient, 'the gradient')
        else
            source = native.outer_product(param.trans, product.err, product.input, tostring(param.id))
            target.slots = { 1 }
        end
        native.apply(source, { target })
    end
end

return updates
