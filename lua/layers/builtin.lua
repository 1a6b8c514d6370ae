-- The classes of the built-in layers (docs/layers.md). Their maths is in src/layers.
local base, derived, matrices = require('layers.base'), require('layers.derived'), require('matrix.classes')
local confs, native = require('mistakes.confs'), require('native.layers')
local activation, tables = require('layers.activation'), require('basics.tables')
local workspace = require('styles.workspace')

--- For each class, the keys of its conf that become fields, besides the dims.
local STRUCTURE = {
    AffineLayer = { 'transposed', 'direct_update', 'activation', 'no_bias', 'param_type' },
    ProjectionLayer = {},
    LSTMGateLayer = { 'param_type' },
    AffineRecurrentLayer = { 'clip', 'direct_update' },
    BiasLayer = {},
    WindowLayer = {},
    SelectLinearLayer = { 'vocab' },
    SigmoidLayer = {},
    TanhLayer = {},
    ReluLayer = {},
    SoftmaxLayer = {},
    IdentityLayer = {},
    CombinerLayer = { 'lambda' },
    DuplicateLayer = {},
    ElemMulLayer = {},
    DropoutLayer = {},
    SoftmaxCELayer = { 'compressed' },
    MSELayer = {},
    Conv2DLayer = { 'shape', 'channels', 'kernel', 'stride', 'padding' },
    MaxPool2DLayer = { 'shape', 'kernel', 'stride', 'padding' },
    LSTMLayer = { 'peephole', 'reversed', 'weight_dropout', 'state_dropout' },
    LSTMPLayer = { 'peephole', 'reversed', 'cell_dim', 'weight_dropout', 'state_dropout' },
    RNNLayer = { 'activation', 'reversed', 'weight_dropout', 'state_dropout' },
    GRULayer = { 'pytorch', 'reversed', 'weight_dropout', 'state_dropout' },
}

--- A number, an object with `size()`, or else the rows of the table that the layer has or is given.
local function vocabulary_size(layer)
    local vocab = layer.vocab
    if (type(vocab) == 'table' or type(vocab) == 'userdata') and vocab.size then return vocab:size() end
    if vocab ~= nil then return vocab end
    local param = layer.ltp or base.look_up(tostring(layer.id), { 'ltp' }, { 'ltp' }, layer.lconf or {})
    return param and matrices.is_matrix(param.trans) and param.trans:nrow() or nil
end

--- The value that NERV reads at each call and that a definition holds as a constant, for the classes that have one.
local LIVE = {
    CombinerLayer = function(layer) return layer.lambda end,
    AffineRecurrentLayer = function(layer) return layer.clip end,
    SoftmaxCELayer = function(layer) return layer.compressed end,
    MSELayer = workspace.scale,
}

local function differs(now, before)
    if type(now) ~= 'table' or type(before) ~= 'table' then return now ~= before and now == now end
    for k = 1, math.max(#now, #before) do
        if differs(now[k], before[k]) then return true end
    end
    return false
end

local kinds = {}

local function define(name, layer)
    local structure = {}
    structure.dim_in, structure.dim_out = base.dims(layer)
    for _, key in ipairs(STRUCTURE[name]) do structure[key] = layer[key] end
    if name == 'SelectLinearLayer' then structure.vocab = vocabulary_size(layer) end
    if name == 'MSELayer' and #structure.dim_in > 0 then structure.scale = workspace.scale(layer) end
    local function define_with(compiled)
        structure.activation = compiled
        local definition = native.define(name, structure, base.name(layer))
        local live = LIVE[name] and LIVE[name](layer)
        definition.live = type(live) == 'table' and tables.copy(live) or live
        return definition
    end
    -- A subclass of AffineLayer that was not given an activation may have a field of that name for its own ends.
    if name == 'RNNLayer' or name == 'AffineLayer' and rawget(layer, '_takes_activation') then
        return activation.define(layer, structure.activation, kinds.AffineLayer, define_with)
    end
    return define_with(nil)
end

for name, keys in pairs(STRUCTURE) do
    local live = LIVE[name]
    kinds[name] = {
        built_in = name,
        workspace = workspace.OF_CLASS[name],
        configure = function(layer, conf)
            for _, key in ipairs(keys) do
                if conf[key] ~= nil then layer[key] = conf[key] end
            end
            if name == 'SoftmaxCELayer' then layer.compressed = layer.compressed or false end
            if name == 'AffineLayer' then
                layer._takes_activation = conf.activation ~= nil or rawget(getmetatable(layer) or {}, '_kind') ~= nil
            end
        end,
        define = function(layer) return define(name, layer) end,
        has_changed = live and function(layer, definition) return differs(live(layer), definition.live) end,
    }
    local Class = derived.class('nerv.' .. name, kinds[name])
    local rate = name == 'DropoutLayer' and 'dropout_rate ' or ''
    confs.watch_layers(Class, 'layer', confs.LAYER_KEYS .. rate .. table.concat(keys, ' '))
end
