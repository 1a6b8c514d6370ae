-- g:conv and g:depthwise (docs/sequences.md), against values worked out by hand and their windows written out.
local h = nerv.include('helpers.lua')
local near, rejects, define, column = h.near, h.rejects, h.define, h.column

local function flat(sequences)
    local numbers = {}
    for _, m in ipairs(sequences) do check.flat(m, numbers) end
    return numbers
end

check.group('by hand', function()
    local function expect(name, options, output, input_error, gradient)
        local layer = define(function(g, x) return g:conv('c', 1, x, options) end)
        layer.c_ltp.trans:copy_from(column(100, 10, 1))
        layer.c_bp.trans:fill(0)
        local outputs, back = nerv.apply(layer, { { column(1, 2, 3), column(), column(4) } })
        near(name, flat(outputs[1]), output)
        for _, m in ipairs(outputs[1]) do m:fill(1) end
        near(name .. ': error', flat(back(outputs)[1]), input_error)
        near(name .. ': gradient', layer.c_ltp.correction_acc, gradient)
    end
    expect('centred', { kernel = 3 }, { 12, 123, 230, 40 }, { 110, 111, 11, 10 }, { 3, 10, 5 })
    expect('causal', { kernel = 3, causal = true }, { 1, 12, 123, 4 }, { 111, 11, 1, 1 }, { 1, 3, 10 })
    expect('strided', { kernel = 3, stride = 2 }, { 12, 230, 40 }, { 10, 101, 10, 10 }, { 2, 8, 2 })
    expect('dilated', { kernel = 3, dilation = 2 }, { 13, 20, 130, 40 }, { 110, 10, 11, 10 }, { 1, 10, 3 })
end)

--- What each tap reads.
local function taps(g, x, options)
    local list, dilation = {}, options.dilation or 1
    local before = (options.kernel - 1) * dilation / (options.causal and 1 or 2)
    for k = 1, options.kernel do
        list[k] = g:subsample(g:shift(x, before - (k - 1) * dilation), options.stride or 1)
    end
    return list
end

--- The outputs, the input's error, and the gradients.
local function results(equations, width, lengths)
    local layer, inputs, errors = define(equations, { dim_in = { width } }), {}, {}
    check.fill(layer.c_ltp.trans, 'weight')
    check.fill(layer.c_bp.trans, 'bias')
    for r, length in ipairs(lengths) do inputs[r] = h.random(length, width, 'x' .. r) end
    local outputs, back = nerv.apply(layer, { inputs })
    for r, m in ipairs(outputs[1]) do errors[r] = h.random(m:nrow(), m:ncol(), 'error' .. r) end
    local input_errors = back({ errors })[1]
    return { flat(outputs[1]), flat(input_errors), flat({ layer.c_ltp.correction_acc, layer.c_bp.correction_acc }) }
end

local function compare(name, equations, written_out, width, lengths)
    local got, want = results(equations, width, lengths), results(written_out, width, lengths)
    for k, what in ipairs({ 'output', 'error', 'gradients' }) do near(name .. ': ' .. what, got[k], want[k]) end
end

local CASES = {
    { { kernel = 5, stride = 2 }, 19, { 23, 0, 1, 8 } },
    { { kernel = 4, causal = true, dilation = 2, stride = 3 }, 3, { 14, 14 } },
    { { kernel = 1, stride = 4 }, 2, { 3, 9 } },
    { { kernel = 7, dilation = 9 }, 35, { 11 } },
}

check.group('against the windows', function()
    for n, case in ipairs(CASES) do
        local options, width, lengths = unpack(case)
        compare('conv ' .. n, function(g, x) return g:tanh(g:conv('c', 6, x, options)) end, function(g, x)
            return g:tanh(g:affine('c', 6, g:concat(unpack(taps(g, x, options)))))
        end, width, lengths)
        compare('depthwise ' .. n, function(g, x) return g:depthwise('c', x, options) end, function(g, x)
            local weight, sum = g:weight('c_ltp', options.kernel, width), g:bias('c_bp', width)
            for k, tap in ipairs(taps(g, x, options)) do sum = sum + tap * g:lookup(weight, k - 1) end
            return sum
        end, width, lengths)
    end
end)

check.group('parameters and traits', function()
    local function layer(options)
        local function equations(g, x) return g:depthwise('d', g:conv('c', 4, x, options), options) end
        return define(equations, { dim_in = { 50 } })
    end
    local function traits(options) return nerv.Network('net', {}, { network = layer(options) }):traits() end
    local bare = layer({ kernel = 3, bias = false })
    check.that('no bias', bare:get_params():has_param('defined.d_ltp') and not (bare.c_bp or bare.d_bp))
    check.equal('a block for each tap', bare.c_ltp.trans:nrow(), 150)
    check.equal('a row for each tap', bare.d_ltp.trans:nrow(), 3)
    check.that('a centred kernel looks ahead', traits({ kernel = 3 }).looks_ahead)
    check.that('a causal one does not', not traits({ kernel = 3, causal = true }).looks_ahead)
    check.that('both need whole sequences', traits({ kernel = 3, causal = true }).needs_whole)
    check.equal('strides multiply', traits({ kernel = 3, stride = 2 }).output_clocks[1], 'frames/4')

    local Wide = nerv.define('nerv.WideForTest', function(g, x) return g:conv('c', 9, x, { kernel = 25 }) end)
    local start = check.flat(Wide('wide', {}, { dim_in = { 100 } }).c_ltp.trans)
    table.sort(start)
    check.that('weights start within 1 / sqrt(fan-in)', start[#start] <= 0.02 and start[#start] > 0.019, start[#start])
    check.equal('only empty sequences', nerv.apply(bare, { { h.Cu(0, 50) } })[1][1]:nrow(), 0)
end)

check.group('misuse', function()
    local function refuses(name, options, ...)
        rejects(name, function() define(function(g, x) return 1 * g:conv('c', 2, x, options) end) end, ...)
    end
    refuses('an even kernel', { kernel = 4 }, 'conv c has an even kernel of 4', 'causal')
    refuses('no options', nil, 'conv c needs a kernel')
    refuses('a number for options', 3, 'options of conv')
    refuses('a kernel of 0', { kernel = 0 }, 'the kernel of conv c')
    refuses('half a stride', { kernel = 1, stride = 1.5 }, 'the stride of conv c')
    refuses('a dilation below 1', { kernel = 1, dilation = -1 }, 'the dilation of conv c')
    refuses('a misspelt option', { kernel = 3, strid = 2 }, 'strid', 'stride')
    refuses('causal as text', { kernel = 3, causal = 'no' }, 'causal of conv c')
    refuses('a huge kernel', { kernel = 2 ^ 20 + 1 }, 'limit of 65536')
    refuses('a huge dilation', { kernel = 5, dilation = 2 ^ 23 }, 'limit of 16777216')
    local function fails(name, equations, ...) rejects(name, function() define(equations) end, ...) end
    local THREE = { kernel = 3 }
    fails('no name', function(g, x) return 1 * g:depthwise(x, THREE) end, 'the name of depthwise')
    fails('no width', function(g, x) return 1 * g:conv('c', x, THREE) end, 'the width of conv c')
    fails('no frames', function(g, x) return 1 * g:conv('c', 2, g:last(x), THREE) end, 'conv c needs frames')
    fails('two clocks', function(g, x) return x + g:depthwise('d', x, { kernel = 3, stride = 2 }) end, 'frames/2')
    fails('in a loop', function(g, x)
        local state = g:state(1)
        return 1 * g:next(state, g:depthwise('d', x + state, THREE))
    end, 'inside the recurrent loop')
end)

check.done()
