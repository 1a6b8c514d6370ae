-- Draws random networks from math.random: shifts, nesting, fan-out, layers written in Lua and defined cells.
local networks = {}

local random = math.random
local function pick(list) return list[random(#list)] end

local Sine = nerv.class('nerv.RandomSineLayer', 'nerv.Layer')
function Sine:__init(id, gconf, conf)
    nerv.Layer.__init(self, id, gconf, conf)
    self.gain = self:find_param('gain', conf, gconf, nerv.BiasParam, { 1, self.dim_in[1] })
end
function Sine:init() self.gain:train_init() end
function Sine:propagate(input, output)
    output[1]:generate(function(i, j) return math.sin(input[1][i][j]) * self.gain.trans[0][j] end)
end
function Sine:back_propagate(bp_err, next_bp_err, input)
    local share = input[1]:create()
    share:generate(function(i, j) return bp_err[1][i][j] * math.sin(input[1][i][j]) end)
    self.gain:back_propagate_by_gradient(share:colsum())
    next_bp_err[1]:generate(
        function(i, j) return bp_err[1][i][j] * math.cos(input[1][i][j]) * self.gain.trans[0][j] end
    )
end
function Sine:update() self.gain:update_by_gradient() end

local Halved, Affine = nerv.class('nerv.RandomHalvedLayer', 'nerv.AffineLayer')
function Halved:propagate(input, output)
    Affine.propagate(self, input, output)
    output[1]:add(output[1], output[1], 0.5, 0)
end
function Halved:back_propagate(bp_err, next_bp_err, input, output)
    local halved = bp_err[1]:create()
    halved:add(bp_err[1], bp_err[1], 0.5, 0)
    Affine.back_propagate(self, { halved }, next_bp_err, input, output)
end

-- Each keeps its result moderate, and gives a value of any width.
local STEPS = {
    function(_, x, y) return x.width == y.width and x + y or x - 0.3 end,
    function(_, x, y) return x.width == y.width and x - y or 2 - x end,
    function(g, x, y) return g:tanh(x) * g:rowmean(y) end,
    function(g, x, y) return x.width == y.width and g:tanh(x * y) or -x end,
    function(g, x, y) return x / (1 + g:rowsum(y * y)) end,
    function(g, x) return g:sigmoid(x) end,
    function(g, x) return g:relu(x + 0.123) end,
    function(g, x) return g:exp(g:tanh(x)) end,
    function(g, x) return g:log(x * x + 0.5) end,
    function(g, x) return g:sqrt(x * x + 0.5) end,
    function(g, x) return g:softmax(x) end,
    function(g, x) return g:clip(x, -0.41, 0.57) end,
    function(g, x, y) return g:concat(x, y) end,
    function(g, x)
        local first = random(0, x.width - 1)
        return g:columns(x, first, random(first + 1, x.width))
    end,
    function(g, x, _, name) return x * g:bias(name, x.width) end,
    function(g, x, _, name) return g:concat(g:exp(g:bias(name, 2)), g:bias(name, 2), x) end,
    function(g, x, y, name) return g:affine(name, random(4), x, y) end,
    function(g, x, _, name)
        local tied = g:weight(name, x.width, random(3))
        return g:matmul(g:tanh(g:matmul(x, tied)), tied, 'T')
    end,
}

nerv.define('nerv.RandomCellLayer', function(g, x)
    local values, states = { x }, {}
    for k = 1, g.conf.states do
        states[k] = g:state(random(3))
    end
    table.extend(values, states)
    for k = 1, random(2, 9) do
        local recent = values[math.max(1, #values - random(0, 2))]
        values[#values + 1] = pick(STEPS)(g, recent, pick(values), 'p' .. k)
    end
    if g.conf.drops then values[#values] = g:dropout(values[#values], 0.3) end
    for k, state in ipairs(states) do
        g:next(state, g:tanh(g:affine('state' .. k, state.width, pick(values), values[#values])))
    end
    return g:affine('out', g.conf.dim_out[1], values[#values], pick(values))
end)

local function same(class, conf)
    return function(width) return class, conf and conf(width) or {}, { width }, { width } end
end
local function recurrent(class, conf)
    return function(width, options)
        conf.reversed = options.sign < 0
        return class, conf, { width }, { random(4) }
    end
end

--- Each gives a class, a conf, dim_in and dim_out for a first input of that width.
local function makers()
    return {
        same('nerv.SigmoidLayer'),
        same('nerv.TanhLayer'),
        same('nerv.SoftmaxLayer'),
        same('nerv.IdentityLayer'),
        same('nerv.RandomSineLayer'),
        same('nerv.BiasLayer'),
        same('nerv.WindowLayer'),
        function(n, how) return 'nerv.DropoutLayer', { dropout_rate = how.smooth and 0 or 0.25 }, { n }, { n } end,
        function(n) return 'nerv.AffineLayer', { transposed = random(2) == 1 }, { n, random(4) }, { random(4) } end,
        function(n) return 'nerv.RandomHalvedLayer', {}, { n, random(4) }, { random(4) } end,
        function(n) return 'nerv.ProjectionLayer', {}, { n }, { random(30) } end,
        function(n) return 'nerv.LSTMGateLayer', { param_type = { 'D', 'N' } }, { n, random(4) }, { n } end,
        function(n) return 'nerv.AffineRecurrentLayer', {}, { n, random(4) }, { n } end,
        function(n) return 'nerv.CombinerLayer', { lambda = { 0.5, -0.7 } }, { n, n }, { n, n } end,
        function(n) return 'nerv.DuplicateLayer', {}, { n }, { n, n } end,
        function(n) return 'nerv.ElemMulLayer', {}, { n, n }, { n } end,
        function(n) return 'nerv.MaxPool2DLayer', { shape = { 1, 1, n }, kernel = { 1, 1 } }, { n }, { n } end,
        function(n)
            local conf = { shape = { 1, 1, n }, channels = 2, kernel = { 2, 2 }, padding = { 1, 1 }, stride = { 2, 1 } }
            return 'nerv.Conv2DLayer', conf, { n }, { 2 * (n + 1) }
        end,
        function(n) return 'nerv.LSTMLayer', {}, { n, 2, 2 }, { 2, 2 } end,
        function(n) return 'nerv.GRULayer', {}, { n, 3 }, { 3 } end,
        recurrent('nerv.LSTMLayer', { peephole = random(2) == 1 }),
        recurrent('nerv.LSTMPLayer', { cell_dim = 3 }),
        recurrent('nerv.GRULayer', { pytorch = random(2) == 1 }),
        recurrent('nerv.RNNLayer', { activation = 'nerv.TanhLayer' }),
        recurrent('nerv.RandomCellLayer', { states = random(0, 2) }),
        function(n, how) return 'nerv.RandomCellLayer', { states = 0, drops = not how.smooth }, { n }, { 3 } end,
    }
end

--- `options.sign` is the direction of all loops in it, and with `options.smooth` nothing is random at run time.
local function graph(id, gconf, dim_in, options, depth)
    local repo, connections, ports, late = nerv.LayerRepo({}, nerv.ParamRepo(), gconf), {}, {}, {}
    local function offer(name, widths)
        for port, width in ipairs(widths) do
            ports[#ports + 1] = { name = ('%s[%d]'):format(name, port), width = width }
        end
    end
    local function add(class, name, conf)
        repo:add_layers({ [class] = { [name] = conf } }, nerv.ParamRepo(), gconf)
        offer(name, conf.dim_out)
    end
    local function connect(port, to, shift)
        port.used = true
        table.insert(connections, { port.name, to, shift })
    end
    local function feed(to, width, shift)
        local port, name = pick(ports), ('%s.fit%d'):format(id, #connections)
        if port.width == width and not (shift ~= 0 and random(2) == 1) then return connect(port, to, shift) end
        -- The squashing keeps loops from blowing up.
        connect(port, name .. '[1]', 0)
        add('nerv.LSTMGateLayer', name, { dim_in = { port.width }, dim_out = { width } })
        connect(ports[#ports], to, shift)
    end

    offer('<input>', dim_in)
    for k = 1, random(1, 5) do
        local name, first = ('%s.l%d'):format(id, k), pick(ports)
        connect(first, name .. '[1]', random(6) == 1 and options.sign or 0)
        if depth < 2 and random(5) == 1 then
            repo.layers[name] = graph(name, gconf, { first.width }, options, depth + 1)
            offer(name, repo.layers[name].dim_out)
        else
            local class, conf, widths, dim_out = pick(makers())(first.width, options)
            conf.dim_in, conf.dim_out = widths, dim_out
            for port = 2, #widths do
                local to = ('%s[%d]'):format(name, port)
                if random(2) == 1 then
                    feed(to, widths[port], 0)
                else
                    late[#late + 1] = { to, widths[port] }
                end
            end
            add(class, name, conf)
        end
    end
    for _, open in ipairs(late) do
        feed(open[1], open[2], options.sign * pick({ 1, 1, 1, 2, 5 }))
    end
    local dim_out = {}
    for _, port in ipairs(ports) do
        if not port.used then
            dim_out[#dim_out + 1] = port.width
            -- Outside all loops, a shift may have either sign.
            connect(port, ('<output>[%d]'):format(#dim_out), depth == 0 and pick({ 0, 0, 0, 1, -1 }) or 0)
        end
    end
    if #dim_out == 0 then
        dim_out[1] = ports[#ports].width
        connect(ports[#ports], '<output>[1]', 0)
    end
    return nerv.GraphLayer(
        id,
        gconf,
        { dim_in = dim_in, dim_out = dim_out, layer_repo = repo, connections = connections }
    )
end

networks.graph = graph

--- A network in f64, after `init`.
function networks.draw(smooth)
    local gconf = {
        cumat_type = nerv.CuMatrixDouble,
        batch_size = random(4),
        lrate = 0.05,
        wcost = 0.01,
        momentum = pick({ 0, 0.5 }),
        param_random = function() return random() - 0.5 end,
    }
    gconf.optimizer, gconf.epsilon, gconf.clip_norm = pick({ 'sgd', 'sgd', 'adamw' }), 0.01, pick({ false, 0.5 })
    local root = graph('g', gconf, { random(4), random(30) }, { sign = pick({ 1, 1, -1 }), smooth = smooth }, 0)
    local conf = { network = root, clip = not smooth and pick({ false, 0.3 }), nn_act_default = pick({ 0, 0.25 }) }
    local network = nerv.Network('n', gconf, conf)
    network:init(gconf.batch_size, random(4))
    return network
end

--- A mini-batch with NaN in its holes.
function networks.mini_batch(network)
    local batch, chunk, full = network.batch_size, network.chunk_size, random(3) == 1
    local info = { seq_length = {}, new_seq = {}, layout = 'port' }
    for row = 1, batch do
        info.seq_length[row] = full and chunk or random(0, chunk)
        info.new_seq[#info.new_seq + 1] = random(3) == 1 and row or nil
    end
    for _, key in ipairs({ 'input', 'err_output', 'output', 'err_input' }) do
        info[key] = {}
        for port, width in ipairs((key == 'input' or key == 'err_output') and network.dim_in or network.dim_out) do
            info[key][port] = {}
            for t = 1, chunk do
                info[key][port][t] = nerv.CuMatrixDouble(batch, width)
                info[key][port][t]:generate(
                    function(i) return t <= info.seq_length[i + 1] and random() - 0.5 or 0 / 0 end
                )
            end
        end
    end
    return info
end

function networks.sorted_params(network)
    local params = {}
    for _, param in pairs(network:get_params().params) do
        params[#params + 1] = param
    end
    table.sort(params, function(a, b) return a.id < b.id end)
    return params
end

--- Prints a line with all elements of a matrix.
function networks.show(seed, name, m)
    local numbers, host = {}, m:new_to_host()
    for k = 0, host:nrow() * host:ncol() - 1 do numbers[k + 1] = ('%.17g'):format(host:get_elem(k)) end
    print(('%d/%s %s'):format(seed, name, table.concat(numbers, ' ')))
end

return networks
