-- nerv.import_torch and nerv.export_torch, against what tests/python/pytorch_cases.py has recorded of PyTorch.
-- Given a folder, it leaves its exports there for that script.
local helpers = nerv.include('helpers.lua')
local dims, rejects = helpers.dims, helpers.rejects

local function fixture(name) return check.dir .. '../files/pytorch/' .. name .. '.safetensors' end
local scratch, data = os.tmpname(), nerv.ParamRepo()
data:import(fixture('data'))

local function same(name, got, want) check.list(name, got, table.concat(want, ' ')) end

local function recorded(name) return data:get_param(name).trans end

--- Each of these two returns a function that makes a new model.
local function equations(dim_in, body) return function() return helpers.define(body, { dim_in = dim_in }) end end

local function graph(spec, dim_in, dim_out, edges)
    return function() return (helpers.graph(helpers.gconf(), spec, dim_in, dim_out, edges)) end
end

local function recurrent(operation, options)
    return equations({ 3 }, function(g, x) return g[operation](g, 'rnn', options.projection and 3 or 2, x, options) end)
end

--- The names and shapes of a file's tensors, as text.
local function contents(path)
    local file, list = assert(io.open(path, 'rb')), {}
    local low, high = file:read(8):byte(1, 2)
    for name, shape in file:read(low + 256 * high):gmatch('"([^"]+)":{"dtype":"%w+","shape":(%b[])') do
        list[#list + 1] = name .. shape
    end
    file:close()
    table.sort(list)
    return table.concat(list, ' ')
end

local function expect_outputs(label, case, model)
    local inputs, worst = {}, 0
    for port = 1, #model.dim_in do inputs[port] = { recorded(case .. '.in' .. port) } end
    local got, want = check.flat(nerv.apply(model, inputs)[1][1]), check.flat(recorded(case .. '.out'))
    for _, difference in ipairs(check.minus(want, got)) do worst = worst + math.abs(difference) end
    check.that(label, #got == #want and worst <= 1e-5, 'the differences add up to ' .. worst)
end

local count = 0

--- Imports a case, and exports it in the likeness of its file. Unless `needs_like`, it also exports it by itself.
local function agrees(case, make, options, needs_like)
    count = count + 1
    local model, label = make(), ('%s.%d'):format(case, count)
    nerv.import_torch(model, fixture(case), options)
    expect_outputs(label, case, model)
    for _, way in ipairs({ 'like', not needs_like and 'alone' or nil }) do
        local path = arg[1] and ('%s/%s.%s'):format(arg[1], label, way) or scratch
        local own = { like = way == 'like' and fixture(case) or nil }
        for key, value in pairs(options or {}) do own[key] = value end
        nerv.export_torch(model, path, own)
        check.equal(label .. ': tensors ' .. way, contents(path), contents(fixture((case:gsub('_once', '')))))
        local again = make()
        nerv.import_torch(again, path, options)
        expect_outputs(label .. ': again ' .. way, case, again)
    end
end

local function mlp(g, x) return g:linear('2', 2, g:tanh(g:affine('0', 4, x)), { bias = false }) end
local function tied(g, ids)
    local x = g:embed('words', 7, 3, ids)
    return g:matmul(x, x.table, 'T') + g:bias('bias', 7)
end
local TIED = { names = { ['head.bias'] = 'bias' }, tied = { ['head.weight'] = 'words.weight' } }

local function tied_graph()
    local gconf = helpers.gconf()
    local words = nerv.SelectLinearLayer('words', gconf, dims({ 1 }, { 3 }, { vocab = 7 }))
    local head = nerv.AffineLayer('head', gconf, dims({ 3 }, { 7 }, { transposed = true, ltp = words.ltp }))
    local repo = nerv.LayerRepo({}, nerv.ParamRepo(), gconf)
    repo.layers = { words = words, head = head }
    return (helpers.graph(gconf, repo, { 1 }, { 7 }, '<input>[1] words[1] words[1] head[1] head[1] <output>[1]'))
end

check.group('linear maps and embeddings', function()
    agrees('linear', function() return nerv.AffineLayer('alone', helpers.gconf(), dims({ 3 }, { 3 })) end)
    agrees('linear', equations({ 3 }, function(g, x) return g:linear('fc', 3, g:split(x, { 1, 2 })) end),
        { names = { [''] = 'fc' } })
    for _, case in ipairs({ 'mlp', 'mlp_f64', 'mlp_f16', 'mlp_bf16' }) do agrees(case, equations({ 3 }, mlp)) end
    agrees('mlp', graph({
        ['nerv.AffineLayer'] = { hidden = dims({ 3 }, { 4 }, { activation = 'nerv.TanhLayer' }) },
        ['nerv.ProjectionLayer'] = { top = dims({ 4 }, { 2 }) },
    }, { 3 }, { 2 }, '<input>[1] hidden[1] hidden[1] top[1] top[1] <output>[1]'),
        { names = { [0] = 'hidden', [2] = 'top' } })
    for _, case in ipairs({ 'tied', 'tied_once' }) do
        agrees(case, equations({ 1 }, tied), TIED)
        agrees(case, tied_graph)
    end
    local model = equations({ 1 }, tied)()
    nerv.import_torch(model, fixture('tied_once'), { names = TIED.names })
    expect_outputs('a tie that only the file tells of', 'tied_once', model)
end)

check.group('recurrent layers', function()
    agrees('lstm', recurrent('blstm', { layers = 2, weight_dropout = 0.5 }))
    agrees('lstm_projected', recurrent('blstm', { layers = 2, projection = 2 }))
    agrees('lstm_no_bias', recurrent('lstm', {}), nil, true)
    agrees('lstm_no_bias', recurrent('lstm', { layers = 1 }), nil, true)
    agrees('lstm_cell', recurrent('lstm', {}), nil, true)
    agrees('lstm_list', recurrent('blstm', { layers = 2 }), { names = { ['rnns.0'] = 'rnn1', ['rnns.1'] = 'rnn2' } })
    agrees('gru', recurrent('bgru', { layers = 2, pytorch = true }))
    agrees('gru_no_bias', recurrent('gru', { pytorch = true }), nil, true)
    agrees('gru_cell', recurrent('gru', { pytorch = true }), nil, true)
    agrees('gru_cell', graph({ ['nerv.GRULayer'] = { rnn = dims({ 3, 2 }, { 2 }, { pytorch = true }) } }, { 3 }, { 2 },
        '<input>[1] rnn[1] rnn[1] rnn[2]@1 rnn[1] <output>[1]'))
    agrees('lstm_cell', graph({ ['nerv.LSTMLayer'] = { rnn = dims({ 3, 2, 2 }, { 2, 2 }, { peephole = false }) } },
        { 3 }, { 2 }, '<input>[1] rnn[1] rnn[1] rnn[2]@1 rnn[2] rnn[3]@1 rnn[1] <output>[1]'))
    agrees('rnn_cell', function()
        return nerv.RNNLayer('rnn', helpers.gconf(), dims({ 3 }, { 4 }, { activation = nerv.ReluLayer }))
    end, nil, true)
    local function rnn(width) return dims({ width }, { 2 }, { activation = 'nerv.TanhLayer' }) end
    agrees('rnn', graph({
        ['nerv.RNNLayer'] = { a = rnn(3), b = rnn(2) },
    }, { 3 }, { 2 }, '<input>[1] a[1] a[1] b[1] b[1] <output>[1]'), { names = { rnn = { 'a', 'b' } } })

    nerv.define('nerv.SideBySide', function(g, a, b) return g:concat(a, b) end)
    local function lstm(dim_in, reversed) return dims(dim_in, { 2 }, { peephole = false, reversed = reversed }) end
    agrees('lstm', graph({
        ['nerv.LSTMLayer'] = {
            f1 = lstm({ 3 }), b1 = lstm({ 3 }, true), f2 = lstm({ 2, 2 }), b2 = lstm({ 2, 2 }, true),
        },
        ['nerv.SideBySide'] = { both = { dim_in = { 2, 2 } } },
    }, { 3 }, { 4 }, [[<input>[1] f1[1] <input>[1] b1[1] f1[1] f2[1] b1[1] f2[2] f1[1] b2[1] b1[1] b2[2]
        f2[1] both[1] b2[1] both[2] both[1] <output>[1] ]]), { names = { rnn = { 'f1', 'b1', 'f2', 'b2' } } })
end)

check.group('convolutions and norms', function()
    agrees('over_time', equations({ 2 }, function(g, x)
        x = g:relu(g:batch_norm('norm', g:conv('conv', 4, x, { kernel = 3, stride = 2, dilation = 2, bias = false })))
        return g:conv('point', 3, g:depthwise('depth', x, { kernel = 2, causal = true }), { kernel = 1 })
    end))
    agrees('image', graph({
        ['nerv.Conv2DLayer'] = {
            c1 = dims({ 32 }, { 36 }, { shape = { 2, 4, 4 }, channels = 3, kernel = { 2, 3 }, padding = { 0, 1 } }),
            c3 = dims({ 36 }, { 12 }, { shape = { 3, 3, 4 }, channels = 2, kernel = 2 }),
        },
        ['nerv.ReluLayer'] = { relu = dims({ 36 }, { 36 }) },
        ['nerv.AffineLayer'] = { c5 = dims({ 12 }, { 2 }) },
    }, { 32 }, { 2 }, '<input>[1] c1[1] c1[1] relu[1] relu[1] c3[1] c3[1] c5[1] c5[1] <output>[1]'),
        { names = { ['*'] = 'c*' } }, true)
    agrees('norms', equations({ 4 }, function(g, x)
        return g:rms_norm('rms', g:matmul(g:layer_norm('norm', x + g:bias('shift', 4)), g:weight('mix', 4, 3)))
    end), nil, true)
end)

check.group('attention', function()
    local function multihead(g, x, memory) return g:multihead('attn', x, { heads = 2, memory = memory }) end
    agrees('attention_no_bias', equations({ 4 }, multihead), nil, true)
    agrees('attention_linears', equations({ 4 }, multihead), nil, true)
    agrees('attention_across', equations({ 4, 4 }, multihead))
    agrees('attention_narrow', equations({ 4, 3 }, multihead))
    agrees('attention_separate', equations({ 4, 3, 2 }, function(g, q, k, v)
        q, k, v = g:linear('q', 4, q), g:linear('k', 4, k), g:linear('v', 4, v)
        return g:linear('o', 4, g:attention(q, k, v, { heads = 2 }))
    end), { names = { attn = { 'q', 'k', 'v', 'o' } } })

    local Block = nerv.define('nerv.EncoderBlock', function(g, x)
        x = g:layer_norm('norm1', x + g:multihead('attention', x, { heads = 2 }))
        return g:layer_norm('norm2', x + g:linear('linear2', 4, g:relu(g:linear('linear1', 6, x))))
    end)
    agrees('transformer', equations({ 4 }, function(g, x)
        return g:layer(Block, 'block1', {}, g:layer(Block, 'block0', {}, x))
    end), { names = { ['layers.*'] = 'block*', ['layers.*.self_attn'] = 'block*.attention' } })
end)

--- The import must raise with those words, and change nothing.
local function refuses(name, case, make, options, ...)
    local model = make()
    local before = helpers.weights(model)
    rejects(name, function() nerv.import_torch(model, fixture(case), options) end, ...)
    same(name .. ': unchanged', helpers.weights(model), before)
end

check.group('what does not fit', function()
    local plain = equations({ 3 }, mlp)
    refuses('both sides', 'linear', plain, nil, 'no tensor 0.weight, 0.bias, 2.weight', 'no place for bias, weight')
    refuses('a deeper file', 'lstm', recurrent('blstm', {}), nil, 'rnn.bias_hh_l1,', 'rnn.weight_ih_l1_reverse')
    refuses('a projection', 'lstm_projected', recurrent('blstm', { layers = 2 }), nil, 'weight_hr_l0',
        'rnn.weight_ih_l0 is 12 x 3 where the model needs 8 x 3')
    refuses('a bias too many', 'mlp', equations({ 3 }, function(g, x) return g:linear('2', 2, g:linear('0', 4, x)) end),
        nil, 'no tensor 2.bias')
    refuses('an RMSNorm', 'norms', equations({ 3 }, function(g, x) return g:layer_norm('rms', x) end), nil, 'rms.bias')
    refuses('our GRU', 'gru', recurrent('bgru', { layers = 2 }), nil, 'rnn2.backward', 'pytorch = true')
    refuses('peepholes', 'lstm_cell', recurrent('lstm', { peephole = true }), nil, 'rnn has', 'peephole = false')
    refuses('one way back', 'lstm_cell', recurrent('lstm', { reversed = true }), nil, 'rnn is reversed')
    refuses('a sigmoid', 'rnn_cell', function() return nerv.RNNLayer('rnn', {}, dims({ 3 }, { 4 })) end, nil, 'Sigmoid')
    refuses('rotary', 'attention_no_bias', equations({ 4 }, function(g, x)
        return g:multihead('attn', x, { rotary = true })
    end), nil, 'attn has rotary')
    refuses('a misspelt layer', 'tied', tied_graph, { names = { words = 'wrods' } }, 'wrods', 'did you mean words')
    refuses('a misspelt option', 'mlp', plain, { name = {} }, 'did you mean names')
    refuses('a list of unlike layers', 'tied', tied_graph, { names = { x = { 'words', 'head' } } }, 'of one kind')
    refuses('a tie that is not told', 'tied', equations({ 1 }, tied), { names = TIED.names }, 'head.weight', 'tied')

    local untied = equations({ 1 }, function(g, ids) return g:linear('head', 7, g:embed('words', 7, 3, ids)) end)()
    nerv.export_torch(untied, scratch)
    for _, use in ipairs({ { tied_graph() }, { equations({ 1 }, tied)(), TIED } }) do
        local before = helpers.weights(use[1])
        rejects('untied', function() nerv.import_torch(use[1], scratch, use[2]) end, 'head.weight', 'differs from')
        same('untied: unchanged', helpers.weights(use[1]), before)
    end
    rejects('a bias that would be lost', function()
        nerv.export_torch(recurrent('gru', { pytorch = true })(), scratch, { like = fixture('gru_no_bias') })
    end, 'rnn.bias_ih_l0')
    for _, name in ipairs({ 'zipped.pt', 'legacy.bin' }) do
        local path = check.dir .. '../files/pytorch/' .. name
        rejects(name, function() nerv.import_torch(untied, path) end, name, 'save_model')
        rejects(name, function() nerv.export_torch(untied, scratch .. name) end, 'name it .safetensors')
        rejects(name, function() nerv.ParamRepo():import(path) end, name, 'save_model')
    end
end)

check.group('options', function()
    local model, other = equations({ 3 }, mlp)(), equations({ 3 }, mlp)()
    local top = check.flat(model['2_ltp'].trans)
    nerv.import_torch(helpers.network(model, 1, 1), fixture('mlp'), { ignore = { '2' } })
    same('what is ignored stays', check.flat(model['2_ltp'].trans), top)

    for _, dtype in ipairs({ 'f16', 'bf16', 'f64' }) do
        nerv.import_torch(model, fixture('mlp_' .. dtype))
        nerv.export_torch(model, scratch, { dtype = dtype, prefix = 'module' })
        local text = nerv.read_file(scratch)
        check.that(dtype, text:find('"module.0.bias":{"dtype":"' .. dtype:upper(), 1, true))
        nerv.import_torch(other, scratch, { prefix = 'module.' })
        same(dtype .. ' comes back', helpers.weights(other), helpers.weights(model))
    end
    model['0_bp'].trans:fill(1e6)
    rejects('beyond f16', function() nerv.export_torch(model, scratch, { dtype = 'f16' }) end, '0.bias', 'f16')
    check.equal('the old file stays', contents(scratch), 'module.0.bias[4] module.0.weight[4,3] module.2.weight[2,4]')
end)

check.group('the two forms of GRU', function()
    for _, pytorch in ipairs({ true, false }) do
        local saved = recurrent('gru', { pytorch = pytorch })():get_params()
        local function body(g, x) return g:gru('rnn', 2, x, { pytorch = not pytorch }) end
        local words = (pytorch and 'with' or 'without') .. ' pytorch = true'
        rejects('made on the other', function() helpers.define(body, { dim_in = { 3 }, pr = saved }) end, words)
        local layer = helpers.define(body, { dim_in = { 3 } })
        layer.lconf.pr = saved
        rejects('bound to the other', function() layer:bind_params() end, 'defined.rnn', words)
    end
end)

os.remove(scratch)
check.done()
