-- Trains random stacks of convolutions, activations and pooling, and prints a line of numbers for each matrix.
-- nerv images.lua FIRST_SEED LAST_SEED Float|Double
local Matrix, random = nerv['CuMatrix' .. arg[3]], math.random
local draw_network = nerv.include('stacks.lua')

local function show(seed, name, m)
    local numbers, host = {}, m:new_to_host()
    for k = 0, host:nrow() * host:ncol() - 1 do numbers[k + 1] = ('%.17g'):format(host:get_elem(k)) end
    print(('%d/%s %s'):format(seed, name, table.concat(numbers, ' ')))
end

local function ports(widths, rows, steps)
    local all = {}
    for port, width in ipairs(widths) do
        all[port] = {}
        for t = 1, steps do
            all[port][t] = Matrix(rows, width)
            all[port][t]:generate(function() return random() - 0.5 end)
        end
    end
    return all
end

for seed = tonumber(arg[1]), tonumber(arg[2]) do
    math.randomseed(seed)
    local rows, steps = random(5), random(2)
    local gconf = { cumat_type = Matrix, batch_size = rows, lrate = 0.1, momentum = 0.5, wcost = 0.01 }
    gconf.clip_norm = random(3) == 1 and 1 or nil
    local network = draw_network(gconf)
    network:init(rows, steps)
    local params, ids = network:get_params().params, {}
    for id in pairs(params) do ids[#ids + 1] = id end
    table.sort(ids)
    for _, id in ipairs(ids) do
        if id:find('ltp$') and random(4) == 1 then
            params[id].back_propagate_by_err_input = function(param, err, input)
                show(seed, id .. '/windows', input:colsum())
                return nerv.LinearTransParam.back_propagate_by_err_input(param, err, input)
            end
        end
    end
    for k = 1, 2 do
        local info = { seq_length = {}, new_seq = {}, layout = 'port' }
        for row = 1, rows do info.seq_length[row] = random(4) == 1 and random(0, steps) or steps end
        info.input, info.err_output = ports(network.dim_in, rows, steps), ports(network.dim_in, rows, steps)
        info.output, info.err_input = ports(network.dim_out, rows, steps), ports(network.dim_out, rows, steps)
        network:mini_batch_init(info)
        network:propagate()
        network:back_propagate()
        network:update()
        for t = 1, steps do
            show(seed, ('batch%d/output/step%d'):format(k, t), info.output[1][t])
            show(seed, ('batch%d/error/step%d'):format(k, t), info.err_output[1][t])
        end
    end
    for _, id in ipairs(ids) do show(seed, id, params[id].trans) end
end
