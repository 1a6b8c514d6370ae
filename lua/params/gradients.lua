-- Takes the gradients of built-in layers to their parameters. Those for which a recipe has overridden a method go
-- through styles/overrides.lua instead.
--
-- A `source` is what a native backward pass left behind: the terms of each slot's gradient.
local native, overrides = require('native.optim'), require('styles.overrides')
local pending, updates = require('params.pending'), require('params.updates')

local gradients = {}

---@class Use
---@field param nerv.MatrixParam
---@field slots integer[] where the source uses it
---@field is_weight boolean
---@field diagonal boolean whether all of those use only its diagonal
---@field is_table boolean whether all of those look up or draw its rows
---@field gconf table of the layer
---@field gradient userdata|nil the parameter's, as of the last `gather`
---@field target table|nil of the last update

--- One use for each trained parameter, however many slots hold it.
---@param bound nerv.Param[] by slot
---@param describe fun(slot: integer): string, table the slot's role, and its layer's gconf
---@return Use[]
function gradients.uses(bound, describe)
    local uses, of_param = {}, {}
    for slot, param in ipairs(bound) do
        local role, gconf = describe(slot)
        if role ~= 'fixed' then
            local use = of_param[param] or { param = param, slots = {}, is_weight = role ~= 'bias', diagonal = true }
            if not of_param[param] then
                uses[#uses + 1], of_param[param] = use, use
            end
            use.slots[#use.slots + 1], use.diagonal, use.gconf = slot, use.diagonal and role == 'diagonal', gconf
            use.is_table = role == 'table' and use.is_table ~= false
        end
    end
    return uses
end

--- After a backward pass: adds the source's gradients to the pending ones.
---@param uses Use[]
function gradients.gather(source, uses)
    local plain = {}
    for _, use in ipairs(uses) do
        if not use.param.no_update and not overrides.gather(source, use) then
            plain[#plain + 1], use.gradient = use, pending.of(use.param)
        end
    end
    native.hand_out(source, plain)
end

--- The update: applies the pending gradients, all in one native call.
---@param uses Use[]
---@param source? userdata a network's plan, which may still hold them as terms
---@param most_norm? number the largest 2-norm of all of them together
---@param batch_size? integer the divisor where nothing else gives one
function gradients.apply_pending(uses, source, most_norm, batch_size)
    local targets = {}
    for _, use in ipairs(uses) do
        if pending.is_due(use.param) and not overrides.apply_pending(use) then
            local target = updates.target(use.param, use.is_weight, use.gconf, batch_size, use.target)
            targets[#targets + 1], use.target = target, target
            target.diagonal, target.is_lookup = use.diagonal, use.is_table
        end
    end
    native.apply(source, targets, most_norm)
end

--- For `update` with arguments: applies the source's gradients at once, and discards the pending ones.
---@param uses Use[]
---@param decays boolean whether weights decay
function gradients.apply_now(source, uses, decays)
    local targets = {}
    for _, use in ipairs(uses) do
        local param = use.param
        if pending.state(param) ~= 'none' then pending.discard(param) end
        if not param.no_update and overrides.is_plain(use) then
            local target = updates.target(param, decays and use.is_weight, use.gconf)
            targets[#targets + 1], target.slots, target.diagonal = target, use.slots, use.diagonal
        elseif not param.no_update and not overrides.apply_now(source, use) then
            gradients.gather(source, { use })
            gradients.apply_pending({ use })
        end
    end
    native.apply(source, targets)
end

return gradients
