-- Keeps the ranks' copies of a network identical through each update (docs/clusters.md).
--
-- Sums in `correction_acc` travel together in one block, which is the fastest way. A gradient that a layer hands to
-- `param:update` is summed by itself, and an `update` that takes matrices is called with the rows of all ranks.
local errors, matrices, tables = require('basics.errors'), require('matrix.classes'), require('basics.tables')
local dist, pending = require('dist'), require('params.pending')
local foreign, native, updates = require('network.foreign'), require('native.dist'), require('params.updates')

---@class Sharing
local Sharing = {}
Sharing.__index = Sharing

---@param first_row integer how many rows of the whole mini-batch come before this rank's
local function new(first_row, all_rows)
    return setmetatable({ first_row = first_row, all_rows = all_rows, steps = 0, entries = {}, joined = {} }, Sharing)
end

--- One block for each matrix type. The pending sums become views of it, except that a diagonal is copied.
function Sharing:lay_out(entries)
    local by_type = {}
    for _, entry in ipairs(entries) do
        local name = pending.value(entry.param).__typename
        by_type[name] = by_type[name] or {}
        table.insert(by_type[name], entry)
    end
    self.entries, self.blocks = entries, {}
    for k, name in ipairs(tables.sorted_keys(by_type)) do
        local shapes = {}
        for n, entry in ipairs(by_type[name]) do
            local trans = entry.param.trans
            shapes[n] = { entry.diagonal and 1 or trans:nrow(), trans:ncol() }
        end
        local block, views = native.block(name, shapes)
        self.blocks[k] = block
        for n, entry in ipairs(by_type[name]) do
            entry.view, entry.sum = views[n], pending.sum(entry.param)
            if not entry.diagonal then
                entry.view:copy_from(entry.sum)
                entry.sum = entry.view
                rawset(entry.param, 'correction_acc', entry.view)
            end
        end
    end
end

--- Makes each pending sum that of all ranks.
---@param uses Use[] of the built-in layers
function Sharing:sum_gradients(uses, lua_params)
    local entries, seen, is_stale = {}, {}, not self.blocks
    local function add(param, diagonal)
        if seen[param] or param.no_update or not matrices.is_matrix(param.trans) then return end
        local old = self.entries[#entries + 1]
        is_stale = is_stale or not (old and rawequal(old.param, param) and rawequal(old.sum, pending.sum(param)))
        entries[#entries + 1], seen[param] = { param = param, diagonal = diagonal }, true
    end
    for _, param in ipairs(lua_params) do
        add(param, false)
    end
    for _, use in ipairs(uses) do
        add(use.param, use.diagonal)
    end
    if is_stale or #entries ~= #self.entries then self:lay_out(entries) end

    for _, entry in ipairs(self.entries) do
        if entry.diagonal then native.take_diagonal(entry.view, entry.sum) end
    end
    dist.allreduce(self.blocks)
    for _, entry in ipairs(self.entries) do
        if entry.diagonal then native.put_diagonal(entry.view, entry.sum) end
    end
end

local function refuse(leaf, cause)
    errors.raise(
        'layer %s cannot be trained on several ranks: %s. Let its back_propagate add to its parameters with '
            .. 'back_propagate_by_gradient, and its update apply them with update_by_gradient()',
        leaf.id,
        cause
    )
end

local function matrix_fields(layer)
    local names = {}
    for _, name in ipairs(tables.sorted_keys(layer)) do
        if type(name) == 'string' and matrices.is_matrix(layer[name]) then names[#names + 1] = name end
    end
    return names
end

local LISTS = { 'bp_err', 'input', 'output', 'mask' }

--- Matrices like the leaf's own and the mask, with the rows of all ranks, in one block.
function Sharing:joined_steps(leaf, steps, all_rows)
    local known = self.joined[leaf]
    if known and #known == steps and known.rows == all_rows then return known end
    local shapes, places, joined = {}, {}, { rows = all_rows }
    for t = 1, steps do
        joined[t] = {}
        for _, key in ipairs(LISTS) do
            joined[t][key] = {}
            for port, width in ipairs(leaf.widths[key] or { 1 }) do
                shapes[#shapes + 1], places[#shapes + 1] = { all_rows, width }, { t, key, port }
            end
        end
    end
    local block, views = native.block(leaf.type_name, shapes)
    for k, place in ipairs(places) do
        local t, key, port = unpack(place)
        joined[t][key][port] = views[k]
    end
    joined.block, self.joined[leaf] = block, joined
    return joined
end

--- With whole sequences, each rank has its own number of rows in each mini-batch.
---@return integer first_row
---@return integer all_rows
local function count_rows(leaf)
    local counts, first_row, all_rows = table.vector(dist.size(), 0), 0, 0
    counts[dist.rank() + 1] = leaf.clock and #leaf.clock.lengths or 0
    for k, count in ipairs(dist.allreduce(counts)) do
        first_row, all_rows = k <= dist.rank() and first_row + count or first_row, all_rows + count
    end
    return first_row, all_rows
end

--- A layer that takes its gradient from the arguments of `update` gets every rank's rows, as in one process.
function Sharing:update_by_step(leaf, gconf, longest, lengths)
    local layer, masks, clock = leaf.layer, gconf.mask, leaf.clock
    local may_learn = #foreign.params({ leaf }) > 0 or #matrix_fields(layer) > 0
    longest = longest > 0 and clock and clock.longest or longest
    local most = dist.allreduce({ longest, may_learn and 1 or 0, clock and 1 or 0 }, 'max')
    if most[1] == 0 or most[2] == 0 then return foreign.update(leaf, longest, lengths) end
    local steps, first_row, all_rows = #leaf.steps, self.first_row, self.all_rows
    if most[3] == 1 then steps, first_row, all_rows = most[1], count_rows(leaf) end
    local joined = self:joined_steps(leaf, steps, all_rows)
    joined.block:fill(0)
    for t = 1, longest do
        for key, list in pairs(joined[t]) do
            for port, own in ipairs(leaf.steps[t][key] or { (clock and clock.masks or masks)[t] }) do
                list[port]:copy_from(own, 0, own:nrow(), first_row)
            end
        end
    end
    dist.allreduce(joined.block)
    gconf.mask = {}
    for t, step in ipairs(joined) do
        gconf.mask[t] = step.mask[1]
    end
    local ok, problem = pcall(foreign.update, { layer = layer, steps = joined, updates_by_step = true }, most[1])
    gconf.mask = masks
    if not ok then
        refuse(leaf, ('its update fails on the %d rows of all ranks (%s)'):format(all_rows, problem))
    end
end

local function checksums(layer, names)
    local sums = {}
    for k, name in ipairs(names) do
        sums[k] = matrices.is_matrix(layer[name]) and native.checksum(layer[name]) or 0
    end
    return sums
end

--- A layer that drifts does so at once, so looking grows rarer. The trainers look again before they save.
function Sharing:is_checking() return require('bit').band(self.steps + 1, self.steps) == 0 end

--- Calls `update` of a layer that is written in Lua.
function Sharing:update(leaf, gconf, longest, lengths)
    -- Without parameters, whatever matrix `update` changes may be a weight.
    local names = self:is_checking() and #foreign.params({ leaf }) == 0 and dist.broadcast(matrix_fields(leaf.layer))
    local before = names and checksums(leaf.layer, names)
    if leaf.updates_by_step then
        self:update_by_step(leaf, gconf, longest, lengths)
    else
        updates.sum_across_ranks = dist.allreduce
        local ok, problem = pcall(foreign.update, leaf)
        updates.sum_across_ranks = nil
        if not ok then error(problem, 0) end
    end
    if not names then return end
    local after, changed = checksums(leaf.layer, names), {}
    for k = 1, #names do
        changed[k] = after[k] ~= before[k] and 1 or 0
    end
    for k, count in ipairs(dist.allreduce(changed)) do
        after[k] = count > 0 and after[k] or 0
    end
    local field = names[dist.first_difference(after) or 0]
    if field then refuse(leaf, ("it changes its field %s by one rank's data alone"):format(field)) end
end

--- After all updates of a mini-batch.
function Sharing:finish_step(lua_leaves)
    for _, leaf in ipairs(self:is_checking() and lua_leaves or {}) do
        local params, sums = foreign.params({ leaf }), {}
        for k, param in ipairs(params) do
            sums[k] = checksums(param, { 'trans' })[1]
        end
        local param = params[dist.first_difference(sums) or 0]
        if param then refuse(leaf, ("it changes the parameter %s by one rank's data alone"):format(param.id)) end
    end
    self.steps = self.steps + 1
end

return new
