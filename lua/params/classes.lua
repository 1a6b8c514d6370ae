-- The parameter classes (docs/layers.md). The update itself is in updates.lua.
local nerv, matrices, updates = require('nerv'), require('matrix.classes'), require('params.updates')
local errors, rates, tables = require('basics.errors'), require('params.rates'), require('basics.tables')
local pending = require('params.pending')

local function duplicate(m)
    local copy = m:create()
    copy:copy_from(m)
    return copy
end

---@class nerv.Param
---@field id string
---@field gconf table
local Param = nerv.class('nerv.Param')

---@param id string
---@param gconf table|nil
function Param:__init(id, gconf) self.id, self.gconf = id, gconf end

--- What a model file keeps beside the payload.
---@return table|nil
function Param:get_info() return self.info end

---@param info table|nil
function Param:set_info(info) self.info = info end

function Param:read() nerv.error_method_not_implemented() end
function Param:write() nerv.error_method_not_implemented() end
function Param:update() nerv.error_method_not_implemented() end

--- A parameter of the same class with the same fields, but without the training state.
---@param copier? fun(m: nerv.Matrix): nerv.Matrix copies each matrix; by default to where it is
---@return nerv.Param
function Param:copy(copier)
    local copy = {}
    for key, value in pairs(errors.expect(self, 'table', 'copy: self')) do
        if not updates.STATE_FIELDS[key] then
            copy[key] = matrices.is_matrix(value) and (copier or duplicate)(value) or value
        end
    end
    if type(copy.info) == 'table' then copy.info = tables.copy(copy.info) end
    return setmetatable(copy, getmetatable(self))
end

--- A generator of zeros, for `find_param`.
function Param.gen_zero() return 0 end

---@class nerv.MatrixParam: nerv.Param
---@field trans nerv.Matrix
---@field correction nerv.Matrix the momentum
---@field correction_acc nerv.Matrix the sum of the gradients since the last update
---@field no_update boolean|nil freezes it
local MatrixParam = nerv.class('nerv.MatrixParam', 'nerv.Param')

-- These two come into being when they are first read. A network that nobody watches then never stores a gradient.
function MatrixParam:__index__(key)
    if (key == 'correction' or key == 'correction_acc') and matrices.is_matrix(rawget(self, 'trans')) then
        return updates.state(self, key), true
    end
    return false
end

local function is_override(method) return not errors.is_library(debug.getinfo(method, 'S')) end

--- NERV read and wrote through a host matrix, so overrides of the methods on that way must be called.
function MatrixParam:read(handle)
    local Type = matrices.compute_type(self.gconf)
    local Host = matrices.host_type(Type)
    local by_host = is_override(Host.load) or is_override(Type.new_from_host)
    self.trans = by_host and Type.new_from_host(Host.load(handle)) or Type.load(handle)
    rates.note_import(self)
end

function MatrixParam:write(handle)
    local m = pending.value(self)
    local by_host = is_override(m.new_to_host) or is_override(matrices.host_type(getmetatable(m)).save)
    if by_host then m = m:new_to_host() end
    m:save(handle)
end

--- Zeroes the momentum, the pending sum, and AdamW's moments and step count.
function MatrixParam:train_init() updates.reset(self) end

local function outer_product(self, err, input, method)
    local what = ('%s of %s: '):format(method, tostring(self.id))
    return { err = matrices.expect_matrix(err, what .. 'err'), input = matrices.expect_matrix(input, what .. 'input') }
end

--- Adds a gradient to the pending sum.
---@param gradient nerv.Matrix
function MatrixParam:back_propagate_by_gradient(gradient)
    local sum = pending.sum(self)
    sum:add(sum, pending.expect_like(self, gradient, 'the gradient'), 1, 1)
end

--- Adds inputᵀ err to the pending sum.
---@param err nerv.Matrix
---@param input nerv.Matrix
function MatrixParam:back_propagate_by_err_input(err, input)
    outer_product(self, err, input, 'back_propagate_by_err_input')
    pending.sum(self):mul(input, err, 1, 1, 'T', 'N')
end

--- Applies `gradient`, or else the pending sum, without decay.
---@param gradient? nerv.Matrix
function MatrixParam:update_by_gradient(gradient) updates.apply_one(self, false, gradient) end

--- Applies inputᵀ err, or else the pending sum, with decay.
---@param err? nerv.Matrix
---@param input? nerv.Matrix
function MatrixParam:update_by_err_input(err, input)
    updates.apply_one(self, true, nil, (err or input) and outer_product(self, err, input, 'update_by_err_input'))
end

--- Applies a gradient at once.
---@param gradient nerv.Matrix
function MatrixParam:update(gradient) updates.apply_one(self, false, gradient) end

---@class nerv.LinearTransParam: nerv.MatrixParam
local LinearTransParam = nerv.class('nerv.LinearTransParam', 'nerv.MatrixParam')

local plain_update = MatrixParam.update

--- Applies a gradient at once, with decay. As in NERV, an override of the parent's method takes the step, and the
--- decay follows it.
---@param gradient nerv.Matrix
function LinearTransParam:update(gradient)
    if MatrixParam.update == plain_update then return updates.apply_one(self, true, gradient) end
    MatrixParam.update(self, gradient)
    local gconf, trans = self.gconf, self.trans
    if not self.no_update then trans:add(trans, trans, 1, -gconf.lrate * (gconf.wcost or 0)) end
end

---@class nerv.BiasParam: nerv.MatrixParam
nerv.class('nerv.BiasParam', 'nerv.MatrixParam')

local weight_update = LinearTransParam.update
--- The library's own methods. Any other is a recipe's override.
local ours = { [Param.update] = true }
for _, method in pairs(MatrixParam) do ours[method] = type(method) == 'function' or nil end

local params = {}

---@param name string
---@return boolean
function params.overrides(param, name)
    local method = param[name]
    if method == weight_update then return MatrixParam.update ~= plain_update end
    return method ~= nil and not ours[method]
end

--- Whether an override is on this parameter or its class, and not one that it shares with all biases.
function params.overrides_itself(param, name)
    return params.overrides(param, name) and param[name] ~= MatrixParam[name]
end

return params
