-- g:layer, which makes a built-in or defined layer a part of another's equations (docs/equations.md).
--
-- The inner layer is made as any other, so its class finds its parameters and checks its conf. The outer one then takes
-- over its maths and its parameters.
local errors, class, tables = require('basics.errors'), require('basics.class'), require('basics.tables')
local derived, parts, sessions = require('layers.derived'), require('layers.parts'), require('equations.session')

local Builder = sessions.Builder

local MAX_DEPTH = 50

--- For the conf of each inner layer, how many layers lie around it.
local depths = setmetatable({}, { __mode = 'k' })

--- These need no `dim_out`, as their output is as wide as their first input.
local KEEPS_WIDTH = {}
for name in ('Sigmoid Tanh Relu Softmax Identity Dropout Bias Window ElemMul Combiner'):gmatch('%S+') do
    KEEPS_WIDTH[name .. 'Layer'] = true
end

--- The class and its kind, if all its passes come from one graph.
local function find_class(session, given)
    local Class = type(given) == 'string' and class.find(given, session.name .. ': g:layer') or given
    if not (type(Class) == 'table' and rawget(Class, '__typename') and type(Class.propagate) == 'function') then
        session:raise('g:layer takes a layer class or its name, not %s', errors.show(given))
    end
    local kind, name = derived.kind_of(Class.propagate), Class.__typename
    if class.descends(Class, 'nerv.GraphLayer') or class.descends(Class, 'nerv.DAGLayer') then
        session:raise('g:layer cannot take %s, which is a graph; give it each of the layers by itself', name)
    elseif not kind or derived.kind_of(Class.back_propagate) ~= kind or derived.kind_of(Class.update) ~= kind then
        session:raise('g:layer cannot take %s, which is written in Lua; connect the two in a GraphLayer', name)
    elseif kind.built_in == 'SoftmaxCELayer' then
        session:raise('g:layer cannot take %s, whose error has the opposite sign; use g:cross_entropy', name)
    end
    return Class, kind
end

local function inner_conf(g, session, kind, given, inputs)
    local conf = tables.copy(errors.expect(given or {}, 'table', session.name .. ': the conf of g:layer'))
    if getmetatable(given) == sessions.Value then session:raise('g:layer needs a conf before its values, even {}') end
    setmetatable(conf, getmetatable(given))
    conf.dim_in = {}
    for port, input in ipairs(inputs) do conf.dim_in[port] = input.width end
    if conf.dim_out == nil and KEEPS_WIDTH[kind.built_in or false] then conf.dim_out = { conf.dim_in[1] } end
    if conf.dim_out == nil and kind.built_in == 'MSELayer' then conf.dim_out = { 1 } end
    conf.pr = conf.pr or g.conf.pr
    conf.param_init = conf.param_init or g.conf.param_init or g.gconf and g.gconf.param_init == 'uniform' and 'uniform'
        or 'scaled'
    depths[conf] = (depths[g.conf] or 0) + 1
    if depths[conf] > MAX_DEPTH then errors.raise('g:layer nests more than %d layers in each other', MAX_DEPTH) end
    return conf
end

--- Adds the maths of `inner` to the session, and returns its outputs.
---@return nerv.Value[]
local function nest(session, inner, kind, name, inputs)
    local definition, figures = derived.definition(inner, kind), {}
    for k, figure in ipairs(definition.figures) do
        figures[k] = name:gsub('[^%w_]', '_') .. '_' .. figure.name
        session:claim_totals(figures[k])
    end
    for _, declared in ipairs(definition.params) do
        local field = name .. (declared.scope and '.' or '_') .. declared.fields[1]
        session.nested[field] = session.nested[field] or derived.bound(inner, declared)
    end
    for _, part in ipairs(parts.of(inner, definition)) do
        session:note_part(part.kind, parts.join(name, part.name), tables.copy(part))
    end
    local rate = inner.dropout_rate or inner.lconf and inner.lconf.dropout_rate
    rate = rate and derived.expect_rate(inner, rate) or nil
    local outputs = session:call('nest', definition.native, name, figures, rate, session:nodes(unpack(inputs)))
    session:name_ids('layer')
    for port, node in ipairs(outputs) do outputs[port] = session:value(node, definition.dim_out[port]) end

    -- An activation that is not built in is a layer of its own (layers/activation.lua).
    local activation = rawget(inner, '_activation')
    if not activation then return outputs end
    if definition.recurrent then
        session:raise('g:layer takes an RNNLayer only with a built-in activation; write this one with g:state')
    end
    return nest(session, activation, select(2, find_class(session, getmetatable(activation))), name .. '.activation',
        outputs)
end

--- Any built-in or defined layer, with the id `<layer id>.<name>`.
---@param Class table|string
---@param name string
---@param conf? table without `dim_in`
---@param ... nerv.Value
---@return nerv.Value ...
function Builder:layer(Class, name, conf, ...)
    local session, inputs = sessions.of(self), {}
    local Found, kind = find_class(session, Class)
    session:expect_name('g:layer', name)
    for port = 1, select('#', ...) do inputs[port] = session:operand((select(port, ...))) end
    local id = ('%s.%s'):format(tostring(self.id), name)
    local inner = Found(id, self.gconf or {}, inner_conf(self, session, kind, conf, inputs))
    return unpack(nest(session, inner, kind, name, inputs))
end
