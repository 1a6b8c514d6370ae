-- The making of one defined layer, and the objects that its equations see: the builder, values and weights.
-- Each other file of this folder adds a family of operations to `Builder` (docs/equations.md).
local errors, native = require('basics.errors'), require('native.equations')

--- The session and the native node of each value and weight, out of a recipe's reach. Weak, so it keeps none alive.
local hidden = setmetatable({}, { __mode = 'k' })

-- types/ describes these three classes.
local Value = { __typename = 'value' }
local Weight = { __typename = 'weight' }
local Builder = {}
local BUILDER = {
    __index = function(_, name)
        return Builder[name] or errors.raise('the builder has no function %s%s', name, errors.suggest(name, Builder))
    end,
}

---@class nerv.Session
---@field name string of the layer, for messages
---@field native userdata? the builder in Rust, until the layer is finished
---@field generators table<string, function> by the name of the parameter
---@field fields table<string, boolean> the fields that the layer's figures take
---@field nested table<string, nerv.Param> the parameters of the layers inside it, by the fields that they get
---@field parts Part[]
local Session = {}
Session.__index = Session

local sessions = { Value = Value, Weight = Weight, MAX_FRAMES = 2 ^ 24 }

---@type table<string, function>
sessions.Builder = Builder

--- Starts the equations of `layer`.
---@param layer table
---@param conf table
---@param name string
---@param builder userdata
---@return nerv.Session
---@return nerv.Builder
function sessions.begin(layer, conf, name, builder)
    local session = { name = name, native = builder, generators = {}, fields = {}, nested = {}, parts = {} }
    setmetatable(session, Session)
    local g = setmetatable({ id = layer.id or false, conf = conf, gconf = layer.gconf or false }, BUILDER)
    hidden[g] = { session = session }
    return session, g
end

--- The session of a builder.
---@param g nerv.Builder
---@return nerv.Session
function sessions.of(g)
    if getmetatable(g) ~= BUILDER then errors.raise('call the functions of a builder with a colon, as in g:tanh(x)') end
    return hidden[g].session
end

--- The session of the operands of an operator, of which one at least is a value.
---@param a any
---@param b any
---@return nerv.Session
function sessions.of_operands(a, b) return hidden[getmetatable(a) == Value and a or b].session end

--- Raises an error that names the layer.
---@param format string
---@param ... any
function Session:raise(format, ...) errors.raise('%s: ' .. format, self.name, ...) end

--- Calls a function of `native.equations`, and returns its results.
---@param operation string
---@param ... any
---@return any ...
function Session:call(operation, ...)
    if not self.native then errors.raise('%s is finished; its values cannot be used any more', self.name) end
    local function check(ok, ...)
        if not ok then self:raise('%s', (tostring((...)):gsub('^.-:%d+: ', ''))) end
        return ...
    end
    return check(pcall(native[operation], self.native, ...))
end

---@param node integer
---@param width integer
---@return nerv.Value
function Session:value(node, width)
    local value = setmetatable({ width = width }, Value)
    hidden[value] = { session = self, node = node }
    return value
end

---@param slot integer
---@param nrow integer
---@param ncol integer
---@return nerv.Weight
function Session:weight(slot, nrow, ncol)
    local weight = setmetatable({}, Weight)
    hidden[weight] = { session = self, slot = slot, nrow = nrow, ncol = ncol }
    return weight
end

--- Calls a function of `native.equations` that makes a value.
---@param operation string
---@param ... any
---@return nerv.Value
function Session:apply(operation, ...) return self:value(self:call(operation, ...)) end

--- Notes the recipe's line, for the message that a bad id of the operation that has just been added will get.
---@param operation string
function Session:name_ids(operation)
    local frame = errors.recipe_frame()
    local place = frame and (' at %s:%d'):format(frame.short_src, frame.currentline) or ''
    self:call('name_ids', 'g:' .. operation .. place)
end

--- As `apply`, for an operation that takes ids.
---@param operation string
---@param ... any
---@return nerv.Value
function Session:apply_to_ids(operation, ...)
    local value = self:apply(operation, ...)
    self:name_ids(operation)
    return value
end

--- What is hidden behind a value or a weight, which must belong to this layer.
---@param object any
---@param metatable table `sessions.Value` or `sessions.Weight`
---@return table
function Session:own(object, metatable)
    if getmetatable(object) ~= metatable or not hidden[object] then
        self:raise('expected a %s, not %s', metatable.__typename, errors.show(object))
    end
    if hidden[object].session ~= self then self:raise('this %s belongs to another layer', metatable.__typename) end
    return hidden[object]
end

---@param x nerv.Value|number
---@return integer
function Session:node(x)
    if type(x) == 'number' then return (self:call('constant', x)) end
    return self:own(x, Value).node
end

---@param ... nerv.Value|number
---@return integer[]
function Session:nodes(...)
    local list = {}
    for k = 1, select('#', ...) do
        list[k] = self:node((select(k, ...)))
    end
    return list
end

--- An operation's last table, whose keys must be among those of `known`.
---@param operation string
---@param options table?
---@param known table<string, any>
---@return table
function Session:options(operation, options, known)
    local what = ('%s: the options of %s'):format(self.name, operation)
    if options == nil then return {} end
    for key in pairs(errors.expect(options, 'table', what)) do
        if known[key] == nil then errors.raise('%s have no key %s%s', what, key, errors.suggest(key, known)) end
    end
    return options
end

--- Parts an operation's last arguments into its values and its table of options, which may be left out.
---@param operation string
---@param known table<string, any>
---@param ... any
---@return nerv.Value[] values
---@return table options
function Session:values_and_options(operation, known, ...)
    local values, count = { ... }, select('#', ...)
    local last, options = values[count], nil
    if count > 1 and (last == nil or type(last) == 'table' and not hidden[last]) then
        options, values[count], count = last, nil, count - 1
    end
    for k = 1, count do values[k] = self:operand(values[k]) end
    return values, self:options(operation, options, known)
end

--- A value of this layer, or a number as such a value.
---@param x nerv.Value|number
---@return nerv.Value
function Session:operand(x)
    if type(x) == 'number' then return self:apply('constant', x) end
    self:own(x, Value)
    return x
end

--- The name that an operation's parameters have their ids from.
---@param operation string
---@param name any
---@return string
function Session:expect_name(operation, name)
    return errors.expect(name, 'string', ('%s: the name of %s'):format(self.name, operation))
end

--- Notes what the parameters under a name are (layers/parts.lua).
---@param kind string
---@param name string
---@param details? table further fields of the part
function Session:note_part(kind, name, details)
    local part = details or {}
    part.kind, part.name = kind, name
    table.insert(self.parts, part)
end

--- Claims the fields `total_<name>` and `total_<name>_count`, in which the layer keeps a figure.
---@param name string
function Session:claim_totals(name)
    for _, field in ipairs({ 'total_' .. name, 'total_' .. name .. '_count' }) do
        if self.fields[field] then self:raise('two figures need the field %s', field) end
        self.fields[field] = true
    end
end

return sessions
