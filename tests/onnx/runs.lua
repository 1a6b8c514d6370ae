-- Writes what nerv computes for a run that `nerv export` has written to RUN.onnx, and perhaps to RUN.step.onnx.
-- nerv runs.lua RUN forward WIDTH [OPTIONS]    by `nerv forward`
-- nerv runs.lua RUN LAYER PORT [IDS]           by a stream of a layer in the repo, at an inner port
-- nerv runs.lua RUN equations - IDS            by a stream of the config's `make_model` without labels
local cases = nerv.include('cases.lua')
local run, way = arg[1], arg[2]

local function by_forward(ports)
    local writer = nerv.KaldiWriter('ark:features.ark')
    for row, m in ipairs(ports[1]) do writer:write('row' .. row, m) end
    writer:close()
    local command = ('"$NERV" forward -c --threads 1 %s %s ark:features.ark ark,t:-'):format(arg[4] or '', run)
    local pipe, outputs = assert(io.popen(command)), {}
    for text in pipe:read('*a'):gmatch('%[(.-)%]') do
        local lines = {}
        for line in text:gmatch('%S[^\n]*') do lines[#lines + 1] = nerv.split_words(line) end
        outputs[#outputs + 1] = nerv.MMatrixFloat(#lines, #lines[1])
        outputs[#outputs]:generate(function(i, j) return tonumber(lines[i + 1][j + 1]) end)
    end
    pipe:close()
    return { outputs }
end

local inputs, compute = { Type = nerv.MMatrixFloat, widths = { tonumber(arg[3]) } }, by_forward
if way ~= 'forward' then
    local model = nerv.load_model({ run })
    local is_defined = way == 'equations'
    local layer = is_defined and model.config.make_model({ 1 }, model.param_repo) or model.layer_repo:get_layer(way)
    inputs = { Type = nerv.CuMatrixFloat, widths = { layer.dim_in[1] }, ids = tonumber(arg[4]) }
    compute = cases.by_stream(layer, { outputs = not is_defined and { arg[3] } or nil })
end
for _, name in ipairs({ run, run .. '.step' }) do
    if io.open(name .. '.onnx') then cases.write(name, inputs, compute) end
end
