-- g:batch_norm (docs/sequences.md), against values worked out by hand.
local h = nerv.include('helpers.lua')
local near, rejects, define, column = h.near, h.rejects, h.define, h.column

local TRAINING = { do_train = true }
--- The mean is 3 and the variance 3.5.
local X, SCALE = { column(1, 2, 3), column(), column(6) }, (3.5 + 1e-5) ^ -0.5
local KEPT = { 0.3, 0.9 + 0.1 * 14 / 3 }

local function norm(conf) return define(function(g, x) return g:batch_norm('n', x) end, conf) end

local function flat(sequences)
    local numbers = {}
    for _, m in ipairs(sequences) do check.flat(m, numbers) end
    return numbers
end

local function kept(layer) return flat({ layer.n_mean.trans, layer.n_variance.trans }) end

check.group('training', function()
    local layer = norm()
    near('it starts as the identity', h.weights(layer), { 0, 1, 0, 1 })
    local outputs, back = nerv.apply(layer, { X }, TRAINING)
    near('output', flat(outputs[1]), { -2 * SCALE, -SCALE, 0, 3 * SCALE })
    near('the kept variance is unbiased', kept(layer), KEPT)
    nerv.apply(layer, { { column(5) } })
    local errors = back({ { column(1, 0, 0), column(), column(0) } })
    local function error_at(own, centred) return SCALE * (own - 0.25 + 0.5 * centred * SCALE ^ 2) end
    near('error', flat(errors[1]), { error_at(1, -2), error_at(0, -1), error_at(0, 0), error_at(0, 3) })
    near('gradients', flat({ layer.n_gain.correction_acc, layer.n_bp.correction_acc }), { -2 * SCALE, 1 })
    layer:update()
    near('a repeated pass and the update leave the statistics', kept(layer), KEPT)

    for name, batch in pairs({ ['no rows'] = { column() }, ['one row'] = { column(7) }, NaN = { column(1, 0 / 0) } }) do
        nerv.apply(layer, { batch }, TRAINING)
        near(name .. ' leave the statistics', kept(layer), KEPT)
    end
    near('one row gives the bias', nerv.apply(layer, { { column(7) } }, TRAINING)[1][1], layer.n_bp.trans)
    local far = nerv.apply(norm(), { { column(1e6 + 1, 1e6 + 2, 1e6 + 3, 1e6 + 6) } }, TRAINING)
    near('a large mean costs no precision', far[1][1], flat(outputs[1]))
end)

check.group('the kept statistics', function()
    local function expect_kept(name, layer, options)
        layer.n_mean.trans:fill(2)
        layer.n_variance.trans:fill(0.25 - 1e-5)
        local outputs, back = nerv.apply(layer, { X }, options)
        near(name, flat(outputs[1]), { -2, 0, 2, 8 })
        near(name .. ': error', flat(back({ X })[1]), { 2, 4, 6, 12 })
        near(name .. ': they stay', kept(layer), { 2, 0.25 - 1e-5 })
    end
    expect_kept('outside training', norm())
    expect_kept('frozen', norm({ no_update_all = true }), TRAINING)
end)

check.group('clocks and networks', function()
    local pooled = define(function(g, x) return g:batch_norm('n', g:time_sum(x)) end)
    nerv.apply(pooled, { X }, TRAINING)
    near('a row for each sequence', kept(pooled), { 0.4, 0.9 + 0.1 * 12 })

    local layer = norm()
    local network = h.network(layer, 2, 3)
    local info = h.info(network, { 3, 1 })
    info.input[1] = { column(1, 6), column(2, 0 / 0), column(3, 0 / 0) }
    h.train(network, info)
    near('chunks leave their holes out', kept(layer), KEPT)
    network:find_fault()
    near('the search for NaN leaves the statistics', kept(layer), KEPT)
    info.new_seq, info.seq_length = {}, { 3, 0 }
    h.train(network, info)
    near('a row may continue', kept(layer)[1], 0.27 + 0.2)
    local traits = network:traits()
    check.that('any mini-batches suit it', not (traits.needs_whole or traits.looks_ahead))
    local text = network:explain()
    check.that('explain names it', text:find('the statistics of a batch normalisation') or text:find('no%-optimize'))
end)

check.group('misuse', function()
    local function fails(name, equations, ...) rejects(name, function() define(equations) end, ...) end
    fails('no name', function(g, x) return 1 * g:batch_norm(x) end, 'the name of batch_norm')
    fails('an option', function(g, x) return 1 * g:batch_norm('n', x, { eps = 1 }) end, 'no key eps')
    fails('in a loop', function(g, x)
        local state = g:state(1)
        return 1 * g:next(state, g:batch_norm('n', x + state))
    end, 'inside the recurrent loop')
    rejects('a direct call', function() norm():propagate({ column(1) }, { column(0) }) end, 'Network or nerv.apply')
end)

check.done()
