-- nerv.gradcheck accepts right layers of every kind, finds planted mistakes, and leaves no trace.
local helpers = nerv.include('helpers.lua')
local dims, gconf, QUIET = helpers.dims, helpers.gconf, { quiet = true }

local function expect(name, wanted, layer, options, ...)
    local is_right, report = nerv.gradcheck(layer, options or QUIET)
    check.that(name, is_right == wanted, report)
    for _, part in ipairs({ ... }) do check.that(name .. ': ' .. part, report:find(part, 1, true), report) end
end

local function accepts(name, layer, ...) expect(name, true, layer, nil, ...) end

local function catches(name, layer, ...) expect(name, false, layer, nil, ...) end

check.group('built-in layers', function()
    for _, case in ipairs({
        { 'Affine', { 3, 2 }, { 4 } }, { 'Relu', { 30 }, { 30 } }, { 'Softmax', { 4 }, { 4 } },
        { 'LSTM', { 3 }, { 4 } }, { 'GRU', { 3 }, { 4 }, { reversed = true } },
        { 'GRU', { 3 }, { 4 }, { pytorch = true } }, { 'GRU', { 3, 4 }, { 4 }, { pytorch = true } },
        { 'Dropout', { 5 }, { 5 }, { dropout_rate = 0.5 } }, { 'SelectLinear', { 1 }, { 4 }, { vocab = 500 } },
        { 'SelectLinear', { 1 }, { 4 }, { vocab = 2 } }, { 'SoftmaxCE', { 4, 1 }, { 1 }, { compressed = true } },
        { 'SoftmaxCE', { 4, 4 }, { 1 } }, { 'SoftmaxCE', { 4, 4 }, {} }, { 'MSE', { 3, 3 }, { 1 } },
        { 'MSE', { 3, 3 }, {} },
    }) do
        accepts(case[1], nerv[case[1] .. 'Layer']('it', gconf(), dims(case[2], case[3], case[4])), 'in f64')
    end
    accepts('on the host', nerv.AffineLayer('it', gconf({ use_cpu = true }), dims({ 2 }, { 2 })), 'in f64')
    accepts('a constant', nerv.BiasLayer('it', gconf(), dims({ 2 }, { 2 })), 'not checked: untrained')
    accepts('frozen', nerv.AffineLayer('it', gconf(), dims({ 2 }, { 2 }, { no_update_bp = true })), 'frozen')
    accepts('large', nerv.AffineLayer('it', gconf(), dims({ 100 }, { 50 })), 'it_ltp: ok, in 24 of 5000 entries')
end)

check.group('defined layers', function()
    accepts('clocks and a loss', helpers.define(function(g, x, words, class)
        local h = g:relu(g:affine('hidden', 4, g:subsample(x, 2)))
        local scores = g:affine('scores', 3, g:time_max(h), g:time_mean(g:dropout(words, 0.3)))
        g:minimize('ce', g:cross_entropy(scores, class))
        g:report('energy', g:rowsum(h))
    end, { dim_in = { 3, 2, 1 }, clocks = { 'audio', 'text', 'sequence' } }), 'input 2: ok', 'input 3: not checked')
    accepts('a logarithm', helpers.define(function(g, x) return g:log(x) end))
    local relu = helpers.define(function(g, x) return g:relu(x) end)
    expect('on a kink', true, relu, { quiet = true, inputs = { helpers.column(0, 1e-8, 2) } }, '3 of 3')
end)

check.group('graphs', function()
    local function on_cross_entropy(top, edges)
        return (helpers.graph(gconf(), {
            ['nerv.AffineLayer'] = { a = dims({ 3 }, { 4 }), b = dims({ 3 }, { 1 }) },
            ['nerv.SoftmaxCELayer'] = { ce = dims({ 4, 1 }, { 1 }, { compressed = true }) },
            [top] = { top = edges == '' and dims({ 1 }, { 1 }) or dims({ 1, 1 }, { 1 }, { lambda = { 1, 2 } }) },
        }, { 3, 1 }, { 1 }, '<input>[1] a[1]  a[1] ce[1]  <input>[2] ce[2]  ce[1] top[1] '
            .. 'top[1] <output>[1] ' .. edges))
    end
    accepts('a function of log p', on_cross_entropy('nerv.TanhLayer', ''))
    local mixed = on_cross_entropy('nerv.CombinerLayer', '<input>[1] b[1]  b[1] top[2]')
    accepts('a sum with log p', mixed)
    accepts('a Network', helpers.network(mixed, 2, 2))
end)

--- x W in one of NERV's styles. `conf.flaw` plants a mistake.
local Linear = nerv.class('CheckedLinear', 'nerv.Layer')

function Linear:__init(id, settings, conf)
    nerv.Layer.__init(self, id, settings, conf)
    self.ltp = self:find_param('ltp', conf, settings, nerv.LinearTransParam, { conf.dim_in[1], conf.dim_out[1] })
    self.flaw = conf.flaw
end

function Linear:propagate(input, output) output[1]:mul(input[1], self.ltp.trans, 1, 0) end

function Linear:back_propagate(bp_err, next_bp_err, input)
    next_bp_err[1]:mul(bp_err[1], self.ltp.trans, self.flaw == 'input' and -1 or 1, 0, 'N', 'T')
    self:gather(bp_err[1], input[1])
end

function Linear:gather() end

function Linear:gradient(err, input)
    local gradient = self.ltp.trans:create()
    gradient:mul(input, err, self.flaw == 'double' and 2 or 1, 0, 'T', 'N')
    if self.flaw == 'corner' then gradient[gradient:nrow() - 1][0] = 0.5 end
    return gradient
end

local Pending = nerv.class('CheckedPending', 'CheckedLinear')
function Pending:gather(err, input) self.ltp:back_propagate_by_gradient(self:gradient(err, input)) end
function Pending:update() self.ltp:update_by_err_input() end

local ByStep = nerv.class('CheckedByStep', 'CheckedLinear')
function ByStep:update(bp_err, input) self.ltp:update(self:gradient(bp_err[1], input[1])) end

local Bare = nerv.class('CheckedBare', 'CheckedLinear')
function Bare:gather(err, input) self.last = self:gradient(err, input) end
function Bare:update() self.ltp.trans:add(self.ltp.trans, self.last, 1, -self.gconf.lrate / self.gconf.batch_size) end

check.group('layers written in Lua', function()
    for _, Class in ipairs({ Pending, ByStep, Bare }) do
        local name = Class.__typename
        local function make(flaw, width)
            local conf = dims({ width or 3 }, { width or 2 }, { flaw = flaw })
            return Class('it', gconf({ momentum = 0.9, wcost = 0.1 }), conf)
        end
        accepts(name, make(), 'in f64', 'parameter it_ltp: ok')
        catches(name .. ', input', make('input'), 'wrong: input 1\n', 'Each is -1 times')
        catches(name .. ', parameter', make('double'), 'wrong: parameter it_ltp\n', 'Each is 2 times')
        catches(name .. ', one entry', make('corner'), 'At [2][0]')
        catches(name .. ', one entry of many', make('corner', 40), 'wrong: parameter it_ltp\n')
    end
    local Single = nerv.class('CheckedSingle', 'CheckedPending')
    function Single:propagate(input, output, _)
        local product = nerv.CuMatrixFloat(output[1]:nrow(), 2)
        Linear.propagate(self, input, { product })
        output[1]:copy_from(product)
    end
    accepts('f32 alone', Single('it', gconf(), dims({ 3 }, { 2 })), 'in f32')
    catches('f32 alone, flawed', Single('it', gconf(), dims({ 3 }, { 2 }, { flaw = 'double' })), 'in f32')

    local Entropy = nerv.class('CheckedEntropy', 'nerv.Layer')
    function Entropy:init() self.total_ce = 0 end
    function Entropy:propagate(input, output)
        self.p = input[1]:create()
        self.p:softmax(input[1])
        local logs = self.p:create()
        logs:log_elem(self.p)
        logs:mul_elem(logs, input[2])
        self.total_ce = self.total_ce - logs:rowsum():colsum()[0][0]
        if output[1] then output[1]:copy_from(logs:rowsum()) end
    end
    function Entropy:back_propagate(_, next_bp_err, input) next_bp_err[1]:add(self.p, input[2], 1, -1) end
    for _, dim_out in ipairs({ {}, { 1 } }) do
        local layer = Entropy('it', gconf(), dims({ 3, 3 }, dim_out))
        layer:init()
        accepts('a loss of 2015', layer, 'input 1: ok', 'input 2: not checked')
    end
end)

check.group('it leaves no trace', function()
    local function train(checks)
        math.randomseed(5)
        local graph, repo = helpers.graph(gconf({ momentum = 0.9 }), {
            ['nerv.LSTMLayer'] = { lstm = dims({ 3 }, { 3 }) }, ['nerv.DropoutLayer'] = { drop = dims({ 3 }, { 3 }) },
            CheckedPending = { own = dims({ 3 }, { 3 }) }, ['nerv.MSELayer'] = { mse = dims({ 3, 3 }, { 1 }) },
        }, { 3, 3 }, { 1 }, '<input>[1] lstm[1]  lstm[1] drop[1]  drop[1] own[1]  own[1] mse[1]  <input>[2] mse[2]'
            .. '  mse[1] <output>[1]')
        local network = helpers.network(graph, 2, 3)
        for _ = 1, 3 do
            helpers.backward(network, helpers.info(network))
            if checks then accepts('between the passes and the update', graph) end
            network:update()
        end
        return table.extend(helpers.weights(graph), { repo:get_layer('mse').total_mse, math.random() })
    end
    check.equal('the same training', table.concat(train(true), ' '), table.concat(train(false), ' '))
end)

check.group('misuse', function()
    local layer = nerv.TanhLayer('it', gconf(), dims({ 2 }, { 2 }))
    helpers.rejects('no layer', function() nerv.gradcheck(3) end, 'must be a layer')
    helpers.rejects('an option', function() nerv.gradcheck(layer, { entrys = 3 }) end, 'entrys', 'entries')
    helpers.rejects('a tolerance', function() nerv.gradcheck(layer, { tolerance = 0 }) end, 'tolerance')
    helpers.rejects('inputs', function() nerv.gradcheck(layer, { inputs = { helpers.column(1) } }) end, 'inputs[1]')
    check.equal('the layer keeps its type', layer.gconf.cumat_type, nil)
end)

check.done()
