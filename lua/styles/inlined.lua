-- Keeps the working matrices of the layers that a Network has compiled into its plan (docs/porting.md).
--
-- A loss's matrices are those of the last step that has a frame, while a subclass's passes see those of their own step.
-- A CombinerLayer whose `sum` has been read runs step by step.
local errors, base, workspace = require('basics.errors'), require('layers.base'), require('styles.workspace')
local native = require('native.network')

local inlined = {}

--- An origin for styles/workspace.lua. It holds the run weakly, so that a layer does not keep a plan's memory alive.
local function new_origin(run, leaf, space)
    local origin = { layer = leaf.layer, space = space, link = setmetatable({ run = run }, { __mode = 'v' }) }
    local position, slots = leaf.position, {}
    for k, slot in ipairs(run.training.slots) do
        if slot.layer == leaf.layer and slot.declared.is_first then slots[#slots + 1] = k end
    end
    function origin.values(layer)
        local live = origin.link.run
        local batch = live and live.batch or {}
        if space.of_network and batch.propagated then
            return space.of_network(layer, unpack(native.kept_values(live.plan, position)))
        end
        return space.of_plan and batch.has_gradients and space.of_plan(layer, live.plan, slots) or nil
    end
    return origin
end

--- Gives a run its `origins`: those that each of the two passes renews.
function inlined.prepare(run)
    run.origins = { forward = {}, backward = {} }
    for _, leaf in ipairs(run.flat.leaves) do
        local space = leaf.definition and leaf.definition.kind.workspace
        if space then
            local origins = space.pass == 'propagate' and run.origins.forward or run.origins.backward
            table.insert(origins, new_origin(run, leaf, space))
        end
    end
end

--- After a pass.
---@param origins table[] that pass's
function inlined.renew(origins)
    for k = 1, #origins do
        local origin = origins[k]
        local layer = origin.layer
        layer._origin = origin
        if workspace.is_touched(layer, origin.space) then workspace.fill(layer, origin.values(layer) or {}) end
    end
end

--- The plan's backward pass does not read a loss's working matrix, so a change to that would be lost.
---@param origins table[] the forward pass's
function inlined.expect_unchanged(origins)
    for k = 1, #origins do
        local origin = origins[k]
        local layer, name = origin.layer, origin.space.read_back
        local m = rawget(layer, name)
        local want = type(m) == 'userdata' and rawequal(layer._origin, origin) and origin.values(layer)[name]
        if want and getmetatable(m) == getmetatable(want) and m:nrow() == want:nrow() and m:ncol() == want:ncol() then
            local change = m - want
            change:mul_elem(change, change)
            if change:rowsum():colsum()[0][0] > 0 then
                errors.raise(
                    '%s: %s was changed between the passes, but a Network has compiled the layer and would not use it; '
                        .. "change it in an override of the layer's propagate",
                    base.name(layer), name
                )
            end
        end
    end
end

return inlined
