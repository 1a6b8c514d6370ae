-- The fields that show a DAGLayer's structure: `queue`, `inputs`, `outputs` and `parsed_conn` (docs/reference.md).
--
-- An entry of `dag.layers` is called a ref. The wiring stays the truth, so what a recipe writes to these fields is
-- either taken over into the wiring or refused.
local errors, base = require('basics.errors'), require('layers.base')

local dag = {}

--- The three fields that list connections, made afresh.
local function connections(owner)
    local graph, fields = owner._wiring, { inputs = {}, outputs = {}, parsed_conn = {} }
    for _, node in ipairs(table.connect({ graph.input }, graph.nodes)) do
        for port, edges in ipairs(node.consumers) do
            for _, edge in ipairs(edges) do
                local from, to = { owner.layers[node.id], port }, { owner.layers[edge.to.id], edge.to_port }
                if node == graph.input then fields.inputs[port] = to end
                if edge.to == graph.output then fields.outputs[edge.to_port] = from end
                if node.layer and edge.to.layer then table.insert(fields.parsed_conn, { from, to }) end
            end
        end
    end
    return fields
end

--- Sets the fields, and orders the layers breadth first as NERV does. The wiring has no loop.
function dag.publish(owner)
    local graph, order, waits_for = owner._wiring, {}, {}
    for _, node in ipairs(graph.nodes) do
        waits_for[node] = 0
        for _, edge in ipairs(node.sources) do waits_for[node] = waits_for[node] + (edge.from.layer and 1 or 0) end
        if waits_for[node] == 0 then order[#order + 1] = node end
    end
    owner.queue, graph.refs, graph.node_of = {}, {}, {}
    for k, node in ipairs(order) do
        local ref = owner.layers[node.id]
        ref.input_len, ref.output_len = #node.dim_in, #node.dim_out
        ref.next_layers, ref.in_deg, ref.visited = {}, 0, true
        for _, edges in ipairs(node.consumers) do
            for _, edge in ipairs(edges) do
                if edge.to.layer then
                    table.insert(ref.next_layers, owner.layers[edge.to.id])
                    waits_for[edge.to] = waits_for[edge.to] - 1
                    if waits_for[edge.to] == 0 then order[#order + 1] = edge.to end
                end
            end
        end
        owner.queue[k], graph.refs[k], graph.node_of[ref] = ref, ref, node
    end
    graph.order = order
    for name, value in pairs(connections(owner)) do
        owner[name], graph[name .. '_field'] = value, value
    end
end

local function take_layer(graph, node, layer)
    local dim_in, dim_out = base.dims(base.expect_layer(layer, ('%s: `layer` of %s'):format(graph.name, node.id)))
    if table.concat(dim_in, ' ') ~= table.concat(node.dim_in, ' ')
        or table.concat(dim_out, ' ') ~= table.concat(node.dim_out, ' ')
    then
        errors.raise('%s: the new `layer` of %s has other widths than the one that was connected', graph.name, node.id)
    end
    node.layer = layer
end

local function take_queue(graph, queue)
    local order, refs = {}, {}
    for k, ref in ipairs(errors.expect(queue, 'table', graph.name .. ': queue')) do
        order[k], refs[k] = graph.node_of[ref], ref
        if not order[k] then
            errors.raise('%s: queue[%d] is no entry of its `layers`; connect a new layer in the conf', graph.name, k)
        end
        if not rawequal(ref.layer, order[k].layer) then take_layer(graph, order[k], ref.layer) end
        graph.is_reordered = graph.is_reordered or ref ~= graph.refs[k]
    end
    graph.is_reordered = graph.is_reordered or #refs ~= #graph.refs
    graph.order, graph.refs, graph.reversals, graph.edits = order, refs, nil, (graph.edits or 0) + 1
end

--- Takes over what the recipe has done to `queue`, and to the `layer` of its refs. It does nothing to a GraphLayer.
function dag.follow_queue(owner)
    local graph = owner._wiring
    local refs, order, queue = graph.refs, graph.order, owner.queue
    if not refs then return end
    if type(queue) ~= 'table' or queue[#refs + 1] then return take_queue(graph, queue) end
    for k = 1, #refs do
        if queue[k] ~= refs[k] or refs[k].layer ~= order[k].layer then return take_queue(graph, queue) end
    end
end

local function is_same(a, b, depth)
    if depth == 0 or type(a) ~= 'table' or type(b) ~= 'table' then return rawequal(a, b) end
    for k = 1, math.max(#a, #b) do
        if not is_same(a[k], b[k], depth - 1) then return false end
    end
    return true
end

--- Raises if the recipe has written other connections into the fields. A subclass may keep other things under
--- their names.
function dag.expect_connections(owner)
    local graph = owner._wiring
    for name, wanted in pairs(graph.refs and connections(owner) or {}) do
        local found, depth = owner[name], name == 'parsed_conn' and 3 or 2
        local first = type(found) == 'table' and found[1]
        local lists_ports = found == graph[name .. '_field'] or type(first) == 'table' and type(first[1]) == 'table'
        if lists_ports and not is_same(found, wanted, depth) then
            errors.raise('%s: `%s` was changed, but a DAGLayer keeps its connections; make a new one', graph.name, name)
        end
    end
end

return dag
