-- nerv.define: a layer from its equations (docs/equations.md).
local nerv, errors, base, derived =
    require('nerv'), require('basics.errors'), require('layers.base'), require('layers.derived')
local confs, native = require('mistakes.confs'), require('native.equations')
local sessions = require('equations.session')

-- Each family of operations adds its functions to the builder.
require('equations.elements')
require('equations.parameters')
require('equations.dropout')
require('equations.time')
require('equations.convolution')
require('equations.losses')
require('equations.attention')
require('equations.ctc')
require('equations.watch')
require('equations.nesting')
require('equations.recurrent')
require('equations.transformer')

local function run_equations(layer, equations)
    local finds_dim_out = layer.dim_out == nil
    if finds_dim_out then layer.dim_out = {} end
    local dim_in, dim_out = base.dims(layer)
    local conf = layer.lconf or { dim_in = dim_in, dim_out = dim_out }
    if #dim_in == 0 then errors.raise('%s: dim_in must list at least one port', base.name(layer)) end
    local builder = native.begin(dim_in, base.clocks(layer, #dim_in), conf.reversed and true or false)
    local session, g = sessions.begin(layer, conf, base.name(layer), builder)
    local inputs = {}
    for port, width in ipairs(dim_in) do
        inputs[port] = session:value(port - 1, width)
    end

    local outputs = session:nodes(errors.call(equations, g, unpack(inputs)))
    session.native = nil
    local definition = native.finish(builder, outputs, not finds_dim_out and dim_out or nil, session.name)
    if finds_dim_out then layer.dim_out = definition.dim_out end
    definition.parts = session.parts
    local fields = {}
    for _, param in ipairs(definition.params) do
        local field = (param.scope and param.scope .. '_' or '') .. param.names[1]
        if fields[field] and not param.is_dropped then
            errors.raise('%s has two parameters named %s', session.name, field)
        end
        if session.fields[field] then errors.raise('%s has a parameter and a total named %s', session.name, field) end
        fields[field], param.gen = true, not param.scope and session.generators[field] or nil
        param.nested = session.nested[field]
    end
    return definition
end

--- Makes a layer class from its forward maths.
---@param name string the class's name
---@param equations fun(g: nerv.Builder, ...: nerv.Value): nerv.Value ... runs once for each layer that is made
---@return table class
function nerv.define(name, equations)
    errors.expect(equations, 'function', 'nerv.define: the second argument')
    local function define(layer) return run_equations(layer, equations) end
    local Class = derived.class(name, { define = define, equations = equations })
    confs.watch_layers(Class, 'layer', confs.LAYER_KEYS .. 'clocks')
    return Class
end
