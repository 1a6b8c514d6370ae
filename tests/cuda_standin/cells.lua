-- Trains one recurrent cell on a mini-batch of 3 steps and then on one of 5, and prints the sums of its weights.
-- It marks the start of each pass in the stand-in's log.
-- nerv cells.lua CELL
local WIDTH, ROWS = 18, 3

-- One product for all gates, from the input and the state side by side.
nerv.define('nerv.SplitLSTMLayer', function(g, x)
    local h, c = g:state(WIDTH), g:state(WIDTH)
    local gates, candidate = g:split(g:affine('all', 4 * WIDTH, g:concat(x, h)), { 3 * WIDTH, WIDTH })
    local input, forget, output = g:split(g:sigmoid(gates), 3)
    return g:next(h, output * g:tanh(g:next(c, forget * c + input * g:tanh(candidate))))
end)

-- The reset gate comes after the product.
nerv.define('nerv.LateResetGRULayer', function(g, x)
    local h = g:state(WIDTH)
    local xr, xz, xn = g:split(g:affine('input', 3 * WIDTH, x), 3)
    local hr, hz, hn = g:split(g:affine('state', 3 * WIDTH, h), 3)
    local z = g:sigmoid(xz + hz)
    return g:next(h, (1 - z) * g:tanh(xn + g:sigmoid(xr + hr) * hn) + z * h)
end)

local CELLS = {
    lstm = { 'LSTM', {} },
    split_lstm = { 'SplitLSTM', {} },
    late_reset_gru = { 'LateResetGRU', {} },
    projected = { 'LSTMP', { cell_dim = 2 * WIDTH } },
    full_peephole = {
        'LSTM',
        { dim_in = { 7, WIDTH, WIDTH }, dim_out = { WIDTH, WIDTH } },
        { { 'cell[2]', 'cell[3]', 1 }, { 'cell[1]', 'cell[2]', 1 } },
    },
}

local class, conf, connections = unpack(CELLS[arg[1]])
conf.dim_in, conf.dim_out, connections = conf.dim_in or { 7 }, conf.dim_out or { WIDTH }, connections or {}
table.insert(connections, { '<input>[1]', 'cell[1]', 0 })
table.insert(connections, { 'cell[1]', '<output>[1]', 0 })
math.randomseed(1)
local gconf = { lrate = 0.1, wcost = 0, momentum = 0.9, batch_size = ROWS }
local repo = nerv.LayerRepo({ ['nerv.' .. class .. 'Layer'] = { cell = conf } }, nerv.ParamRepo(), gconf)
local graph = { dim_in = { 7 }, dim_out = { WIDTH }, layer_repo = repo, connections = connections }
local network = nerv.Network('cells', gconf, { network = nerv.GraphLayer('g', gconf, graph) })
network:init(ROWS, 1)

local function mark()
    local log = assert(io.open(os.getenv('STANDIN_LOG'), 'a'))
    log:write('pass\n')
    log:close()
end

for _, steps in ipairs({ 3, 5 }) do
    local function port(width)
        local host = nerv.MMatrixFloat(ROWS * steps, width)
        host:generate(function() return math.random() - 0.5 end)
        return { nerv.CuMatrixFloat.new_from_host(host) }
    end
    network:mini_batch_init({ lengths = { { steps, steps - 1, 1 } }, input = port(7), err_input = port(WIDTH) })
    for _, pass in ipairs({ 'propagate', 'back_propagate', 'update' }) do
        mark()
        network[pass](network)
    end
end
local params = network:get_params().params
local ids = {}
for id in pairs(params) do ids[#ids + 1] = id end
table.sort(ids)
for _, id in ipairs(ids) do
    local weights = params[id].trans
    local squares = weights:create()
    squares:mul_elem(weights, weights)
    print(squares:rowsum():colsum()[0][0])
end
