-- Writes what nerv computes beside an exported model, for check.py: NAME.onnx gets NAME.json.
local cases = {}

--- The rows and the steps of the calls. Other clocks than the first get other numbers of steps.
local SIZES = { { 1, 1 }, { 3, 1 }, { 1, 7 }, { 2, 12 } }

local function json_list(items) return '[' .. table.concat(items, ',') .. ']' end

local function json_of_port(sequences)
    local rows = {}
    for k, m in ipairs(sequences) do
        local host, frames = nerv.is_type(m, 'nerv.MMatrix') and m or m:new_to_host(), {}
        for t = 0, host:nrow() - 1 do
            local numbers = {}
            for j = 0, host:ncol() - 1 do numbers[j + 1] = ('%.17g'):format(host:get_elem(t * host:ncol() + j)) end
            frames[t + 1] = json_list(numbers)
        end
        rows[k] = json_list(frames)
    end
    return json_list(rows)
end

local function json_of_ports(ports)
    local texts = {}
    for port, sequences in ipairs(ports) do texts[port] = json_of_port(sequences) end
    return json_list(texts)
end

--- `inputs` has the type of the matrices, the widths of the ports, their `clocks` if they differ, and the number of
--- `ids` if the first takes those. `compute` takes and gives sequences by port, as nerv.apply does.
function cases.write(name, inputs, compute)
    local calls = {}
    for k, size in ipairs(SIZES) do
        local ports = {}
        for port, width in ipairs(inputs.widths) do
            local clock = inputs.clocks and inputs.clocks[port]
            local steps = clock == 'sequence' and 1 or clock and clock ~= inputs.clocks[1] and 5 - k or size[2]
            local ids = port == 1 and inputs.ids
            ports[port] = {}
            for row = 1, size[1] do
                ports[port][row] = inputs.Type(steps, width)
                ports[port][row]:generate(function() return ids and math.random(ids) - 1 or 2 * math.random() - 1 end)
            end
        end
        calls[k] = ('{"inputs":%s,"outputs":%s}'):format(json_of_ports(ports), json_of_ports((compute(ports))))
    end
    nerv.write_lines(name .. '.json', { json_list(calls) })
end

--- A `compute` that runs a new stream. With `has_context`, the ports after the first are given at its start.
function cases.by_stream(layer, options, has_context)
    return function(ports)
        local stream = nerv.stream(layer, options)
        if has_context then stream:start({ nil, unpack(ports, 2) }) end
        return stream:feed(has_context and { ports[1] } or ports)
    end
end

return cases
