-- The option `outputs` of streams and of the export to ONNX, which chooses what a network gives.
local errors = require('basics.errors')

--- What an entry of the option `outputs` stands for: an output port, or a port of an inner layer such as 'scores[1]'.
---@param flat table from `runs.flatten`
---@param entry any
---@param what string for errors
---@return Feeder
local function chosen_output(flat, entry, what)
    if type(entry) ~= 'string' then return flat.outputs[errors.expect_whole(entry, 1, #flat.outputs, what)] end
    local id, port = entry:match('^(.*)%[(%d+)%]$')
    if not id then
        errors.raise("%s must be a number or a port such as 'scores[1]', not %s", what, errors.show(entry))
    end
    local found, ids = nil, {}
    for _, leaf in ipairs(flat.leaves) do
        if leaf.id == id and found then errors.raise('%s: more than one layer has the id %s', what, id) end
        found, ids[leaf.id] = leaf.id == id and leaf or found, true
    end
    if not found then
        return errors.raise('%s: no layer other than a graph has the id %s%s', what, id, errors.suggest(id, ids))
    end
    port = errors.expect_whole(port, 1, #found.dim_out, ('%s: the port of layer %s'):format(what, id))
    return { from = found, leaf = found.position, port = port, shifts = {} }
end

--- Replaces the outputs of a network by those that `entries` lists.
---@param flat table from `runs.flatten`
---@param entries any
return function(flat, entries)
    local chosen = {}
    for k, entry in ipairs(errors.expect(entries, 'table', flat.name .. ': outputs')) do
        chosen[k] = chosen_output(flat, entry, ('%s: outputs[%d]'):format(flat.name, k))
    end
    flat.outputs = chosen
end
