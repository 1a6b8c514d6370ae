-- Draws random stacks of convolutions, activations and pooling.
local random = math.random

local function size(shape) return shape[1] * shape[2] * shape[3] end

--- A class, its conf and the shape of its output.
local function draw_layer(shape)
    local kind = random(5)
    if kind == 1 then return 'nerv.TanhLayer', {}, shape end
    if kind == 2 then return 'nerv.SigmoidLayer', {}, shape end
    local pools = kind == 3
    local conf = { shape = shape, kernel = {}, stride = {}, padding = {} }
    conf.channels = not pools and ({ 1, 3, 8, 16, 19 })[random(5)] or nil
    local output = { conf.channels or shape[1] }
    for axis = 1, 2 do
        conf.padding[axis] = pools and 0 or math.max(0, random(-2, 2))
        local room = shape[axis + 1] + 2 * conf.padding[axis]
        conf.kernel[axis], conf.stride[axis] = random(math.min(room, 4)), math.max(1, random(-1, 3))
        output[axis + 1] = math.floor((room - conf.kernel[axis]) / conf.stride[axis]) + 1
    end
    return pools and 'nerv.MaxPool2DLayer' or 'nerv.Conv2DLayer', conf, output
end

--- A chain of layers. One of them may also feed an output of its own.
return function(gconf)
    local repo, shape = nerv.LayerRepo({}, nerv.ParamRepo(), gconf), { random(3), random(7), random(7) }
    local conf, top = { dim_in = { size(shape) }, dim_out = {}, layer_repo = repo, connections = {} }, '<input>[1]'
    local count, tapped = random(2, 5), random(12)
    for k = 1, count do
        local class, layer, output = draw_layer(shape)
        layer.dim_in, layer.dim_out = { size(shape) }, { size(output) }
        repo:add_layers({ [class] = { ['l' .. k] = layer } }, nerv.ParamRepo(), gconf)
        table.insert(conf.connections, { top, ('l%d[1]'):format(k), 0 })
        top, shape = ('l%d[1]'):format(k), output
        if k == tapped or k == count then
            table.insert(conf.dim_out, size(shape))
            table.insert(conf.connections, { top, ('<output>[%d]'):format(#conf.dim_out), 0 })
        end
    end
    local graph = nerv.GraphLayer('graph', gconf, conf)
    return nerv.Network('network', gconf, { network = graph, clip = random(3) == 1 and 0.2 or nil })
end
