-- Teaches the cell of cell.lua to say which symbol it saw five steps ago.
-- nerv main.lua
nerv.include('cell.lua')

local ROWS, STEPS, SYMBOLS, LAG, HIDDEN = 32, 24, 8, 5, 48
local gconf = { optimizer = 'adamw', lrate = 0.01, clip_norm = 5, batch_size = ROWS, use_cpu = econf.use_cpu }
local Host, Matrix = nerv.MMatrixFloat, econf.use_cpu and nerv.MMatrixFloat or nerv.CuMatrixFloat

local layers = nerv.LayerRepo({
    ['nerv.SelectLinearLayer'] = { embed = { dim_in = { 1 }, dim_out = { 16 }, vocab = SYMBOLS } },
    ['nerv.LayerNormLSTMLayer'] = { cell = { dim_in = { 16 }, dim_out = { HIDDEN } } },
    ['nerv.AffineLayer'] = { scores = { dim_in = { HIDDEN }, dim_out = { SYMBOLS } } },
    ['nerv.SoftmaxCELayer'] = { loss = { dim_in = { SYMBOLS, 1 }, dim_out = {}, compressed = true } },
}, nerv.ParamRepo(), gconf)

-- The label is the input itself through a shifted edge, which reads 0 before the sequence begins.
local network = nerv.Network('recall', gconf, { network = nerv.GraphLayer('recall', gconf, {
    dim_in = { 1 }, dim_out = {}, layer_repo = layers, connections = {
        { '<input>[1]', 'embed[1]' }, { 'embed[1]', 'cell[1]' }, { 'cell[1]', 'scores[1]' },
        { 'scores[1]', 'loss[1]' }, { '<input>[1]', 'loss[2]', LAG },
    } }) })
network:init(ROWS, STEPS)
print(network:explain())

local all_rows = {}
for row = 1, ROWS do all_rows[row] = row end

for epoch = 1, 5 do
    network:epoch_init()
    for _ = 1, 80 do
        local symbols = {}
        for t = 1, STEPS do
            local column = Host(ROWS, 1)
            column:generate(function() return math.random(0, SYMBOLS - 1) end)
            symbols[t] = Matrix.new_from_host(column)
        end
        network:mini_batch_init({ input = { symbols }, seq_length = table.vector(ROWS, STEPS), new_seq = all_rows })
        network:propagate()
        network:back_propagate()
        network:update()
    end
    local loss = layers:get_layer('loss')
    nerv.printf('epoch %d: loss %.3f, %.1f%% correct\n', epoch, loss.total_ce / loss.total_frames,
        100 * loss.total_correct / loss.total_frames)
end
