-- Runs one of a stream's two plans: the opening, or the steps (docs/streams.md).
local foreign, runs, stateless = require('network.foreign'), require('network.runs'), require('network.stateless')
local derived, native, new_training = require('layers.derived'), require('native.network'), require('network.training')

---@class StreamPart
---@field plan userdata
---@field inputs integer[] the layer's ports that it reads
---@field outputs integer[] and those that it writes
---@field foreign integer[] the positions of the leaves that are written in Lua
---@field leaves_context boolean whether the steps need its results
---@field leaves Leaf[] all of the network's
---@field is_streamed boolean
---@field expected table the size that the layers in Lua were made for
---@field training table
---@field settings number[] of the dropouts, which are all off
local Part = {}
Part.__index = Part

--- Runs the pass that has been started, with its calls of the layers in Lua.
function Part:call_layers()
    local leaves = {}
    for k, position in ipairs(self.foreign) do
        leaves[k] = self.leaves[position]
        foreign.follow(self.plan, leaves[k], self.expected, true)
    end
    -- The opening sees whole sequences, so its layers start afresh each time.
    self.expected.is_unknown = not self.is_streamed
    runs.with_training(leaves, false, function()
        for position, t in native.advance, self.plan do
            local leaf = self.leaves[position]
            local before = self.is_streamed and stateless.expect(leaf, self.expected.name)
            foreign.propagate(leaf, t)
            if before then stateless.expect(leaf, self.expected.name, before) end
        end
    end)
end

--- Runs the mini-batch that has begun, and checks its ids.
---@param input nerv.Matrix[] in the order of `inputs`
---@return nerv.Matrix[] output in the order of `outputs`
function Part:run(input)
    local output = native.unset_outputs(self.plan)
    self.training:bind()
    native.start_forward(self.plan, self.settings, input, output)
    if #self.foreign > 0 then self:call_layers() else native.advance(self.plan) end
    native.finish_forward(self.plan, output, true)
    return output
end

---@param part table from the compiler
---@param flat table from `runs.flatten`
---@param type_name string
---@param is_streamed boolean
---@return StreamPart
return function(part, flat, type_name, is_streamed)
    part.leaves, part.is_streamed, part.settings = flat.leaves, is_streamed, {}
    part.expected = { name = flat.name, batch = 0, chunk = 1, is_unknown = true }
    part.training = new_training(part.plan, flat.leaves, {}, 1)
    runs.with_training(flat.leaves, false, function()
        for _, leaf in ipairs(flat.leaves) do
            if leaf.definition then derived.draw_settings(leaf.layer, leaf.definition, part.settings) end
        end
    end)
    for _, position in ipairs(part.foreign) do
        local leaf = flat.leaves[position]
        if is_streamed then stateless.expect(leaf, flat.name) end
        foreign.prepare(part.plan, leaf)
        foreign.note_shapes(leaf, type_name)
    end
    return setmetatable(part, Part)
end
