-- Clocks, the operations across time, and nerv.apply (docs/sequences.md), against values worked out by hand.
local h = nerv.include('helpers.lua')
local Cu, near, rejects, define, column = h.Cu, h.near, h.rejects, h.define, h.column

--- The elements of each sequence, with a bar between two sequences.
local function text(sequences)
    local parts = {}
    for k, m in ipairs(sequences) do parts[k] = table.concat(check.flat(m), ' ') end
    return table.concat(parts, ' | ')
end

local function ones_like(sequences)
    local list = {}
    for k, m in ipairs(sequences) do
        list[k] = m:create()
        list[k]:fill(1)
    end
    return list
end

local X = { column(1, 5, 5, 2), column(), column(-3), column(-4, -2) }

--- The output for X, and the error that comes back from ones.
local function expect(name, equations, output, input_error, conf)
    local outputs, back = nerv.apply(define(equations, conf), { X })
    check.equal(name, text(outputs[1]), output)
    check.equal(name .. ': error', text(back({ ones_like(outputs[1]) })[1]), input_error)
end

check.group('operations', function()
    expect('shift', function(g, x) return g:shift(x, 1) end, '0 1 5 5 |  | 0 | 0 -4', '1 1 1 0 |  | 0 | 1 0')
    expect('shift ahead', function(g, x) return g:shift(x, -2) end, '5 2 0 0 |  | 0 | 0 0', '0 0 1 1 |  | 0 | 0 0')
    expect('subsample', function(g, x) return g:subsample(x, 3) end, '1 2 |  | -3 | -4', '1 0 0 1 |  | 1 | 1 0')
    expect('position', function(g, x) return g:position(x) end, '0 1 2 3 |  | 0 | 0 1', '0 0 0 0 |  | 0 | 0 0')
    expect('time_sum', function(g, x) return g:time_sum(x) end, '13 | 0 | -3 | -6', '1 1 1 1 |  | 1 | 1 1')
    expect('time_mean', function(g, x) return g:time_mean(x) end, '3.25 | 0 | -3 | -3',
        '0.25 0.25 0.25 0.25 |  | 1 | 0.5 0.5')
    expect('time_max', function(g, x) return g:time_max(x) end, '5 | 0 | -3 | -2', '0 1 0 0 |  | 1 | 0 1')
    expect('last', function(g, x) return g:last(x) end, '2 | 0 | -3 | -2', '0 0 0 1 |  | 1 | 0 1')
    expect('broadcast', function(g, x) return x + g:last(x) end, '3 7 7 4 |  | -6 | -6 -4', '1 1 1 5 |  | 2 | 1 3')
    expect('equal strides meet', function(g, x) return g:subsample(g:subsample(x, 2), 2) + g:subsample(x, 4) end,
        '2 |  | -6 | -8', '2 0 0 0 |  | 2 | 2 0')
    local function running_sum(g, x)
        local sum = g:state(1)
        return g:shift(g:next(sum, sum + g:subsample(x, 2)), 1)
    end
    expect('a state after a stride', running_sum, '0 1 |  | 0 | 0', '1 0 0 0 |  | 0 | 0 0')
    expect('reversed turns only the state', running_sum, '0 6 |  | 0 | 0', '1 0 1 0 |  | 0 | 0 0', { reversed = true })
    expect('a state fed by a pooled value runs on the frames that read it', function(g, x)
        local sum = g:state(1)
        return g:next(sum, sum + g:last(x)) + 0 * x
    end, '2 4 6 8 |  | -3 | -2 -4', '0 0 0 10 |  | 1 | 0 3')
    local largest = define(function(g, x) return g:time_max(x) end)
    local nan = nerv.apply(largest, { { column(1, 0 / 0, 2) } })[1][1][0][0]
    check.that('a NaN in a real frame comes through the maximum', nan ~= nan)
    check.equal('no sequences', #nerv.apply(largest, { {} })[1], 0)
    check.equal('only empty sequences', text(nerv.apply(largest, { { column(), column() } })[1]), '0 | 0')
end)

check.group('cross_entropy', function()
    local function loss(smoothing)
        local function equations(g, x, ids) return g:cross_entropy(x, ids, { smoothing = smoothing }) end
        return define(equations, { dim_in = { 2, 1 } })
    end
    local scores = h.matrix({ { 0, math.log(3) }, { 900, 0 }, { -math.huge, -math.huge } })
    local outputs, back = nerv.apply(loss(0), { { scores }, { column(1, 1, -1) } })
    near('value', outputs[1][1], { -math.log(0.75), 900, 0 })
    local errors = back({ { column(2, 1, 1) } })
    near('true derivative', errors[1][1], { 0.5, -0.5, 1, -1, 0, 0 })
    check.equal('ids get no error', errors[2], nil)
    outputs = nerv.apply(loss(0.2), { { scores }, { column(1, -1, -1) } })
    near('smoothed', outputs[1][1], { -0.9 * math.log(0.75) - 0.1 * math.log(0.25), 0, 0 })
    rejects('a bad id', function() nerv.apply(loss(0), { { scores }, { column(0, 2, 0) } }) end, 'the id 2', 'step 2')
    local direct = Cu(3, 1)
    loss(0):propagate({ scores, column(1, 1, -1) }, { direct })
    near('a direct call', direct, { -math.log(0.75), 900, 0 })
end)

check.group('apply', function()
    local gconf = h.gconf()
    local lstm = nerv.LSTMLayer('lstm', gconf, h.dims({ 1 }, { 2 }))
    local network = h.network(lstm, 1, 4)
    local info = h.info(network)
    for t = 1, 4 do info.input[1][t]:fill(X[1][t - 1][0]) end
    h.backward(network, info)
    local outputs = nerv.apply(lstm, { X })
    near('as a Network', outputs[1][1][3], info.output[1][4])

    local affine = nerv.AffineLayer('affine', gconf, h.dims({ 1 }, { 1 }))
    local first, second = { column(1, 2) }, { column(10), column(20) }
    local _, back_first = nerv.apply(affine, { first })
    local _, back_second = nerv.apply(affine, { second })
    first[1]:fill(0)
    back_first({ ones_like(first) })
    near('an earlier call keeps its inputs', affine.ltp.correction_acc, 3)
    back_second({ ones_like(second) })
    near('gradients add up', affine.ltp.correction_acc, 33)

    local dropout, many = nerv.DropoutLayer('drop', gconf, h.dims({ 1 }, { 1 }, { dropout_rate = 0.5 })), Cu(64, 1)
    many:fill(1)
    near('not training by default', nerv.apply(dropout, { { many } })[1][1], many)
    local dropped, back = nerv.apply(dropout, { { many } }, { do_train = true })
    check.that('training drops', text(dropped[1]):find('0') and text(dropped[1]):find('2'))
    nerv.apply(dropout, { { many } }, { do_train = true })
    near('an earlier call keeps its noise', back({ { many } })[1][1], dropped[1][1])

    local embed = nerv.SelectLinearLayer('embed', gconf, h.dims({ 1 }, { 2 }, { vocab = 3 }))
    embed.do_train = true
    rejects('a bad id', function() nerv.apply(embed, { { column(7) } }) end, 'embed', '7')
    check.that('an error leaves the mode', embed.do_train)

    rejects('a matrix for a port', function() nerv.apply(affine, { many }) end, 'inputs[1]', 'list of sequences')
    rejects('a width', function() nerv.apply(affine, { { many, Cu(2, 3) } }) end, 'affine', 'inputs[1][2]', '2x3')
    rejects('ports', function() nerv.apply(affine, { X, X }) end, '2 ports')
    rejects('an option', function() nerv.apply(affine, { X }, { do_trian = true }) end, 'did you mean do_train')
    rejects('errors of other lengths', function() back_first({ { column(1) } }) end, 'output_errors[1][1] has 1 rows')
end)

check.group('misuses', function()
    local two = { dim_in = { 1, 1 }, clocks = { 'audio', 'text' } }
    local function made(equations, conf) return function() define(equations, conf) end end
    rejects('two clocks', made(function(_, x, y) return x + y end, two), "'audio'", "'text'")
    rejects('a stride', made(function(g, x) return g:concat(x, g:subsample(x, 2)) end), "'frames/2'")
    rejects('a state on two clocks', made(function(g, x, y)
        local state = g:state(1)
        return g:next(state, state + x), state + y
    end, two), "'audio'", "'text'")
    rejects('in a loop', made(function(g, x)
        local state = g:state(1)
        return g:next(state, g:time_mean(state + x))
    end), 'across time', 'loop')
    rejects('pooling twice', made(function(g, x) return g:last(g:time_sum(x)) end), 'last needs frames')
    rejects('no clock', made(function(g) return g:time_sum(g:bias('b', 1)) end, two), 'time_sum needs frames')
    rejects('a stride of 0', made(function(g, x) return g:subsample(x, 0) end), 'stride')
    rejects('half a shift', made(function(g, x) return g:shift(x, 0.5) end), 'shift')
    rejects('too few clocks', made(function(_, x) return x end, { dim_in = { 1, 1 }, clocks = { 'a' } }), '2 inputs')
    rejects('a wide loss', made(function(g, x) g:minimize('l', g:concat(x, x)) end), 'one column')
    rejects('a name twice', made(function(g, x) return g:minimize('l', x), g:report('l', x) end), 'declared twice')

    local sum = define(function(_, x, y) return x + y end, { dim_in = { 1, 1 } })
    rejects('unequal lengths', function() nerv.apply(sum, { { column(1) }, { column(1, 2) } }) end, 'ports 1 and 2')
    local speaker = define(function(_, x, y) return x + y end, { dim_in = { 1, 1 }, clocks = { 'a', 'sequence' } })
    rejects('two rows', function() nerv.apply(speaker, { { column(1) }, { column(1, 2) } }) end, 'port 2', 'has 2')
    local shift = define(function(g, x) return g:shift(x, 1) end)
    rejects('a direct call', function() shift:propagate({ column(1) }, { column(1) }) end, 'nerv.apply')

    local function graph(layers, edges, clocks)
        local repo = nerv.LayerRepo({}, nerv.ParamRepo(), sum.gconf)
        repo.layers = layers
        local conf = { dim_in = { 1, 1 }, dim_out = { 1 }, clocks = clocks, layer_repo = repo }
        conf.connections = h.edges(edges)
        return function() nerv.GraphLayer('graph', sum.gconf, conf) end
    end
    local both = '<input>[1] a[1]  <input>[2] a[2]  a[1] <output>[1]'
    rejects('a graph that mixes clocks', graph({ a = sum }, both, two.clocks), 'layer a', "'audio'", "'text'")
    rejects('frames for a sequence', graph({ a = speaker }, both), 'layer a', 'input 2', 'clocks')
    local loop = '<input>[1] a[1]  <input>[2] b[1]  a[1] b[2]  b[1] shift[1]  shift[1] a[2]@1  b[1] <output>[1]'
    rejects('a loop in a graph', graph({ a = sum, b = sum, shift = shift }, loop), 'layer shift', 'across time')
end)

check.done()
