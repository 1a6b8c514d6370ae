-- Draws random graphs with ports on three clocks: strides, shifts, pools, states and losses, and then any other layers.
local networks = nerv.include('networks.lua')
local clocks = { networks = networks }

local random = math.random
local function pick(list) return list[random(#list)] end

--- An entry is a value with its clock: a `base` and a `stride`, or neither for a row for each sequence.
local function on_clock_of(entry, value) return { value = value, base = entry.base, stride = entry.stride } end

local function can_meet(x, y) return not x.base or not y.base or x.base == y.base and x.stride == y.stride end

local function pooled(name)
    return function(g, x) return { value = g[name](g, x.value) } end
end

nerv.define('nerv.RandomInnerLayer', function(g, x)
    local h = g:state(3)
    return g:time_mean(g:next(h, g:layer_norm('norm', g:linear('cell', 3, x, h), { epsilon = 0.1 })))
end)

--- The queries are `asking`, on any clock or on none, and the keys and the values come from the frames of `x`.
local function attention(g, x, name, asking)
    local heads, reaches = random(2), { 0, 1, 3, math.huge }
    local options = { heads = heads, dropout = pick({ 0, g.conf.dropout }) }
    if asking.base then
        options.causal, options.window = random(3) == 1, random(2) == 1 and { pick(reaches), pick(reaches) } or nil
    end
    local d, e = heads * random(2), heads * random(3)
    local q, k, v = g:split(g:affine(name, 2 * d + e, x.value), { d, d, e })
    if asking ~= x then q = g:affine(name .. 'q', d, asking.value) end
    return on_clock_of(asking, g:attention(q, k, v, options))
end

local function convolution(g, x, name)
    local causal = random(2) == 1
    local options = { kernel = causal and random(4) or 2 * random(3) - 1, causal = causal, bias = random(3) > 1 }
    options.stride, options.dilation = random(3), random(2)
    local value = random(2) == 1 and g:conv(name, random(4), x.value, options) or g:depthwise(name, x.value, options)
    return { value = random(2) == 1 and g:tanh(value) or value, base = x.base, stride = x.stride * options.stride }
end

--- Each takes an entry with frames, a name, and any other entry.
local ACROSS_TIME = {
    function(g, x) return on_clock_of(x, g:shift(x.value, random(-3, 3))) end,
    function(g, x) return on_clock_of(x, x.value * g:tanh(0.3 * g:position(x.value) - 0.5)) end,
    function(g, x)
        local n = random(3)
        return { value = g:subsample(x.value, n), base = x.base, stride = x.stride * n }
    end,
    function(g, x, name)
        local h = g:state(random(3))
        return on_clock_of(x, g:next(h, g:tanh(g:affine(name, h.width, x.value, h))))
    end,
    function(g, x, name)
        local options = { layers = random(2), weight_dropout = g.conf.dropout, state_dropout = g.conf.dropout }
        return on_clock_of(x, g[pick({ 'lstm', 'gru', 'blstm', 'bgru' })](g, name, random(2), x.value, options))
    end,
    function(g, x, name)
        return { value = g:layer('nerv.RandomInnerLayer', name, { reversed = random(2) == 1 }, x.value) }
    end,
    function(g, x) return on_clock_of(x, g:rotary(g:concat(x.value, g:sinusoids(x.value)))) end,
    attention,
    function(g, x, name) return attention(g, x, name, x) end,
    function(g, x, name)
        local h = g:state(2)
        g:next(h, g:tanh(g:affine(name, 2, x.value, h)))
        return on_clock_of(x, g:attention(h, g:shift(h, 1), x.value))
    end,
    function(g, x, name)
        local ids = 1 + g:less(0.19, g:rowmean(g:subsample(x.value, random(3))))
        return { value = g:ctc(g:watch(name, g:affine(name, 3, x.value)), ids) / 4 }
    end,
    convolution,
    convolution,
    function(g, x, name)
        local h = g:state(2)
        g:next(h, g:tanh(g:affine(name, 2, x.value, h)))
        return convolution(g, on_clock_of(x, g:batch_norm(name .. 'n', h)), name .. 'c')
    end,
    pooled('time_sum'),
    pooled('time_mean'),
    pooled('time_max'),
    pooled('last'),
}

--- Each takes two values that can meet. `shared` has one row, and is used on any clock.
local BY_FRAME = {
    function(g, x, y, name) return g:tanh(g:affine(name, random(4), x, y)) end,
    function(g, x, y) return g:tanh(x) * g:rowmean(y) end,
    function(g, x, y, name) return g:tanh(g:batch_norm(name, x)) + g:rowmean(y) end,
    function(g, x, y) return g:concat(x, g:softmax(y)) end,
    function(g, x, y, _, shared) return x * shared + g:rowsum(g:sigmoid(y)) end,
    function(g, x, y) return g:dropout(x, g.conf.dropout) - g:rowmean(y) end,
    function(g, x, y, name)
        return g:dropout(x, g.conf.dropout, { by = 'sequence' }) + g:rowmax(g:affine(name, 3, y))
    end,
    function(g, x, y)
        return g[pick({ 'sin', 'cos', 'softplus', 'silu', 'gelu' })](g, x) + g:gelu(g:rowmean(y), 'tanh')
    end,
    function(g, x, y)
        return (g:abs(g:tanh(x) - 2) ^ pick({ -2, -0.5, 0, 1.5, 3 }) + g:rowsum(g:log_softmax(y))) / 9
    end,
    -- The constants keep the kinks away from the zeros that empty sequences and shifts give.
    function(g, x, y) return g:max(x, g:rowmean(y) + 0.11) - g:min(0.13, x) end,
    function(g, x, y) return g:where(g:less(0.17, x), g:sqrt(x), g:rowmean(y * g:constant({ 2 }))) end,
    function(g, x, y, name)
        return g[pick({ 'layer_norm', 'rms_norm' })](g, name, g:concat(x, y), { epsilon = 0.1 })
    end,
    function(g, x, y, name)
        local by = pick({ 'element', 'row' })
        local weight = g:dropout(g:weight(name, y.width + 1, x.width), g.conf.dropout, { by = by })
        local ids = g:less(0.19, g:rowmean(y)) * y.width
        return g:matmul(g:lookup(weight, ids) + x + g:rowmean(y), weight, 'T')
    end,
}

nerv.define('nerv.RandomClocksLayer', function(g, audio, text, speaker)
    local entries = { { value = speaker }, { value = text, base = 2, stride = 1 } }
    entries[3] = { value = audio, base = 1, stride = 1 }
    local shared = g:sigmoid(g:bias('shared', 1))
    for k = 1, random(3, 12) do
        local x, y = entries[math.max(1, #entries - random(0, 3))], pick(entries)
        if x.base and random(2) == 1 then
            entries[#entries + 1] = pick(ACROSS_TIME)(g, x, 'p' .. k, y)
        elseif can_meet(x, y) then
            local value = pick(BY_FRAME)(g, x.value, y.value, 'p' .. k, shared)
            entries[#entries + 1] = on_clock_of(x.base and x or y, value)
        end
    end
    local scored = pick(entries).value
    g:minimize('square', g:rowmean(scored * scored))
    g:minimize('choice', g:cross_entropy(pick(entries).value, 0, { smoothing = pick({ 0, 0.2 }) }))
    return entries[#entries].value, pick(entries).value
end)

--- A graph, by default in f64. With `smooth`, nothing is random at run time.
function clocks.draw(smooth, Type)
    local gconf = { cumat_type = Type or nerv.CuMatrixDouble, batch_size = 3, lrate = 0.02 }
    gconf.momentum = pick({ 0, 0.5 })
    function gconf.param_random() return random() - 0.5 end
    local conf = { dim_in = { random(4), random(3), 2 }, clocks = { 'audio', 'text', 'sequence' } }
    conf.reversed, conf.dropout = random(3) == 1, smooth and 0 or 0.3
    local repo = nerv.LayerRepo({ ['nerv.RandomClocksLayer'] = { front = conf } }, nerv.ParamRepo(), gconf)
    local widths, options = repo:get_layer('front').dim_out, { sign = pick({ 1, -1 }), smooth = smooth }
    repo.layers.rest = networks.graph('rest', gconf, { widths[1] }, options, 1)
    local connections = { { 'front[1]', 'rest[1]' }, { 'front[2]', '<output>[1]', pick({ 0, 0, 1, -1 }) } }
    for port = 1, 3 do
        table.insert(connections, { ('<input>[%d]'):format(port), ('front[%d]'):format(port) })
    end
    for port = 1, #repo.layers.rest.dim_out do
        table.insert(connections, { ('rest[%d]'):format(port), ('<output>[%d]'):format(port + 1) })
    end
    return nerv.GraphLayer('g', gconf, {
        dim_in = conf.dim_in,
        dim_out = table.connect({ widths[2] }, repo.layers.rest.dim_out),
        clocks = conf.clocks,
        layer_repo = repo,
        connections = connections,
    })
end

--- By port. Some sequences are empty, and at times all of one clock's are.
function clocks.lengths()
    local lengths, most, is_even = { {}, {}, {} }, { random(0, 9), random(0, 4) }, random(4) == 1
    for row = 1, random(4) do
        for port = 1, 2 do lengths[port][row] = is_even and most[port] or random(0, most[port]) end
        lengths[3][row] = 1
    end
    return lengths
end

--- One matrix for a port, with NaN in its holes.
function clocks.port(lengths, width)
    local m = nerv.CuMatrixDouble(math.max(unpack(lengths)) * #lengths, width)
    m:generate(function(i) return math.floor(i / #lengths) < lengths[i % #lengths + 1] and random() - 0.5 or 0 / 0 end)
    return m
end

return clocks
