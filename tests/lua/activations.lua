-- The options of AffineLayer and RNNLayer, and the parts of recurrent layers (docs/layers.md).
local h = nerv.include('helpers.lua')
local Cu, near, rejects, dims = h.Cu, h.near, h.rejects, h.dims

local Own = nerv.class('nerv.OwnTanhLayer', 'nerv.Layer')
function Own.propagate(_, input, output) output[1]:tanh(input[1]) end
function Own.back_propagate(_, bp_err, next_bp_err, _, output) next_bp_err[1]:tanh_grad(bp_err[1], output[1]) end

local function in_network(layer)
    local network = h.network(layer, 2, 3)
    local info = h.info(network, { 3, 2 })
    h.train(network, info)
    h.train(network, info)
    return check.flat(info.output[1][2], check.flat(info.err_output[1][1], h.weights(layer)))
end

local function directly(layer)
    local input, output = { h.random(2, 3, 'x') }, { Cu(2, 2) }
    local bp_err, next_bp_err = { h.random(2, 2, 'e') }, { Cu(2, 3) }
    layer:init(2)
    layer:propagate(input, output)
    layer:back_propagate(bp_err, next_bp_err, input, output)
    layer:update(bp_err, input, output)
    return check.flat(output[1], check.flat(next_bp_err[1], h.weights(layer)))
end

check.group('an activation', function()
    local function apart()
        return (h.graph(h.gconf(), { ['nerv.AffineLayer'] = { a = dims({ 3 }, { 2 }) },
            ['nerv.TanhLayer'] = { b = dims({ 2 }, { 2 }) } }, { 3 }, { 2 },
            '<input>[1] a[1]  a[1] b[1]  b[1] <output>[1]'))
    end
    local function rnn(activation, reversed)
        return nerv.RNNLayer('r', h.gconf(), dims({ 3 }, { 2 }, { activation = activation, reversed = reversed }))
    end
    for k, activation in ipairs({ 'nerv.TanhLayer', nerv.TanhLayer, 'nerv.OwnTanhLayer', Own }) do
        local function joined()
            return nerv.AffineLayer('a', h.gconf(), dims({ 3 }, { 2 }, { activation = activation }))
        end
        near('called directly ' .. k, directly(joined()), directly(apart()))
        near('in a Network ' .. k, in_network(joined()), in_network(apart()))
        near('of an RNNLayer ' .. k, in_network(rnn(activation)), in_network(rnn('nerv.TanhLayer')))
    end
    near('of a reversed RNNLayer', in_network(rnn(Own, true)), in_network(rnn('nerv.TanhLayer', true)))
    rejects('no class', function() rnn(print) end, 'layer r', 'activation')

    nerv.define('nerv.GainLayer', function(g, x) return x * g:bias('gain', x.width) end)
    local layer = nerv.AffineLayer('a', h.gconf(), dims({ 3 }, { 2 }, { activation = nerv.GainLayer }))
    local gain = layer:get_params():get_param('a.activation_gain').trans
    local before = gain[0][0]
    in_network(layer)
    check.that('its own parameters are listed and trained', gain[0][0] ~= before)
end)

check.group('no_bias and param_type', function()
    local conf = dims({ 2 }, { 2 }, { no_bias = true, param_type = { 'D' } })
    local layer, y = nerv.AffineLayer('a', h.gconf(), conf), Cu(1, 2)
    layer.ltp.trans:fill(0.5)
    layer:propagate({ h.matrix({ { 1, 3 } }) }, { y })
    near('only the diagonal counts', y, { 0.5, 1.5 })
    check.that('there is no bias', layer.bp == nil and not layer:get_params():has_param('a_bp'))
end)

check.group('the gates of an LSTM', function()
    local graph, repo = h.graph(h.gconf(), { ['nerv.LSTMLayer'] = { lstm = dims({ 3 }, { 2 }) } }, { 3 }, { 2 },
        '<input>[1] lstm[1]  lstm[1] <output>[1]')
    local lstm = repo:get_layer('lstm')
    local gate, bias = lstm:get_sublayer('lstm.forgetGate'), lstm:get_params():get_param('lstm.forgetGate_bp')
    check.that('by the whole id, by name, and from a graph', gate.bp == bias
        and lstm:get_sublayer('forgetGate').bp == bias
        and graph:get_sublayer('lstm.forgetGate'):get_params():get_param(bias.id) == bias)
    gate.bp = lstm:get_sublayer('inputGate').bp
    check.equal('a parameter can be replaced', lstm:get_params():has_param(bias.id), false)
    rejects('an override', function() gate.propagate = print end, 'lstm.forgetGate', 'propagate')
    rejects('an unknown gate', function() lstm:get_sublayer('lstm.forgetGat') end, 'did you mean lstm.forgetGate?')
end)

check.done()
