-- Trains each network of network_cases.lua for a few mini-batches and compares outputs, input errors, totals and
-- parameter changes with PyTorch's autograd in double precision, run on the rules of docs/networks.md.
-- Arguments: a Lua pattern for the case names (default: all), then another case file and its expected values.
nerv.include('check.lua')
check.expect(arg[3] or check.dir .. 'expected/networks.txt')
local Cu = nerv.CuMatrixFloat

local function bare_layer(name)
    local Class = nerv.class(name, 'nerv.Layer')
    function Class:init() if self.param then self.param:train_init() end end
    function Class:back_propagate() end
    function Class:update() end
    function Class:get_params() return nerv.ParamRepo({ self.param }) end
    return Class
end

local Sine = bare_layer('nerv.CaseSineLayer')
function Sine:propagate(input, output)
    local x = check.on_host(input[1])
    output[1]:generate(function(i, j) return math.sin(x[i][j]) end)
end
function Sine:back_propagate(bp_err, next_bp_err, input)
    local x, err = check.on_host(input[1]), check.on_host(bp_err[1])
    next_bp_err[1]:generate(function(i, j) return err[i][j] * math.cos(x[i][j]) end)
end

local Gain = bare_layer('nerv.CaseGainLayer') -- port style: gathers its gradient, updates once
function Gain:__init(id, gconf, conf)
    nerv.Layer.__init(self, id, gconf, conf)
    self.param = self:find_param('gain', conf, gconf, nerv.BiasParam, { 1, self.dim_in[1] })
end
function Gain:propagate(input, output)
    output[1]:copy_from(input[1])
    output[1]:scale_rows_by_row(self.param.trans)
end
function Gain:back_propagate(bp_err, next_bp_err, input)
    next_bp_err[1]:mul_elem(bp_err[1], input[1])
    self.param:back_propagate_by_gradient(next_bp_err[1]:colsum())
    self:propagate(bp_err, next_bp_err)
end
function Gain:update() self.param:update_by_gradient() end

local Embedding = bare_layer('nerv.CaseEmbeddingLayer') -- step style: no base constructor, updates at each step
function Embedding:__init(id, gconf, conf)
    self.id, self.gconf, self.dim_in, self.dim_out = id, gconf, conf.dim_in, conf.dim_out
    self.param = self:find_param('ltp', conf, gconf, nerv.LinearTransParam, { 9, self.dim_out[1] })
end
function Embedding:propagate(input, output) output[1]:copy_rows_fromd_by_colidx(self.param.trans, input[1]) end
function Embedding:update(bp_err, input)
    self.param.trans:update_select_rows_by_colidx(bp_err[1], input[1], -self.gconf.lrate / self.gconf.batch_size, 0)
end

local Cell = nerv.class('nerv.CaseCellLayer', 'nerv.GraphLayer') -- a graph that builds itself: h = tanh(h' W + x U + b)
function Cell:__init(id, gconf, conf)
    nerv.Layer.__init(self, id, gconf, conf)
    local X, H = conf.dim_in[1], conf.dim_out[1]
    local spec = { ['nerv.AffineLayer'] = { main = { dim_in = { H, X }, dim_out = { H } } },
                   ['nerv.TanhLayer'] = { tanh = { dim_in = { H }, dim_out = { H } } } }
    local connections = { { '<input>[1]', 'main[2]' }, { 'main[1]', 'tanh[1]' }, { 'tanh[1]', 'main[1]', 1 }, { 'tanh[1]', '<output>[1]' } }
    self:add_prefix(spec, connections)
    self:graph_init(nerv.LayerRepo(spec, conf.pr, gconf), connections)
end

local function transposed(by_port)
    local by_step = {}
    for t = 1, #by_port[1] do
        by_step[t] = {}
        for port = 1, #by_port do by_step[t][port] = by_port[port][t] end
    end
    return by_step
end

-- The real rows are compared with the expected values, and the holes must hold `blank`.
local function compare(name, steps, lengths, blank)
    local real, holes, stray = {}, {}, nil
    for t, m in ipairs(steps) do
        local host = check.on_host(m)
        for row = 1, m:nrow() do check.flat(host[row - 1], t <= lengths[row] and real or holes) end
    end
    check.values(name, real)
    for _, x in ipairs(holes) do stray = stray or x ~= blank and x end
    if #holes > 0 then check.equal(name .. '/holes', stray or blank, blank) end
end

local function run_mini_batch(net, case, info)
    local given = { seq_length = info.seq_length, new_seq = info.new_seq, do_train = info.do_train, layout = case.layout }
    for _, key in ipairs(info.do_train and { 'input', 'output', 'err_input', 'err_output' } or { 'input', 'output' }) do
        given[key] = case.style == 'port' and info[key] or transposed(info[key])
    end
    if case.style == 'arguments' then
        net:mini_batch_init({ seq_length = info.seq_length, new_seq = info.new_seq })
        net:propagate(given.input, given.output)
        if not info.do_train then return end
        net:back_propagate(given.err_input, given.err_output, given.input, given.output)
        net:update(given.err_input, given.input, given.output)
    else
        net:mini_batch_init(given)
        net:propagate()
        if info.do_train then net:back_propagate(); net:update() end
    end
end

local function stale(rows, width)
    local m = Cu(rows, width)
    m:fill(7)
    return m
end

local function make_mini_batch(case, k)
    local lengths = case.lengths[k]
    local rows = #lengths
    local info = { input = {}, output = {}, err_input = {}, err_output = {}, seq_length = lengths, new_seq = {},
                   do_train = case.evaluate ~= k }
    for row = 1, rows do
        local restarts = k == 1 or case.lengths[k - 1][row] < case.chunk
        for _, listed in ipairs(case.restart and case.restart[k] or {}) do restarts = restarts or listed == row end
        if restarts then table.insert(info.new_seq, row) end
    end
    while case.short and lengths[rows] == 0 do rows = rows - 1 end
    for port, feed in ipairs(case.inputs) do
        info.input[port], info.err_output[port] = {}, {}
        for t = 1, case.chunk do
            local name = ('input %d %d %d'):format(k, port, t)
            local ids = type(feed) == 'table' and feed.ids
            info.input[port][t] = ids and check.fill_ids(Cu(rows, 1), name, ids) or check.fill(Cu(rows, case.dim_in[port]), name)
            info.err_output[port][t] = stale(rows, case.dim_in[port])
        end
    end
    for port, width in ipairs(case.dim_out) do
        info.output[port], info.err_input[port] = {}, {}
        for t = 1, case.chunk do
            info.output[port][t] = stale(rows, width)
            info.err_input[port][t] = check.fill(Cu(rows, width), ('error %d %d %d'):format(k, port, t))
        end
    end
    return info
end

local function run(case)
    local gconf = { cumat_type = Cu, mmat_type = nerv.MMatrixFloat, batch_size = #case.lengths[1], chunk_size = case.chunk,
                    dropout_rate = 0, param_random = function() return 0 end }
    for key, value in pairs(case.gconf) do gconf[key] = value end
    local shared = nerv.ParamRepo()
    for id, shape in pairs(case.shared or {}) do
        local p = (id:match('_ltp') and nerv.LinearTransParam or nerv.BiasParam)(id, gconf)
        p.trans = Cu(shape[1], shape[2])
        shared:add(p)
    end
    local repo = nerv.LayerRepo(case.layers, shared, gconf)
    local graph = nerv.GraphLayer('graph', gconf,
        { dim_in = case.dim_in, dim_out = case.dim_out, layer_repo = repo, connections = case.connections })
    local net = nerv.Network('net', gconf, { network = graph, clip = case.clip, nn_act_default = case.nn_act_default })
    net:init(gconf.batch_size, case.chunk)
    local last_mask = gconf.mask[case.chunk]
    if case.style == 'port' then net:epoch_init() end

    local params, before, ids = net:get_params().params, {}, {}
    for id, p in pairs(params) do
        check.fill(p.trans, id, math.min(0.6, 2 / math.sqrt(p.trans:nrow())))
        if id:match('Gate_ltp2$') or id:match('^gate%d*_ltp2$') then p.trans:diagonalize() end
        before[id], ids[#ids + 1] = check.flat(p.trans), id
    end
    table.sort(ids)

    for k, lengths in ipairs(case.lengths) do
        local info, name = make_mini_batch(case, k), ('%s/batch%d/'):format(case.name, k)
        if case.new_epoch == k then net:epoch_init() end
        for _, p in pairs(case.reassign == k and params or {}) do
            local old = p.trans
            p.trans = old:create()
            p.trans:add(old, old, 0.5, 0)
        end
        run_mini_batch(net, case, info)
        local real = {}
        for row, length in ipairs(lengths) do real[row] = length == case.chunk and 1 or 0 end
        check.list(name .. 'mask', check.flat(last_mask), table.concat(real, ' '))
        for port = 1, #case.dim_out do
            compare(name .. 'output' .. port, info.output[port], lengths, case.nn_act_default or 0)
        end
        for port, feed in ipairs(case.inputs) do
            if info.do_train and type(feed) == 'number' then compare(name .. 'err_output' .. port, info.err_output[port], lengths, 0) end
        end
        gconf.lrate = gconf.lrate * 0.8
    end
    for class, totals in pairs({ ['nerv.SoftmaxCELayer'] = { 'total_frames', 'total_ce', 'total_correct' },
                                 ['nerv.MSELayer'] = { 'total_frames', 'total_mse' } }) do
        for id in pairs(case.layers[class] or {}) do
            for _, total in ipairs(totals) do check.values(('%s/%s/%s'):format(case.name, id, total), repo:get_layer(id)[total]) end
        end
    end
    check.values(case.name .. '/parameter_count', #ids)
    for _, id in ipairs(ids) do
        check.values(case.name .. '/change/' .. id, check.minus(check.flat(params[id].trans), before[id]))
    end
end

local ran = 0
for _, case in ipairs(dofile(arg[2] or check.dir .. 'network_cases.lua')) do
    if case.name:find(arg[1] or '') then
        ran = ran + 1
        check.group(case.name, function() run(case) end)
    end
end
check.that('some case has that name', ran > 0)
check.done()
