-- The fields and methods of a DAGLayer that recipes use (docs/porting.md).
local h = nerv.include('helpers.lua')
local Cu, near, rejects, dims = h.Cu, h.near, h.rejects, h.dims

local function dag_of(spec, dim_in, dim_out, edges, Class)
    local gconf, connections = h.gconf(), {}
    for _, edge in ipairs(h.edges(edges)) do connections[edge[1]] = edge[2] end
    local repo = nerv.LayerRepo(spec, nerv.ParamRepo(), gconf)
    local conf = dims(dim_in, dim_out, { sub_layers = repo, connections = connections })
    local dag = (Class or nerv.DAGLayer)('dag', gconf, conf)
    dag:init(2)
    return dag
end

local function chain(Class)
    return dag_of({ ['nerv.AffineLayer'] = { a = dims({ 3 }, { 2 }) },
        ['nerv.TanhLayer'] = { b = dims({ 2 }, { 2 }) } },
        { 3 }, { 2 }, '<input>[1] a[1]  a[1] b[1]  b[1] <output>[1]', Class)
end

--- The output, the error of the input and the weights, after one step.
local function train(dag, rows)
    local input, output = { h.random(rows or 2, 3, 'x') }, { Cu(rows or 2, 2) }
    local bp_err, next_bp_err = { h.random(rows or 2, 2, 'e') }, { input[1]:create() }
    dag:propagate(input, output)
    dag:back_propagate(bp_err, next_bp_err, input, output)
    dag:update(bp_err, input, output)
    return check.flat(output[1], check.flat(next_bp_err[1], h.weights(dag)))
end

check.group('the structure', function()
    local dag = chain()
    local a, b = dag.layers.a, dag.layers.b
    check.that('queue', #dag.queue == 2 and dag.queue[1] == a and dag.queue[2] == b)
    check.that('inputs and outputs', dag.inputs[1][1] == a and dag.inputs[1][2] == 1 and dag.outputs[1][1] == b)
    check.that('parsed_conn', #dag.parsed_conn == 1 and dag.parsed_conn[1][1][1] == a and dag.parsed_conn[1][2][1] == b)
    check.that('a ref', a.next_layers[1] == b and a.input_len == 1 and a.output_len == 1)
    check.that('its marks of the sorting', a.in_deg == 0 and a.visited)
    dag.outputs[1] = { a, 1 }
    rejects('other connections', function() dag:init(2) end, 'graph dag', '`outputs`')
end)

check.group('passes that are written as in NERV', function()
    local Own = nerv.class('nerv.OwnDAG', 'nerv.DAGLayer')
    function Own:propagate(input, output)
        self:set_inputs(input)
        self:set_outputs(output)
        for _, ref in ipairs(self.queue) do ref.layer:propagate(ref.inputs, ref.outputs) end
    end
    function Own:back_propagate(bp_err, next_bp_err)
        self:set_err_outputs(next_bp_err)
        self:set_err_inputs(bp_err)
        for k = #self.queue, 1, -1 do
            local ref = self.queue[k]
            ref.layer:back_propagate(ref.err_inputs, ref.err_outputs, ref.inputs, ref.outputs)
        end
    end
    near('give the same', train(chain(Own)), train(chain()))
    near('with other rows too', train(chain(Own), 5), train(chain(), 5))
end)

check.group('overrides of set_*', function()
    for _, name in ipairs({ 'set_inputs', 'set_outputs', 'set_err_inputs', 'set_err_outputs' }) do
        local dag, calls = chain(), 0
        dag[name] = function(self, list)
            calls = calls + 1
            nerv.DAGLayer[name](self, list)
        end
        near(name .. ' changes nothing', train(dag), train(chain()))
        check.equal(name .. ' is called', calls, ({ set_err_inputs = 2, set_err_outputs = 1 })[name] or 3)
        calls = 0
        h.train(h.network(dag, 2, 1))
        check.that(name .. ' is called in a Network', calls > 0)
    end
end)

check.group('writing to the queue', function()
    local dag, x, y = chain(), h.random(2, 3, 'x'), Cu(2, 2)
    local network = h.network(dag, 2, 1)
    dag.queue[2].layer = nerv.IdentityLayer('other', dag.gconf, dims({ 2 }, { 2 }))
    dag:propagate({ x }, { y })
    near('another layer', y, dag:get_intermediate('a', 1))
    network:mini_batch_init({ input = { { x } }, output = { { Cu(2, 2) } }, do_train = false })
    network:propagate()
    near('in a Network', network.info.output[1][1], y)
    table.remove(dag.queue)
    y:fill(9)
    dag:propagate({ x }, { y })
    check.equal('a layer that is taken out does not run', y[0][0], 9)
    dag.queue[2] = { layer = dag.layers.b.layer }
    rejects('a ref of its own', function() dag:propagate({ x }, { y }) end, 'queue[2]')
end)

check.group('a sequence criterion', function()
    local Key = nerv.class('nerv.KeyLayer', 'nerv.Layer')
    function Key.propagate(_, input, output) output[1] = { name = input[1] } end
    function Key.back_propagate() end
    local Criterion = nerv.class('nerv.CriterionLayer', 'nerv.Layer')
    function Criterion.propagate(_, input) return input[2].name == 'utt1' end
    function Criterion.back_propagate(_, _, next_bp_err) next_bp_err[1]:fill(1) end
    local dag = dag_of({
        ['nerv.AffineLayer'] = { scores = dims({ 3 }, { 2 }) },
        ['nerv.KeyLayer'] = { key = dims({ -1 }, { -1 }) },
        ['nerv.CriterionLayer'] = { c = dims({ 2, -1 }, { 1 }) },
    }, { -1, 3 }, { 1 }, '<input>[1] key[1]  <input>[2] scores[1]  scores[1] c[1]  key[1] c[2]  c[1] <output>[1]')
    local input, output, bias = { 'utt1', Cu(5, 3) }, { Cu(5, 1) }, dag.layers.scores.layer.bp.trans
    check.equal("the last layer's result", dag:propagate({ 'utt2', Cu(3, 3) }, { Cu(3, 1) }), false)
    check.equal('for another key', dag:propagate(input, output), true)
    near('get_intermediate', dag:get_intermediate('scores')[1][4], bias)
    local before = bias[0][0]
    dag:back_propagate({ Cu(5, 1) }, {}, input, output)
    dag:update({ Cu(5, 1) }, input, output)
    near('it trains', bias[0][0], before - 1.25)
    rejects('an unknown id', function() dag:get_intermediate('scors') end, 'scors', 'did you mean scores?')
    rejects('a Network', function() h.network(dag, 2, 1) end, 'width -1')
    rejects('a built-in layer', function() nerv.TanhLayer('t', h.gconf(), dims({ -1 }, { -1 })) end,
        'layer t', 'dim_in')

    local compiled = chain()
    h.train(h.network(compiled, 2, 1))
    rejects('outputs in a Network', function() compiled:get_intermediate('a') end, 'get_intermediate')
end)

check.done()
