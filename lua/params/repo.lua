-- A set of parameters by id (docs/layers.md).
local nerv, errors, tables = require('nerv'), require('basics.errors'), require('basics.tables')
local matrices = require('matrix.classes')

local repos = {}

---@class nerv.ParamRepo
---@field params table<string, nerv.Param>
local ParamRepo = nerv.class('nerv.ParamRepo')
ParamRepo.LOC_TYPES = { ON_DEVICE = {}, ON_HOST = {} }

--- The parameters of a ParamRepo or of a plain list, in a fixed order.
---@return nerv.Param[] params
---@return string[] ids
function repos.members(repo, what)
    local by_id = type(repo) == 'table' and repo.params
    if not by_id and (type(repo) ~= 'table' or nerv.typename(repo)) then
        errors.raise('%s must be a ParamRepo or a list of parameters, not %s', what, errors.show(repo))
    end
    local members, ids = {}, tables.sorted_keys(by_id or repo)
    for k, key in ipairs(ids) do
        members[k] = errors.expect((by_id or repo)[key], 'table', 'a parameter in ' .. what)
        ids[k] = by_id and key or members[k].id
    end
    return members, ids
end

--- A list or a set of ids as a sorted list.
---@param ids string[]|table<string, boolean>
---@return string[]
local function id_list(ids)
    local set = {}
    for key, value in pairs(errors.expect(ids, 'table', 'the ids')) do
        if type(key) == 'number' then
            set[errors.expect(value, 'string', 'an id')] = true
        elseif value then
            set[key] = true
        end
    end
    return tables.sorted_keys(set)
end

local function put(repo, id, param)
    errors.expect(param, 'table', 'ParamRepo: a parameter')
    if type(id) ~= 'string' and type(id) ~= 'number' or id ~= id then
        errors.raise('ParamRepo: a parameter has the id %s', errors.show(id))
    end
    if repo.params[id] and not rawequal(repo.params[id], param) then
        errors.raise('two parameters have the id %s', id)
    end
    repo.params[id] = param
end

local function put_all(repo, source, what)
    local members, ids = repos.members(source, what)
    for k, param in ipairs(members) do
        put(repo, ids[k], param)
    end
end

---@param list? nerv.Param[]
---@param loc_type? table one of `LOC_TYPES`
function ParamRepo:__init(list, loc_type)
    self.params, self.loc_type = {}, loc_type or ParamRepo.LOC_TYPES.ON_HOST
    if type(list) == 'table' and type(list[1]) == 'string' then
        errors.note('hint', require('mistakes.uncovered').FILES_FOR_A_REPO)
    end
    put_all(self, list or {}, 'the argument of ParamRepo')
end

--- `add(param)` or `add(id, param)`.
---@param id string|nerv.Param
---@param param? nerv.Param
function ParamRepo:add(id, param)
    if type(id) == 'table' then
        put(self, id.id, id)
    else
        put(self, id, param)
    end
end

---@param id string
---@return boolean
function ParamRepo:has_param(id) return self.params[id] ~= nil end

---@param id string
---@return nerv.Param
function ParamRepo:get_param(id)
    return self.params[id]
        or errors.raise('there is no parameter with the id %s%s', id, errors.suggest(id, self.params))
end

---@param id string
function ParamRepo:remove(id)
    self:get_param(id)
    self.params[id] = nil
end

--- A new repo with the parameters of all. They may share a parameter, but not give two the same id.
---@param list (nerv.ParamRepo|nerv.Param[])[]
---@param loc_type? table
---@return nerv.ParamRepo
function ParamRepo.merge(list, loc_type)
    local merged = ParamRepo(nil, loc_type)
    for _, repo in ipairs(errors.expect(list, 'table', 'ParamRepo.merge: the repos')) do
        local members, ids = repos.members(repo, 'a repo to merge')
        for k, param in ipairs(members) do
            merged:add(ids[k], param)
        end
    end
    return merged
end

local function copy_matrix(m, on_host, gconf)
    local host = m:new_to_host()
    if on_host then return host end
    -- A recipe that runs without a GPU may have put a host type in `cumat_type`.
    local Type = gconf and gconf.cumat_type
    if not (Type and matrices.host_type(Type) == getmetatable(host)) then
        Type = nerv.get_type((host.__typename:gsub('MMatrix', 'CuMatrix'))) or getmetatable(host)
    end
    return Type.new_from_host(host)
end

--- A new repo with copies of the parameters, without their training state.
---@param loc_type? table where their matrices go; by default each stays where it is
---@param gconf? table for the copies
---@param ids? string[]|table<string, boolean>
---@return nerv.ParamRepo
function ParamRepo:copy(loc_type, gconf, ids)
    if gconf then errors.expect(gconf, 'table', 'copy: gconf') end
    local copies = ParamRepo(nil, loc_type or self.loc_type)
    for _, id in ipairs(ids and id_list(ids) or tables.sorted_keys(self.params)) do
        local param = self:get_param(id)
        local function copier(m)
            local on_host = loc_type == ParamRepo.LOC_TYPES.ON_HOST or not loc_type and nerv.is_type(m, 'nerv.MMatrix')
            return copy_matrix(matrices.expect_matrix(m, 'what a copier takes'), on_host, gconf or param.gconf)
        end
        local method = type(param.copy) == 'function' and param.copy or nerv.Param.copy
        local copy = errors.expect(method(param, copier), 'table', 'the result of copy of the parameter ' .. id)
        copy.gconf = gconf or copy.gconf
        put(copies, id, copy)
    end
    return copies
end

return repos
