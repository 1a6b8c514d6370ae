-- Takes a network's gradients to its parameters (docs/networks.md).
local derived, foreign, gradients = require('layers.derived'), require('network.foreign'), require('params.gradients')
local native, pending, updates = require('native.network'), require('params.pending'), require('params.updates')
local overrides, rates, updating = require('styles.overrides'), require('params.rates'), require('styles.arity')

local Training = {}
Training.__index = Training

---@param leaves Leaf[]
local function new(plan, leaves, in_lua, batch_size)
    local self = setmetatable(
        { plan = plan, in_lua = in_lua, batch_size = batch_size, slots = {}, bound = {}, uses = {} },
        Training
    )
    for _, leaf in ipairs(leaves) do
        for _, declared in ipairs(leaf.definition and leaf.definition.params or {}) do
            table.insert(self.slots, { layer = leaf.layer, declared = declared })
        end
    end
    return self
end

--- Gives the plan the layers' present parameters, as a recipe may replace them between any two calls.
function Training:bind()
    local values = self.values
    local has_moved = not values
    for k, slot in ipairs(self.slots) do
        local param = derived.bound(slot.layer, slot.declared)
        if not rawequal(param, self.bound[k]) then self.bound[k], self.stale = param, true end
        has_moved = has_moved or not rawequal(rawget(param, 'trans'), values[k])
    end
    if self.stale then
        self.uses = gradients.uses(
            self.bound,
            function(k) return self.slots[k].declared.role, self.slots[k].layer.gconf end
        )
        self.stale = false
    end
    if not has_moved then return end
    native.set_params(self.plan, self.bound)
    self.values = {}
    for k, param in ipairs(self.bound) do self.values[k] = rawget(param, 'trans') end
end

--- After a backward pass.
function Training:collect() gradients.gather(self.plan, self.uses) end

--- Whether all layers are built in, and they and their parameters have one `gconf`. Most networks are like that.
function Training:has_one_gconf()
    local slots, bound = self.slots, self.bound
    local gconf = slots[1] and slots[1].layer.gconf
    for k = 1, #slots do
        if slots[k].layer.gconf ~= gconf or bound[k].gconf ~= gconf then return false end
    end
    return #self.in_lua == 0
end

--- Whether no code of the recipe's sees the gradients or applies them.
---@return boolean
function Training:is_plain()
    for _, use in ipairs(self.uses) do
        if not overrides.is_plain(use) then return false end
    end
    return #self.in_lua == 0
end

--- Gives each parameter the settings of its layers.
function Training:lend_settings()
    if self:has_one_gconf() then return end
    local users = {}
    for k, slot in ipairs(self.slots) do
        if slot.declared.role ~= 'fixed' then rates.lend_once(users, self.bound[k], slot.layer) end
    end
    for _, leaf in ipairs(self.in_lua) do
        updating.lend_once(users, leaf.layer)
    end
end

local function trained_params(uses, lua_params)
    local params = table.extend({}, lua_params)
    for _, use in ipairs(uses) do params[#params + 1] = use.param end
    return params
end

local function update(self, gconf, longest, lengths, sharing, adjust)
    self:bind()
    self:lend_settings()
    local lua_params, most_norm = foreign.params(self.in_lua), updates.most_norm(gconf, self.batch_size)
    if sharing then sharing:sum_gradients(self.uses, lua_params) end
    if adjust then adjust(trained_params(self.uses, lua_params)) end
    if most_norm and overrides.clip(self.uses, lua_params, most_norm) then most_norm = nil end
    pending.once_each(lua_params, function()
        for _, leaf in ipairs(self.in_lua) do
            if sharing then
                sharing:update(leaf, gconf, longest, lengths)
            else
                foreign.update(leaf, longest, lengths)
            end
        end
        gradients.apply_pending(self.uses, self.plan, most_norm, self.batch_size)
    end)
    if sharing then sharing:finish_step(self.in_lua) end
end

---@param sharing? Sharing if the network is one of several ranks' copies
---@param divisor? number replaces `gconf.batch_size`, also for the layers that are written in Lua
---@param adjust? fun(params: nerv.MatrixParam[]) is called once the gradients are summed, before they are clipped
function Training:update(gconf, longest, lengths, sharing, divisor, adjust)
    local outer = updates.divisor
    updates.divisor = divisor or outer
    local ok, problem = pcall(update, self, gconf, longest, lengths, sharing, adjust)
    updates.divisor = outer
    if not ok then error(problem, 0) end
end

return new
