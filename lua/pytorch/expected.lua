-- The state_dict that stands for a model: its tensors, under PyTorch's names (docs/pytorch.md).
local errors, tables, join = require('basics.errors'), require('basics.tables'), require('layers.parts').join
local layouts, list_modules = require('pytorch.layouts'), require('pytorch.modules')
local names, recurrent = require('pytorch.names'), require('pytorch.recurrent')

--- The work on one model.
---@class Expectation
---@field request Request
---@field file StateFile|nil decides between the forms that PyTorch has for a module
---@field by_name table<string, Module>
---@field taken table<Module, true>
---@field tensors Tensor[]
---@field refusals string[]
local Expectation = {}
Expectation.__index = Expectation

--- The modules in a group, or else the module itself.
---@return Module[]
function Expectation:leaves(module)
    local leaves = module.members and {} or { module }
    for _, suffix in ipairs(module.members or {}) do
        table.extend(leaves, self:leaves(self.by_name[module.name .. suffix]))
    end
    return leaves
end

--- Adds the tensors of one module of PyTorch's, which is one or several of ours.
---@param module Module|{name: string}
---@param leaves Module[]
---@param theirs? string its name, if a list in `names` gives it
function Expectation:add(module, leaves, theirs)
    local request, file = self.request, self.file
    local function name_of(tensor)
        return theirs and join(theirs, tensor) or request.naming:translate(join(module.name, tensor))
    end
    ---@type TorchPlace
    local place = {
        has = function(tensor) return file ~= nil and file:find(name_of(tensor)) ~= nil end,
        refuse = function(part, reason)
            if not request.is_ignored(name_of('')) then table.insert(self.refusals, part.name .. ' ' .. reason) end
        end,
        is_transposed = request.is_transposed(name_of(module.param and '' or 'weight')),
        is_named = theirs ~= nil or request.naming:singles_out(module.name),
    }
    local first, tensors, are_alike = leaves[1], {}, true
    for _, leaf in ipairs(leaves) do
        self.taken[leaf], are_alike = true, are_alike and leaf.kind == first.kind
    end
    if are_alike and recurrent.is_cell(first) then
        tensors = recurrent.stack(leaves, place)
    elseif #leaves == 1 then
        tensors = layouts.OF_KIND[first.kind](first, place)
    elseif are_alike and first.kind == 'linear' then
        tensors = layouts.attention(module, leaves, place)
    else
        place.refuse(module, 'must list recurrent layers of one kind, or the linear maps of an attention')
    end
    for _, tensor in ipairs(tensors) do
        tensor.name = name_of(tensor.name)
        table.insert(self.tensors, tensor)
    end
end

function Expectation:refuse_unknown(name)
    table.insert(self.refusals, ('names has %s, but no part of the model with parameters is named so%s'):format(name,
        errors.suggest(name, self.by_name)))
end

--- Adds the modules that an entry of `names` makes of a list of ours. With stars, there may be several.
function Expectation:add_list(list)
    local is_used = false
    for _, name in ipairs(tables.sorted_keys(self.by_name)) do
        local rest, starred = names.match(list.ours[1], name)
        if rest == '' then
            local leaves, theirs = {}, names.fill(list.theirs, starred)
            for _, pattern in ipairs(list.ours) do
                local member = self.by_name[names.fill(pattern, starred)]
                if not member then return self:refuse_unknown(names.fill(pattern, starred)) end
                table.extend(leaves, self:leaves(member))
            end
            is_used = true
            self:add({ name = 'the entry ' .. theirs .. ' of names' }, leaves, theirs)
        end
    end
    if not is_used then self:refuse_unknown(list.ours[1]) end
end

--- Whether a stack or an attention is one module in PyTorch too. It is not if `names` or the file has its members.
function Expectation:stays_whole(group, leaves)
    local naming = self.request.naming
    for _, leaf in ipairs(leaves) do
        if self.taken[leaf] or naming:singles_out(leaf.name, group.name) then return false end
    end
    if not self.file then return not group.rotary end
    for _, suffix in ipairs(group.members) do
        if self.file.modules[naming:translate(group.name .. suffix)] then return false end
    end
    return true
end

--- A single built-in layer stands for a single module of PyTorch's, whose tensors have no name in front.
local function name_lone_layer(request, file, id)
    if not (request.naming:singles_out(id) or file and file.modules[id]) then
        table.insert(request.naming.rules, { theirs = '', ours = id, is_used = true })
    end
end

---@param request Request
---@param file? StateFile
---@return Tensor[]
return function(request, file)
    local modules, find_others, lone = list_modules(request.model, request.what .. ': the model')
    local self = { request = request, file = file, by_name = {}, taken = {}, tensors = {}, refusals = {} }
    setmetatable(self, Expectation)
    if lone then name_lone_layer(request, file, lone) end
    for _, module in ipairs(modules) do self.by_name[module.name] = module end
    for _, list in ipairs(request.naming.lists) do self:add_list(list) end
    -- A group comes before its members.
    for _, module in ipairs(modules) do
        local leaves = self:leaves(module)
        if module.members and self:stays_whole(module, leaves) or not (module.members or self.taken[module]) then
            self:add(module, leaves)
        end
    end
    for _, module in ipairs(#self.refusals == 0 and find_others() or {}) do self:add(module, { module }) end

    for _, rule in ipairs(#self.refusals == 0 and request.naming.rules or {}) do
        if not rule.is_used then self:refuse_unknown(rule.ours) end
    end
    local kept, seen = {}, {}
    for _, tensor in ipairs(self.tensors) do
        if not request.is_ignored(tensor.name) then
            if seen[tensor.name] then table.insert(self.refusals, 'two parts would be the tensor ' .. tensor.name) end
            kept[#kept + 1], seen[tensor.name] = tensor, true
        end
    end
    if self.refusals[1] then errors.raise('%s: %s', request.what, table.concat(self.refusals, '; ')) end
    return kept
end
