-- An open state_dict, and its comparison with the tensors that a model stands for (docs/pytorch.md).
local errors, tables = require('basics.errors'), require('basics.tables')
local native, release = require('native.state_dict'), require('native.files').release

--- A tensor's plain name is the one that it has in the file, without the option `prefix`.
---@class StateFile
---@field path string
---@field native userdata
---@field request Request
---@field shapes table<string, integer[]> by the name in the file
---@field spelt table<string, string> by plain name, the whole one; also for a tied tensor that the file leaves out
---@field stored table<string, string> by plain name, the tensor that holds the numbers
---@field modules table<string, true> all that stands before a dot in a plain name
local File = {}
File.__index = File

local files = {}

---@param name string
---@return string
function File:plain(name)
    local prefix = self.request.prefix
    return name:sub(1, #prefix) == prefix and name:sub(#prefix + 1) or name
end

function File:enter(name, stored)
    local plain = self:plain(name)
    if self.spelt[plain] then
        errors.raise('%s: %s has %s both with and without the prefix', self.request.what, self.path, plain)
    end
    self.spelt[plain], self.stored[plain] = name, stored
    for dot in plain:gmatch('()%.') do self.modules[plain:sub(1, dot - 1)] = true end
end

--- Runs `body` on the file, and then closes it.
---@param path string
---@param request Request
---@param body fun(file: StateFile)
function files.with(path, request, body)
    local reader, shapes, ties = native.open(path)
    local self = setmetatable({ path = path, native = reader, request = request, shapes = shapes }, File)
    self.spelt, self.stored, self.modules = {}, {}, {}
    local ok, problem = pcall(function()
        for name in pairs(shapes) do self:enter(name, name) end
        for name, kept in pairs(ties) do self:enter(name, kept) end
        body(self)
    end)
    release(reader)
    if not ok then error(problem, 0) end
end

--- The plain names that the option `tied` gives to a tensor besides its own.
---@param name string
---@return string[]
function File:aliases(name)
    local found = {}
    for k, alias in ipairs(self.request.aliases[name] or {}) do found[k] = self:plain(alias) end
    return found
end

--- The tensor of the file that holds the numbers for a name.
---@param name string
---@return string?
function File:find(name)
    local stored = self.stored[name]
    for _, alias in ipairs(self:aliases(name)) do stored = stored or self.stored[alias] end
    return stored
end

local function show(shape) return #shape > 0 and table.concat(shape, ' x ') or 'one number' end

local function listed(items)
    local SHOWN = 40
    local rest = #items > SHOWN and (' and %d more'):format(#items - SHOWN) or ''
    return table.concat(items, ', ', 1, math.min(#items, SHOWN)) .. rest
end

--- Those of the tensors that the file must have and has not. It may lack the biases of a module as a whole, and one
--- use of a parameter that has another.
local function find_missing(tensors)
    local has_biases, is_incomplete, is_given, missing = {}, {}, {}, {}
    for _, tensor in ipairs(tensors) do
        if tensor.optional and tensor.stored then has_biases[tensor.optional] = true end
        for _, block in ipairs(tensor.stored and {} or tensor.blocks) do is_incomplete[block.view] = true end
    end
    for _, tensor in ipairs(tensors) do
        for _, block in ipairs(tensor.blocks) do
            if not is_incomplete[block.view] then is_given[block.view.param] = true end
        end
    end
    for _, tensor in ipairs(tensors) do
        local is_needed = false
        for _, block in ipairs(tensor.stored and {} or tensor.blocks) do
            is_needed = is_needed or not is_given[block.view.param]
        end
        tensor.is_zero = is_needed and tensor.optional and not has_biases[tensor.optional]
        if is_needed and not tensor.is_zero then missing[#missing + 1] = tensor.name end
    end
    return missing
end

--- Gives each tensor its `stored`, or `is_zero`. Raises unless the file has just these tensors, in their shapes.
---@param tensors Tensor[]
function File:expect(tensors)
    local used, misshapen, left_over = {}, {}, {}
    for _, tensor in ipairs(tensors) do
        tensor.stored = self:find(tensor.name)
        for _, name in ipairs({ tensor.name, unpack(self:aliases(tensor.name)) }) do
            local shape = self.shapes[self.stored[name] or false]
            if shape then used[self.stored[name]] = true end
            if shape and show(shape) ~= show(tensor.shape) and not (tensor.fits and tensor.fits(shape)) then
                local sizes = ('%s where the model needs %s'):format(show(shape), show(tensor.shape))
                table.insert(misshapen, name .. ' is ' .. sizes)
            end
        end
    end
    for _, name in ipairs(tables.sorted_keys(self.shapes)) do
        if not (used[name] or self.request.is_ignored(self:plain(name))) then table.insert(left_over, name) end
    end
    local problems, missing = {}, find_missing(tensors)
    if missing[1] then table.insert(problems, 'The file has no tensor ' .. listed(missing) .. '.') end
    if left_over[1] then table.insert(problems, 'The model has no place for ' .. listed(left_over) .. '.') end
    if problems[1] then table.insert(problems, 'The options names, prefix, tied and ignore can settle that.') end
    if misshapen[1] then table.insert(problems, 'The tensor ' .. listed(misshapen) .. '.') end
    if problems[1] then
        errors.raise('%s: %s does not fit the model. %s', self.request.what, self.path, table.concat(problems, ' '))
    end
end

return files
