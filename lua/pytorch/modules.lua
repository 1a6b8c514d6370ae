-- Lists a model's parts under the names that are compared with PyTorch's, with their parameters (docs/pytorch.md).
local nerv, errors, tables = require('nerv'), require('basics.errors'), require('basics.tables')
local base, derived, parts = require('layers.base'), require('layers.derived'), require('layers.parts')
local matrices, members, models = require('matrix.classes'), require('layers.members'), require('train.model')

local join = parts.join

--- A part whose name holds for the whole model.
---@class Module: Part
---@field find fun(name: string, scope: string?): nerv.MatrixParam?, DeclaredParam? one of its parameters
---@field param? nerv.MatrixParam for the kind 'tensor', which is a parameter that belongs to no other module

--- The layers of a model, and the one that is the whole of it, if there is one.
---@return nerv.Layer[] layers
---@return nerv.Layer? top
local function layers_of(model, what)
    if nerv.is_type(model, 'nerv.LayerRepo') then
        local roots = {}
        for k, id in ipairs(tables.sorted_keys(model.layers)) do roots[k] = model.layers[id] end
        return models.descend(roots), nil
    end
    local top = base.expect_layer(nerv.is_type(model, 'nerv.Network') and model.network or model, what)
    return models.descend({ top }), top
end

--- Adds the parts of a built-in or defined layer, and marks their parameters as `owned`.
local function add_parts(list, owned, layer, definition, prefix)
    local by_scope, seen = {}, {}
    for _, declared in ipairs(definition.params) do
        local scope = declared.scope or ''
        by_scope[scope] = by_scope[scope] or {}
        for _, name in ipairs(declared.is_dropped and {} or declared.names) do by_scope[scope][name] = declared end
    end
    for _, part in ipairs(parts.of(layer, definition)) do
        local module, key = tables.copy(part), part.kind .. ' ' .. part.name
        module.name = join(prefix, part.name)
        function module.find(name, scope)
            local declared = (by_scope[join(part.name, scope)] or {})[name]
            local param = declared and derived.bound(layer, declared)
            if not param then return nil end
            owned[param] = true
            return base.expect_shape(module.name, param, declared.nrow, declared.ncol), declared
        end
        -- Equations may use a name twice, for the same parameters.
        if not seen[key] then list[#list + 1] = module end
        seen[key] = true
    end
end

--- A parameter's name within its layer: `block.table` for the id `<layer id>.block_table`.
local function name_within(layer, definition, param)
    for _, declared in ipairs(definition and definition.params or {}) do
        if rawequal(derived.bound(layer, declared), param) then return join(declared.scope, declared.names[1]) end
    end
    local id, start = tostring(param.id), tostring(layer.id)
    return id:sub(1, #start) == start and id:match('^[._](.+)', #start + 1) or id
end

--- A defined layer or one written in Lua that is the whole model adds nothing to the names inside it, like the
--- outermost module in PyTorch. Nor does any graph.
---@param model nerv.Layer|nerv.Network|nerv.LayerRepo
---@param what string names the model in an error
---@return Module[] modules
---@return fun(): Module[] find_others gives the parameters that no module's `find` has been asked for
---@return string? lone the model's id, if it is a single built-in layer
return function(model, what)
    local layers, top = layers_of(model, what)
    local list, owned, definitions, prefixes, lone = {}, {}, {}, {}, nil
    for _, layer in ipairs(layers) do
        local definition = (rawget(layer, '_definitions') or {})[layer._kind or false]
        if layer == top and definition and definition.kind.built_in then lone = tostring(layer.id) end
        definitions[layer], prefixes[layer] = definition, layer == top and not lone and '' or tostring(layer.id)
        if definition then add_parts(list, owned, layer, definition, prefixes[layer]) end
    end

    local function find_others()
        local others = {}
        -- A graph lists the parameters of its layers too, so it must come after them.
        for k = #layers, 1, -1 do
            local layer = layers[k]
            for _, param in ipairs(members(layer) --[[@as nerv.MatrixParam[] ]]) do
                if not (owned[param] or matrices.is_matrix(param.trans)) then
                    errors.raise('%s has the parameter %s, which is no matrix', what, tostring(param.id))
                elseif not owned[param] then
                    local name = join(prefixes[layer], name_within(layer, definitions[layer], param))
                    others[#others + 1], owned[param] = { kind = 'tensor', name = name, param = param }, true
                end
            end
        end
        return others
    end
    return list, find_others, lone
end
