-- The working matrices of the layers of 2015, and the fields and methods that recipes change (docs/porting.md).
local h = nerv.include('helpers.lua')
local Cu, near, rejects, dims = h.Cu, h.near, h.rejects, h.dims

local function softmax_of(scores)
    local m = scores:create()
    m:softmax(scores)
    return m
end

local function product(input, err)
    local m = Cu(input:ncol(), err:ncol())
    m:mul(input, err, 1, 0, 'T', 'N')
    return m
end

local function scores_of(affine, x)
    local m = x * affine.ltp.trans
    m:add_row(affine.bp.trans, 1)
    return m
end

local function times(m, factor)
    local scaled = m:create()
    scaled:add(m, m, factor, 0)
    return scaled
end

--- An affine map and a loss, whose second input is as wide as the scores.
local function classifier(loss, affine)
    local graph, repo = h.graph(h.gconf(), {
        [affine or 'nerv.AffineLayer'] = { a = dims({ 3 }, { 2 }) },
        [loss] = { loss = dims({ 2, 2 }, { 1 }) },
    }, { 3, 2 }, { 1 }, '<input>[1] a[1]  a[1] loss[1]  <input>[2] loss[2]  loss[1] <output>[1]')
    return graph, repo:get_layer('a'), repo:get_layer('loss')
end

local function with_method(owner, name, method, body)
    local own = rawget(owner, name)
    owner[name] = method
    local ok, problem = pcall(body)
    rawset(owner, name, own)
    assert(ok, problem)
end

check.group('SoftmaxCELayer called directly', function()
    local layer, x, label = nerv.SoftmaxCELayer('ce', h.gconf(), dims({ 2, 2 }, {})), h.matrix({ { 0, math.log(3) } }),
        h.matrix({ { 0, 1 } })
    check.equal('compressed is false by default', layer.compressed, false)
    layer:init(1)
    layer:propagate({ x, label }, {})
    check.equal('nothing is made before it is read', rawget(layer, 'softmax'), nil)
    near('softmax', layer.softmax, { 0.25, 0.75 })
    near('ce', layer.ce, { 0, math.log(0.75) })
    local held, err = layer.softmax, Cu(1, 2)
    layer:propagate({ Cu(1, 2), label }, {})
    near('a matrix that is held follows the passes', held, { 0.5, 0.5 })
    held[0][0] = 0.125
    layer:back_propagate({}, { err }, { x, label }, {})
    near('the backward pass starts from it', err, { 0.125, -0.5 })
    layer:init(4)
    check.equal('init sizes it', layer.softmax:nrow(), 4)
end)

check.group('subclasses', function()
    local Cold = nerv.class('nerv.ColdLayer', 'nerv.SoftmaxCELayer')
    function Cold:propagate(input, output)
        nerv.SoftmaxCELayer.propagate(self, { times(input[1], 2), input[2] }, output)
    end
    local layer, x, label, err = Cold('ce', h.gconf(), dims({ 2, 2 }, {})), h.matrix({ { 0, math.log(3) } }),
        h.matrix({ { 0, 1 } }), Cu(1, 2)
    layer:propagate({ x, label }, {})
    layer:back_propagate({}, { err }, { x, label }, {})
    near('the inherited backward pass has the softmax of the forward pass', err, { 0.1, -0.1 })

    local Huber = nerv.class('nerv.HuberLayer', 'nerv.MSELayer')
    function Huber:propagate(input, output)
        nerv.MSELayer.propagate(self, input, output)
        self.diff:clip(-0.25, 0.25)
    end
    local Reading = nerv.class('nerv.ReadingLayer', 'nerv.MSELayer')
    function Reading:back_propagate(bp_err, next_bp_err)
        next_bp_err[1]:copy_from(self.diff)
        next_bp_err[1]:clip(-0.25, 0.25)
        next_bp_err[1]:scale_rows_by_col(bp_err[1])
    end
    for _, Class in ipairs({ Huber, Reading }) do
        local network = h.network(Class('loss', h.gconf(), dims({ 2, 2 }, { 1 })), 2, 3)
        local info = h.info(network)
        h.backward(network, info)
        for t = 1, 3 do
            local want = info.input[1][t] - info.input[2][t]
            want:clip(-0.25, 0.25)
            want:scale_rows_by_col(info.err_input[1][t])
            near(Class.__typename .. ' has the diff of step ' .. t, info.err_output[1][t], want)
        end
    end

    local Clipped = nerv.class('nerv.ClippedLayer', 'nerv.AffineLayer')
    function Clipped:update(bp_err, input)
        self.ltp_grad:mul(input[1], bp_err[1], 1, 0, 'T', 'N')
        self.ltp:update(self.ltp_grad)
        self.bp:update(bp_err[1]:colsum())
    end
    local own, plain = classifier('nerv.MSELayer', 'nerv.ClippedLayer'), classifier('nerv.MSELayer')
    h.train(h.network(own, 2, 1))
    h.train(h.network(plain, 2, 1))
    near('an update that works in ltp_grad', h.weights(own), h.weights(plain))

    local Counting = nerv.class('nerv.CountingLayer', 'nerv.MSELayer')
    local counting = Counting('loss', h.gconf(), dims({ 2, 2 }, {}))
    counting.mse, counting.scale = 7, 3
    counting:init(1)
    counting:propagate({ h.matrix({ { 2, 0 } }), Cu(1, 2) }, {})
    near("a recipe's own fields of those names stay", { counting.mse, counting.scale, counting.total_mse }, { 7, 3, 2 })
end)

check.group('MSELayer', function()
    local layer, err = nerv.MSELayer('mse', h.gconf(), dims({ 2, 2 }, {})), Cu(1, 2)
    local input = { h.matrix({ { 3, 1 } }), h.matrix({ { 1, 2 } }) }
    layer:init(1)
    layer:propagate(input, {})
    near('diff, mse, mse_sum and scale', check.flat(layer.mse_sum, check.flat(layer.mse, check.flat(layer.diff,
        { layer.scale }))), { 0.5, 2, -1, 4, 1, 2.5 })
    layer.scale = 1
    layer:propagate(input, {})
    layer:back_propagate({}, { err }, input, {})
    near('another scale', check.flat(err, { layer.total_mse }), { 7.5, 4, -2 })
    layer:init(1)
    check.equal('init puts the scale back', layer.scale, 0.5)
end)

check.group('gradients and sums of direct calls', function()
    local layer, x, err = nerv.AffineLayer('a', h.gconf(), dims({ 3 }, { 2 })), h.random(2, 3, 'x'), h.random(2, 2, 'e')
    layer:update({ err }, { x }, {})
    near('ltp_grad', layer.ltp_grad, product(x, err))
    layer:init(2)
    layer:back_propagate({ x * Cu(3, 2) + err + err }, {}, { x }, {})
    layer:update()
    near('ltp_grad of a pending sum', layer.ltp_grad, times(product(x, err), 2))

    local late = nerv.AffineLayer('late', h.gconf(), dims({ 3 }, { 2 }))
    late:update({ err }, { x }, {})
    late:propagate({ x }, { Cu(2, 2) })
    rejects('a first read that comes too late', function() return late.ltp_grad, 1 end, 'layer late', 'ltp_grad')

    local recurrent = nerv.AffineRecurrentLayer('r', h.gconf(), dims({ 2, 2 }, { 2 }))
    local state, back = h.random(2, 2, 'h'), { Cu(2, 2), Cu(2, 2) }
    recurrent:update({ err }, { err, state }, {})
    near('ltp_hh_grad', recurrent.ltp_hh_grad, product(state, err))
    recurrent.clip = 1e-3
    recurrent:back_propagate({ err }, back, { err, state }, {})
    near('clip is read at each call', math.abs(back[2][0][0]) * 1000, 1)

    local combiner, y = nerv.CombinerLayer('c', h.gconf(), dims({ 2 }, { 2, 2 }, { lambda = { 1 } })), Cu(2, 2)
    combiner:back_propagate({ err, state }, back, { err }, {})
    near('sum', combiner.sum, err + state)
    combiner.lambda[1] = 3
    combiner:propagate({ err }, { y, Cu(2, 2) })
    near('lambda is read at each call', y, times(err, 3))
end)

check.group('layers that a Network has compiled', function()
    for _, lengths in ipairs({ { 3, 3 }, { 1, 2 } }) do
        local last = lengths[2]
        local graph, affine, loss = classifier('nerv.SoftmaxCELayer')
        local network = h.network(graph, 2, 3)
        local info = h.info(network, lengths)
        local want, before = softmax_of(scores_of(affine, info.input[1][last])), times(affine.ltp.trans, 1)
        h.train(network, info)
        near('softmax, first read after the update', loss.softmax[1], want[1])
        near('ltp_grad', times(affine.ltp_grad, 0.25), before - affine.ltp.trans)
        want, before = softmax_of(scores_of(affine, info.input[1][last])), times(affine.ltp.trans, 1)
        h.train(network, info)
        near('softmax follows', loss.softmax[1], want[1])
        near('ltp_grad follows', times(affine.ltp_grad, 0.25), before - affine.ltp.trans)
        network:propagate()
        loss.softmax:fill(0)
        rejects('a change between the passes', function() network:back_propagate() end, 'layer loss', 'softmax')

        graph, affine, loss = classifier('nerv.MSELayer')
        network = h.network(graph, 2, 3)
        want = scores_of(affine, info.input[1][last]) - info.input[2][last]
        h.train(network, info)
        near('diff', loss.diff[1], want[1])
    end
end)

check.group('changes after a Network has been compiled', function()
    local function accumulator()
        local graph, repo = h.graph(h.gconf(), { ['nerv.CombinerLayer'] = {
            c = dims({ 1, 1 }, { 1, 1 }, { lambda = { 1, 1 } }),
        } }, { 1 }, { 1 }, '<input>[1] c[1]  c[2] c[2]@1  c[1] <output>[1]')
        local network = h.network(graph, 1, 1)
        local info = h.info(network)
        info.input[1][1]:fill(1)
        return repo:get_layer('c'), function(length)
            info.seq_length = { length or 1 }
            h.train(network, info)
            return info.output[1][1][0][0]
        end, info
    end
    local combiner, step, info = accumulator()
    local mask = combiner.gconf.mask[1]
    step()
    combiner.lambda = { 10, 2 }
    check.equal('lambda, with the state carried over', step(), 12)
    rejects('sum was not kept', function() return combiner.sum, 1 end, 'layer c', 'sum')
    combiner.sum = Cu(1, 1)
    check.equal('a layer with a sum gives the same', step(), 34)
    near('and keeps that', combiner.sum, info.err_input[1][1])
    step(0)
    check.equal('a mask that the recipe holds stays current', mask[0][0], 0)

    local graph, repo = h.graph(h.gconf(), { ['nerv.CombinerLayer'] = { c = dims({ 2 }, { 2 }, { lambda = { 1 } }) } },
        { 2 }, { 2 }, '<input>[1] c[1]  c[1] <output>[1]')
    local network = h.network(graph, 2, 1)
    info = h.info(network)
    for _, lambda in ipairs({ 1, 3, -2 }) do
        repo:get_layer('c').lambda[1] = lambda
        if lambda == 3 then network:epoch_init() end
        h.train(network, info)
        near('lambda, changed in place', info.output[1][1], times(info.input[1][1], lambda))
        near('and in the errors', info.err_output[1][1], times(info.err_input[1][1], lambda))
    end

    combiner, step = accumulator()
    local calls = 0
    step()
    function combiner:propagate(...)
        calls = calls + 1
        nerv.CombinerLayer.propagate(self, ...)
    end
    near('an override on the instance', { step(), calls }, { 2, 1 })
end)

check.group('overrides of what NERV calls', function()
    local function trained()
        local graph, affine = classifier('nerv.MSELayer')
        graph.gconf.wcost = 0.1
        h.train(h.network(graph, 2, 1))
        return check.flat(affine.ltp.trans)
    end
    local want, update, seen = trained(), nerv.MatrixParam.update, {}
    with_method(nerv.MatrixParam, 'update', function(self, gradient)
        seen[#seen + 1] = self.id
        update(self, gradient)
    end, function() near("MatrixParam's update, and then the decay", trained(), want) end)
    check.list('it is called for weights too', seen, 'a_ltp a_bp')

    with_method(nerv.Layer, 'check_dim_len', function(self, inputs, outputs) seen = { self.id, inputs, outputs } end,
        function() nerv.MSELayer('mse', h.gconf(), dims({ 2, 2 }, { 1 })) end)
    check.list('check_dim_len', seen, 'mse 2 1')

    local sigmoid = nerv.SigmoidLayer('s', h.gconf(), dims({ 1 }, { 1 }))
    local network = h.network(sigmoid, 2, 1)
    sigmoid:propagate({ Cu(2, 1) }, { Cu(2, 1) })
    with_method(Cu, 'sigmoid', function() end, function()
        rejects('a matrix method', function() sigmoid:propagate({ Cu(2, 1) }, { Cu(2, 1) }) end, 'layer s',
            'nerv.CuMatrixFloat.sigmoid')
        rejects('in a Network', function() h.train(network) end, 'layer s', 'nerv.CuMatrixFloat.sigmoid')
    end)
    with_method(Cu, 'add', function(self) self:fill(7) end, function() near('+ calls add', Cu(1, 1) + Cu(1, 1), 7) end)
    with_method(Cu, 'mul', function(self) self:fill(7) end, function() near('* calls mul', Cu(1, 1) * Cu(1, 1), 7) end)
    with_method(Cu, 'copy_toh', function(_, m) m:fill(7) end,
        function() near('copy_toh', Cu(1, 1):new_to_host(), 7) end)

    local shared, params = nerv.AffineLayer('shared', h.gconf(), dims({ 1 }, { 1 })), nerv.ParamRepo()
    function params.get_param(_, id) return shared[id] end
    local spec = { ['nerv.AffineLayer'] = { a = { { ltp = 'ltp' }, dims({ 1 }, { 1 }) } } }
    local repo = nerv.LayerRepo(spec, params, h.gconf())
    check.equal("a repo's get_param", repo:get_layer('a').ltp, shared.ltp)
    function repo.get_layer() return shared end
    local graph = h.graph(h.gconf(), repo, { 1 }, { 1 }, '<input>[1] alias[1]  alias[1] <output>[1]')
    check.equal("a repo's get_layer", graph.layers.alias.layer, shared)
    local add, added = nerv.ParamRepo.add, {}
    with_method(nerv.ParamRepo, 'add', function(self, id, param)
        added[#added + 1] = id
        add(self, id, param)
    end, function() nerv.ParamRepo.merge({ shared:get_params() }) end)
    check.list('merge calls add', added, 'shared_bp shared_ltp')
end)

check.group("a parameter's copy", function()
    local Pair = nerv.class('nerv.PairParam', 'nerv.Param')
    function Pair:copy(copier)
        local copy = Pair(self.id, self.gconf)
        copy.parts = { copier(self.parts[1]) }
        return copy
    end
    local pair = Pair('pair', h.gconf())
    pair.parts = { h.matrix({ { 5 } }) }
    local copy = nerv.ParamRepo({ pair }):copy(nerv.ParamRepo.LOC_TYPES.ON_HOST):get_param('pair')
    pair.parts[1]:fill(0)
    check.list('is called with a copier', { copy.parts[1].__typename, copy.parts[1][0][0] }, 'nerv.MMatrixFloat 5')
end)

check.group('chunks that are written by hand', function()
    local path, gconf = os.tmpname(), h.gconf()
    local file, ids = nerv.ChunkFile(path, 'w'), {}
    file:write_chunkdata({ id = 'w', type = 'nerv.BiasParam', note = 'kept' },
        { write = function(_, handle) h.matrix({ { 1, 2 } }):save(handle) end })
    function file:write_chunkdata(metadata, writer)
        ids[#ids + 1], metadata.info = metadata.id, { by = 'override' }
        self._write_chunkdata(self.handle, table.tostring(metadata), writer)
    end
    file:write_chunk(nerv.AffineLayer('a', gconf, dims({ 1 }, { 1 })).bp)
    file:close()
    file = nerv.ChunkFile(path, 'r')
    near('write_chunkdata', file:read_chunk('w', gconf).trans, { 1, 2 })
    check.list('its metadata, and an override',
        { file.metadata.w.note, ids[1], file:read_chunk('a_bp', gconf).info.by }, 'kept a_bp override')
    local payload = file._get_chunkdata(file.handle, file.metadata.w._chunk_info)
    near('_get_chunkdata', nerv.MMatrixFloat.load(payload), { 1, 2 })
    local load = nerv.MMatrixFloat.load
    with_method(nerv.MMatrixFloat, 'load', function(handle) return times(load(handle), 2) end,
        function() near("an override of the host's load", file:read_chunk('w', gconf).trans, { 2, 4 }) end)
    file:close()
    os.remove(path)
end)

check.done()
