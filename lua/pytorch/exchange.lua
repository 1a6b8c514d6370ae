-- nerv.import_torch and nerv.export_torch: a model's weights as PyTorch's state_dict (docs/pytorch.md).
local nerv, errors, tables = require('nerv'), require('basics.errors'), require('basics.tables')
local expected, files, names = require('pytorch.expected'), require('pytorch.file'), require('pytorch.names')
local memory, param_files, values = require('model.memory'), require('files.params'), require('pytorch.values')
local native, release = require('native.state_dict'), require('native.files').release
local utilities = require('basics.utilities')

local IMPORT_OPTIONS = { names = true, prefix = true, tied = true, ignore = true, transposed = true }
local EXPORT_OPTIONS = tables.copy(IMPORT_OPTIONS)
EXPORT_OPTIONS.like, EXPORT_OPTIONS.dtype = true, true
local DTYPES = { f64 = true, f32 = true, f16 = true, bf16 = true }
local PICKLE_ENDINGS = { pt = true, pth = true, bin = true }

---@class Request
---@field what string the function's name
---@field model table
---@field naming Naming
---@field prefix string
---@field aliases table<string, string[]> the option `tied`, the other way round
---@field is_ignored fun(name: string): boolean
---@field is_transposed fun(name: string): boolean

---@return Request
local function read_request(what, model, path, options)
    errors.expect(path, 'string', what .. ': the file name')
    local prefix, aliases = errors.expect(options.prefix or '', 'string', what .. ': prefix'), {}
    local tied = errors.expect(options.tied or {}, 'table', what .. ': tied')
    for _, alias in ipairs(tables.sorted_keys(tied)) do
        if type(alias) ~= 'string' or type(tied[alias]) ~= 'string' then
            errors.raise("%s: tied must pair the names of tensors, as in { ['head.weight'] = 'words.weight' }", what)
        end
        aliases[tied[alias]] = table.extend(aliases[tied[alias]] or {}, { alias })
    end
    return {
        what = what,
        model = model,
        naming = names.read(options.names, what .. ': names'),
        prefix = prefix:gsub('[^.]$', '%0.'),
        aliases = aliases,
        is_ignored = names.matcher(options.ignore, what .. ': ignore'),
        is_transposed = names.matcher(options.transposed, what .. ': transposed'),
    }
end

---@param file? StateFile
---@return Tensor[]
local function match(request, file)
    local tensors, known = expected(request, file), {}
    for _, tensor in ipairs(tensors) do known[tensor.name] = true end
    for _, name in ipairs(tables.sorted_keys(request.aliases)) do
        if not (known[name] or request.is_ignored(name)) then
            errors.raise('%s: tied leads to %s, which is no tensor of the model%s', request.what, name,
                errors.suggest(name, known))
        end
    end
    if file then file:expect(tensors) end
    return tensors
end

local function refuse_untied(file, name, other)
    errors.raise('%s: in %s, %s differs from %s, but the model ties the two', file.request.what, file.path, name, other)
end

---@return nerv.Matrix
local function read_tensor(file, tensor)
    local Type = values.host_type(tensor)
    local function read(stored) return native.read(file.native, stored, Type.__typename, tensor.nrow, tensor.ncol) end
    if tensor.is_zero then return Type(tensor.nrow, tensor.ncol) end
    local m = read(tensor.stored)
    for _, alias in ipairs(file:aliases(tensor.name)) do
        local stored = file.stored[alias]
        if stored and stored ~= tensor.stored and not values.are_equal(m, read(stored)) then
            refuse_untied(file, alias, tensor.name)
        end
    end
    return m
end

--- The new matrix of each parameter. Nothing is changed before all of them have been read.
---@return table<nerv.MatrixParam, nerv.Matrix>
local function read_params(file, tensors)
    local views, of_view, sources = {}, {}, {}
    for _, tensor in ipairs(tensors) do
        if tensor.blocks[1] and (tensor.stored or tensor.is_zero) then
            values.take_apart(tensor, read_tensor(file, tensor), function(view)
                -- Rows whose tensor is ignored keep their values.
                if not of_view[view] then
                    views[#views + 1], of_view[view], sources[view] = view, values.of_view(view), tensor.name
                end
                return of_view[view]
            end)
        end
    end
    local new = {}
    for _, view in ipairs(views) do
        local m, param = view.is_flipped and of_view[view]:trans() or of_view[view], view.param
        if new[param] and not values.are_equal(new[param], m) then
            refuse_untied(file, sources[view], sources[param])
        end
        new[param], sources[param], of_view[view] = m, sources[view], nil
    end
    return new
end

--- The parameters that a state_dict has filled.
local from_pytorch = setmetatable({}, { __mode = 'k' })

--- A config that imports its starting point runs again for `nerv eval` and the like. What it has trained since then
--- must not be overwritten.
---@return fun(param: nerv.Param): boolean
local function find_trained()
    local is_building, recorded = memory.is_building_on_model(), {}
    for _, record in ipairs(is_building and memory.records() or {}) do
        for _, id in ipairs(record:facts().params) do recorded[id] = true end
    end
    return function(param)
        return is_building and (recorded[param.id] or param_files.imported[param] and not from_pytorch[param]) or false
    end
end

local function are_all(model, is_trained)
    local params = type(model) == 'table' and require('layers.members')(model) or {}
    for _, param in ipairs(params) do
        if not is_trained(param) then return false end
    end
    return #params > 0
end

--- Gives a model's parameters the values of a PyTorch state_dict. After an error they are all as they were.
---@param model nerv.Layer|nerv.Network|nerv.LayerRepo
---@param path string a safetensors file
---@param options? nerv.TorchOptions
function nerv.import_torch(model, path, options)
    local what = 'nerv.import_torch'
    local request = read_request(what, model, path, errors.expect_options(options, IMPORT_OPTIONS, what))
    local is_trained = find_trained()
    if are_all(model, is_trained) then
        return utilities.log('info', '%s is not read, as the model in use has all the parameters', path)
    end
    files.with(path, request, function(file)
        for param, m in pairs(read_params(file, match(request, file))) do
            if not is_trained(param) then
                param.trans:copy_fromh(m)
                param_files.imported[param], from_pytorch[param] = true, true
            end
        end
    end)
end

--- The names that a tensor is written under. With a file to follow, they are those that it has for the same numbers.
---@return string[]
local function names_of(request, like, tensor)
    if not like then return { request.prefix .. tensor.name, unpack(request.aliases[tensor.name] or {}) } end
    local list = { like.spelt[tensor.name] }
    for _, alias in ipairs(like:aliases(tensor.name)) do list[#list + 1] = like.spelt[alias] end
    return list
end

local function write(request, path, dtype, like)
    local draft, written, by_stored = native.new_draft(), {}, {}
    local function add(tensor, tensor_names)
        local m = values.put_together(tensor)
        for _, name in ipairs(tensor_names) do
            local own = dtype or nerv.is_type(m, 'nerv.MMatrixDouble') and 'f64' or 'f32'
            native.add(draft, name, m, like and like.shapes[tensor.stored] or tensor.shape, own)
            written[name] = true
        end
    end
    for _, tensor in ipairs(match(request, like)) do
        if tensor.is_zero and not values.are_equal(values.put_together(tensor)) then
            errors.raise("%s: %s has no %s, but the model's is not 0; to train without biases, freeze them with "
                .. 'no_update_bp', request.what, like.path, tensor.name)
        elseif tensor.blocks[1] then
            add(tensor, names_of(request, like, tensor))
            by_stored[tensor.stored or false] = tensor
        elseif not like then
            native.add(draft, request.prefix .. tensor.name, nerv.MMatrixFloat(1, 1), tensor.shape, 'i64')
        end
    end
    -- What remains is tied to a tensor of the model's, or is not the model's at all, as a mask or a count is.
    for plain, name in pairs(like and like.spelt or {}) do
        local stored = like.stored[plain]
        if not written[name] and by_stored[stored] then
            add(by_stored[stored], { name })
        elseif not written[name] then
            native.copy(draft, name, like.native, stored)
        end
    end
    native.write(draft, path)
    release(draft)
end

--- Writes a model's parameters as a PyTorch state_dict. After an error the old file is as it was.
---@param model nerv.Layer|nerv.Network|nerv.LayerRepo
---@param path string
---@param options? nerv.TorchExportOptions
function nerv.export_torch(model, path, options)
    local what = 'nerv.export_torch'
    local given = errors.expect_options(options, EXPORT_OPTIONS, what)
    local request, dtype = read_request(what, model, path, given), given.dtype
    if dtype ~= nil and not DTYPES[dtype] then
        errors.raise("%s: dtype must be 'f64', 'f32', 'f16' or 'bf16', not %s", what, errors.show(dtype))
    end
    if PICKLE_ENDINGS[path:lower():match('%.(%a+)$') or false] then
        errors.raise('%s writes safetensors, which torch.load cannot read as %s; name it .safetensors', what, path)
    end
    if given.like == nil then return write(request, path, dtype) end
    errors.expect(given.like, 'string', what .. ': like')
    files.with(given.like, request, function(like) write(request, path, dtype, like) end)
end
