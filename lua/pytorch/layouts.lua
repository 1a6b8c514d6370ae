-- The tensors that PyTorch has for each kind of module, and where our parameters lie in them (docs/pytorch.md).
--
-- A tensor is seen as a matrix with its first dimension for rows, so a weight is outputs x inputs and a bias is a
-- column. Most of our parameters are the transposes of that.
local layouts = {}

--- One use of a parameter, as PyTorch would lay it out.
---@class View
---@field param nerv.MatrixParam
---@field is_flipped boolean whether the parameter is the transpose of this
---@field nrow integer
---@field ncol integer

--- Some rows of a view, and their place in a tensor. All three offsets count from 0.
---@class Block
---@field view View
---@field first integer
---@field count integer
---@field row integer
---@field column integer
---@field adds? boolean whether the parameter is the sum of this block and an earlier one

---@class Tensor
---@field name string
---@field shape integer[]
---@field nrow integer
---@field ncol integer
---@field blocks Block[] none for the count of a batch normalisation, which we do not keep
---@field taps? integer for a convolution over time, whose columns we keep tap by tap and PyTorch input by input
---@field fits? fun(shape: integer[]): boolean accepts other shapes that mean the same
---@field optional? table shared by the biases that PyTorch's `bias=False` leaves out, and that our layer always has
---@field stored? string its name in the file
---@field is_zero? boolean whether it is an optional bias that the file lacks

--- What a layout may ask about the place where its module goes.
---@class TorchPlace
---@field has fun(name: string): boolean whether the file has that tensor of this module
---@field refuse fun(module: Module, reason: string)
---@field is_transposed boolean
---@field is_named boolean whether the option `names` has an entry for just this module

---@param param nerv.MatrixParam?
---@param is_flipped? boolean true unless it is given
---@return View?
function layouts.view(param, is_flipped)
    if not param then return nil end
    local nrow, ncol = param.trans:nrow(), param.trans:ncol()
    if is_flipped == false then return { param = param, is_flipped = false, nrow = nrow, ncol = ncol } end
    return { param = param, is_flipped = true, nrow = ncol, ncol = nrow }
end
local view = layouts.view

--- A band is a list of views side by side. Its fields `first` and `count` may choose some of their rows.
---@param name string
---@param bands table[] from top to bottom
---@return Tensor
function layouts.matrix(name, bands)
    local blocks, row, column = {}, 0, 0
    for _, band in ipairs(bands) do
        local count = band.count or band[1].nrow
        column = 0
        for _, piece in ipairs(band) do
            blocks[#blocks + 1] = { view = piece, first = band.first or 0, count = count, row = row, column = column }
            column = column + piece.ncol
        end
        row = row + count
    end
    return { name = name, shape = { row, column }, nrow = row, ncol = column, blocks = blocks }
end
local matrix = layouts.matrix

--- The same for biases.
---@param name string
---@param bands table[]
---@param optional? table
---@return Tensor
function layouts.vector(name, bands, optional)
    local tensor = matrix(name, bands)
    tensor.shape, tensor.optional = { tensor.nrow }, optional
    return tensor
end

local function vector(module, name, own_name, optional)
    local param = module.find(own_name)
    return param and layouts.vector(name, { { view(param) } }, optional)
end

--- The band of the weights `ltp<first>`, `ltp<first + 1>` and so on. Several inputs count as one that joins them.
---@param module Module
---@param place TorchPlace
---@param scope string?
---@param first integer
---@return View[]
function layouts.weights(module, place, scope, first)
    local band = {}
    for number = first, math.huge do
        local param, declared = module.find('ltp' .. number, scope)
        if not declared then break end
        if declared.role == 'diagonal' then place.refuse(module, 'has a diagonal weight, which PyTorch has not') end
        band[#band + 1] = view(param, not module.transposed)
    end
    return band
end

--- The sizes other than 1, as text.
local function squeezed(shape)
    local sizes = {}
    for _, size in ipairs(shape) do sizes[#sizes + 1] = size ~= 1 and size or nil end
    return table.concat(sizes, ' ')
end

--- By kind of module: its tensors.
---@type table<string, fun(module: Module, place: TorchPlace): Tensor[]>
layouts.OF_KIND = {}
local KINDS = layouts.OF_KIND

function KINDS.linear(module, place)
    local bands = { layouts.weights(module, place, nil, 1) }
    if place.is_transposed then
        for k, piece in ipairs(bands[1]) do bands[k] = { view(piece.param, not piece.is_flipped) } end
    end
    local weight = matrix('weight', bands)
    -- A convolution with a kernel of 1 is a linear map.
    function weight.fits(shape)
        return shape[1] == weight.nrow and shape[2] == weight.ncol and squeezed({ unpack(shape, 3) }) == ''
    end
    return { weight, vector(module, 'bias', 'bp') }
end

function KINDS.embedding(module) return { matrix('weight', { { view(module.find('ltp'), false) } }) } end

function KINDS.conv1d(module)
    local weight, taps = matrix('weight', { { view((module.find('ltp'))) } }), module.kernel[1]
    weight.shape, weight.taps = { weight.nrow, weight.ncol / taps, taps }, taps
    return { weight, vector(module, 'bias', 'bp') }
end

function KINDS.conv2d(module)
    local weight, rows, columns = matrix('weight', { { view((module.find('ltp'))) } }), unpack(module.kernel)
    weight.shape = { weight.nrow, weight.ncol / rows / columns, rows, columns }
    return { weight, vector(module, 'bias', 'bp', {}) }
end

--- A LayerNorm's bias is not optional here, as the weights of an RMSNorm would then load into it unnoticed.
function KINDS.norm(module)
    local tensors = { vector(module, 'weight', 'gain'), vector(module, 'bias', 'bp') }
    for _, tensor in ipairs(tensors) do
        -- PyTorch may normalise over several dimensions, which are one row here.
        function tensor.fits(shape)
            local count = 1
            for _, size in ipairs(shape) do count = count * size end
            return count == tensor.nrow
        end
    end
    return tensors
end

function KINDS.batch_norm(module)
    return {
        vector(module, 'weight', 'gain'),
        vector(module, 'bias', 'bp'),
        vector(module, 'running_mean', 'mean'),
        vector(module, 'running_var', 'variance'),
        { name = 'num_batches_tracked', shape = {}, nrow = 1, ncol = 1, blocks = {} },
    }
end

--- An nn.Parameter, which is laid out as ours is.
function KINDS.tensor(module, place)
    local tensor = matrix('', { { view(module.param, place.is_transposed) } })
    if tensor.nrow == 1 then tensor.shape = { tensor.ncol } end
    function tensor.fits(shape) return squeezed(shape) == squeezed({ tensor.nrow, tensor.ncol }) end
    return { tensor }
end

--- The weights and the biases of q, k and v, each as a band of `width` rows, or nil if the maps do not make three.
local function thirds(maps, place, width)
    local weights, biases = {}, {}
    for _, map in ipairs(maps) do
        local band, bias = layouts.weights(map, place, nil, 1), view((map.find('bp')))
        if band[1].nrow % width ~= 0 then return nil end
        for first = 0, band[1].nrow - 1, width do
            weights[#weights + 1] = { first = first, count = width, unpack(band) }
            biases[#weights] = bias and { first = first, count = width, bias }
        end
    end
    return #weights == 3 and weights or nil, biases
end

--- nn.MultiheadAttention, or where the file has them, the linear maps `q_proj`, `k_proj`, `v_proj` and `out_proj`.
---@param group Module
---@param maps Module[] those that give q, k and v in this order, and then that of the output
---@param place TorchPlace
---@return Tensor[]
function layouts.attention(group, maps, place)
    local out = maps[#maps]
    local out_weight = matrix('out_proj.weight', { layouts.weights(out, place, nil, 1) })
    local weights, biases = thirds({ unpack(maps, 1, #maps - 1) }, place, out_weight.nrow)
    if not (weights and biases) then
        place.refuse(group, 'must list the linear maps that give q, k and v, and then that of the output, all as wide')
        return {}
    end
    local tensors, optional, are_linears = {}, {}, place.has('q_proj.weight')
    local is_packed = not are_linears and not place.has('q_proj_weight')
    for k, letter in ipairs({ 'q', 'k', 'v' }) do
        local weight = matrix(letter .. (are_linears and '_proj.weight' or '_proj_weight'), { weights[k] })
        tensors[#tensors + 1], is_packed = weight, is_packed and weight.ncol == weight.nrow
        if are_linears and biases[k] then
            tensors[#tensors + 1] = layouts.vector(letter .. '_proj.bias', { biases[k] }, optional)
        end
    end
    if is_packed then tensors = { matrix('in_proj_weight', weights) } end
    if not are_linears then
        if group.rotary then place.refuse(group, 'has rotary = true, which nn.MultiheadAttention has not') end
        if biases[1] and biases[2] and biases[3] then
            tensors[#tensors + 1] = layouts.vector('in_proj_bias', biases, optional)
        elseif next(biases) then
            place.refuse(group, 'must have a bias for all of q, k and v, or for none')
        end
    end
    return table.extend(tensors, { out_weight, vector(out, 'out_proj.bias', 'bp', optional) })
end

return layouts
