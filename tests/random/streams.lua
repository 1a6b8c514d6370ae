-- Draws random causal graphs, and streams them in random cuts while their rows are reordered and reset.
local networks = nerv.include('networks.lua')
local streams = {}

local random, Matrix = math.random, nerv.CuMatrixDouble
local function pick(list) return list[random(#list)] end

--- An entry is a value with the stride of its clock.
local function like(entry, value) return { value = value, stride = entry.stride } end

--- Each takes an entry, a name for its parameters, and the layer's `context` if it has one.
local CAUSAL = {
    function(g, x) return like(x, g:shift(x.value, random(0, 4))) end,
    function(g, x) return like(x, x.value * g:tanh(0.1 * g:position(x.value) - 0.5)) end,
    function(g, x) return like(x, g:dropout(x.value, 0.5)) end,
    function(g, x)
        local n = random(3)
        return { value = g:subsample(x.value, n), stride = x.stride * n }
    end,
    function(g, x, name)
        local options = { kernel = random(4), stride = pick({ 1, 1, 2, 3 }), dilation = random(3), causal = true }
        local y = random(2) == 1 and g:conv(name, random(3), x.value, options) or g:depthwise(name, x.value, options)
        return { value = g:tanh(y), stride = x.stride * options.stride }
    end,
    function(g, x, name) return like(x, g:batch_norm(name, x.value)) end,
    function(g, x, name)
        local h = g:state(random(3))
        return like(x, g:next(h, g:tanh(g:affine(name, h.width, x.value, h))))
    end,
    function(g, x, name, context)
        return context and like(x, g:tanh(g:affine(name, 2, x.value, pick(context.rows))))
    end,
    function(g, x, name)
        local keys = g:affine(name, 4, x.value)
        local options = pick({ { causal = true }, { window = { random(0, 5), 0 } } })
        options.heads, options.dropout = random(2), pick({ 0, 0.5 })
        local n = pick({ 1, 1, 2 })
        local queries = g:subsample(g:tanh(keys), n)
        local values = pick({ keys, g:columns(keys, 1, 3) })
        return { value = g:attention(queries, keys, values, options), stride = x.stride * n }
    end,
    function(g, x, name, context)
        local keys, options = context and pick(context.frames), pick({ {}, { causal = true }, { window = { 3, 2 } } })
        return context and like(x, g:attention(g:affine(name, 4, x.value), keys, pick({ keys, -keys }), options))
    end,
}

nerv.define('nerv.RandomCausalLayer', function(g, x, source, speaker)
    local entries, context = { { value = x, stride = 1 } }, nil
    if source then
        local encoded = g:tanh(g:affine('encoder', 4, source, g:shift(source, -1), speaker))
        context = { rows = { speaker, g:time_mean(encoded), g:last(source) } }
        context.frames = { encoded, g:subsample(encoded, 2) }
    end
    for k = 1, random(2, 8) do
        local entry, other = entries[math.max(1, #entries - random(0, 1))], pick(entries)
        if entry.stride == other.stride and random(4) == 1 then
            entries[#entries + 1] = like(entry, g:tanh(g:affine('p' .. k, random(3), entry.value, other.value)))
        else
            entries[#entries + 1] = pick(CAUSAL)(g, entry, 'p' .. k, context)
        end
    end
    -- No output needs this, so it may look ahead.
    g:minimize('square', g:rowmean(g:time_mean(x * x)))
    return entries[#entries].value, pick(entries).value, x + (context and g:rowmean(pick(context.rows)) or 0)
end)

--- A graph whose first port is streamed. If it has more, they are given at the start.
function streams.draw(Type)
    local gconf = { cumat_type = Type, param_random = function() return random() - 0.5 end }
    local conf = random(2) == 1 and { dim_in = { random(3) } }
        or { dim_in = { random(3), 2, 2 }, clocks = { 'text', 'source', 'sequence' } }
    local repo = nerv.LayerRepo({ ['nerv.RandomCausalLayer'] = { front = conf } }, nerv.ParamRepo(), gconf)
    local widths = repo:get_layer('front').dim_out
    repo.layers.rest = networks.graph('rest', gconf, { widths[1] }, { sign = 1 }, 1)
    local connections = {
        { 'front[1]', 'rest[1]' }, { 'front[2]', '<output>[1]', random(0, 2) }, { 'front[3]', '<output>[2]' },
    }
    for port = 1, #conf.dim_in do
        table.insert(connections, { ('<input>[%d]'):format(port), ('front[%d]'):format(port) })
    end
    for port = 1, #repo.layers.rest.dim_out do
        table.insert(connections, { ('rest[%d]'):format(port), ('<output>[%d]'):format(port + 2) })
    end
    return nerv.GraphLayer('g', gconf, {
        dim_in = conf.dim_in,
        dim_out = table.connect({ widths[2], widths[3] }, repo.layers.rest.dim_out),
        clocks = conf.clocks,
        layer_repo = repo,
        connections = connections,
    })
end

local function noise(frames, width)
    local m = Matrix(frames, width)
    m:generate(function() return random() - 0.5 end)
    return m
end

local function numbers_of(m) return check.flat(m:new_to_host()) end

--- A row of the stream, as the test knows it: its context, and all the numbers that it has been fed and has given.
local function new_row(context) return { context = context, fed = {}, given = {} } end

--- Rows that were copies of one share their lists, so a row that goes on is a new one.
local function continued(row, input, outputs)
    local next_row = { context = row.context, fed = table.connect(row.fed, numbers_of(input)), given = {} }
    for port, numbers in ipairs(outputs) do next_row.given[port] = table.connect(row.given[port] or {}, numbers) end
    return next_row
end

--- The largest difference between what the rows have given and what nerv.apply gives on their whole sequences.
local function difference(graph, rows)
    local inputs, width, largest = { {}, unpack(#graph.dim_in > 1 and { {}, {} } or {}) }, graph.dim_in[1], 0
    for k, row in ipairs(rows) do
        inputs[1][k] = Matrix(#row.fed / width, width)
        inputs[1][k]:generate(function(i, j) return row.fed[i * width + j + 1] end)
        for port = 2, #inputs do inputs[port][k] = row.context[port] end
    end
    for port, sequences in ipairs((nerv.apply(graph, inputs))) do
        for k, row in ipairs(rows) do
            local got, want = row.given[port] or {}, numbers_of(sequences[k])
            if #got ~= #want then return math.huge end
            for i = 1, #want do
                local gap = math.abs(got[i] - want[i])
                largest = gap == gap and math.max(largest, gap) or math.huge
            end
        end
    end
    return largest
end

local function start(stream, graph, rows, chosen)
    local inputs = { nil, {}, {} }
    for k, row in ipairs(chosen) do
        inputs[2][k], inputs[3][k] = noise(pick({ 0, 1, 3, 5, 20 }), 2), noise(1, 2)
        rows[row] = new_row({ nil, inputs[2][k], inputs[3][k] })
    end
    if #graph.dim_in > 1 then
        stream:start(inputs, #chosen < #rows and chosen or nil)
    elseif #chosen < #rows then
        stream:reset(chosen)
    else
        stream:reset()
    end
end

local function feed(stream, graph, rows)
    local chunks, most = {}, pick({ 1, 3, 3, 12 })
    for k = 1, #rows do chunks[k] = noise(random(0, most), graph.dim_in[1]) end
    local outputs = stream:feed({ chunks })
    for k, row in ipairs(rows) do
        local given = {}
        for port, sequences in ipairs(outputs) do given[port] = numbers_of(sequences[k]) end
        rows[k] = continued(row, chunks[k], given)
    end
end

local function step(stream, graph, rows)
    local input = noise(#rows, graph.dim_in[1])
    local outputs = { stream:step(input) }
    for k, row in ipairs(rows) do
        local given = {}
        for port, width in ipairs(graph.dim_out) do
            local is_due = stream:lengths(port)[k] * width > #(row.given[port] or {})
            given[port] = is_due and numbers_of(outputs[port][k - 1]) or {}
        end
        rows[k] = continued(row, input[k - 1], given)
    end
end

--- Streams one graph, and returns its largest difference from nerv.apply.
function streams.try(seed)
    math.randomseed(seed)
    local graph, rows, all = streams.draw(Matrix), {}, {}
    local stream, seen = nerv.stream(graph), {}
    for row = 1, random(3) do all[row] = row end
    start(stream, graph, rows, all)
    feed(stream, graph, rows)
    for _ = 1, 14 do
        local choice = random(10)
        if choice <= 3 then table.extend(seen, rows) end
        if choice <= 2 then
            local order, reordered = {}, {}
            for k = 1, random(4) do
                order[k] = random(#rows)
                reordered[k] = rows[order[k]]
            end
            stream:reorder(order)
            rows = reordered
        elseif choice == 3 and random(2) == 1 then
            local row = random(#rows)
            stream:reset(row)
            rows[row] = new_row(rows[row].context)
        elseif choice == 3 then
            start(stream, graph, rows, { random(#rows) })
            feed(stream, graph, rows)
        else
            pick({ feed, feed, step })(stream, graph, rows)
        end
    end
    return difference(graph, table.extend(seen, rows))
end

return streams
