-- Tells a plan which of its batch normalisations use the statistics of the mini-batch (docs/sequences.md).
--
-- On several ranks, each that does costs three small sums across the ranks for each mini-batch.
local native = require('native.network')

local normalising = {}

--- The slots of the plan that hold a kept mean. Most networks have none.
---@param run table
---@return integer[]
local function means_of(run)
    local means = {}
    for k, slot in ipairs(run.training.slots) do
        if slot.declared.role == 'fixed' and slot.declared.names[1] == 'mean' then means[#means + 1] = k end
    end
    return means
end

--- Comes before a forward pass, once the parameters are bound. A frozen layer behaves as it does outside training.
---@param run table
---@param batch Batch
---@param is_shared boolean? whether all ranks make this pass, each with its own rows
function normalising.choose(run, batch, is_shared)
    run.means = run.means or means_of(run)
    if #run.means == 0 then return end
    local by_batch = {}
    for _, k in ipairs(batch.do_train and run.means or {}) do
        local layer = run.training.slots[k].layer
        local is_trained = layer.do_train ~= false and not (layer.gconf and layer.gconf.predicting)
        if is_trained and not run.training.bound[k].no_update then by_batch[#by_batch + 1] = k end
    end
    -- A pass that only repeats an earlier one has that one's settings, and must not count its rows again.
    local is_new = batch.tracked ~= batch.settings
    batch.tracked = batch.settings
    native.normalise(run.plan, by_batch, is_new, is_shared or false)
end

return normalising
