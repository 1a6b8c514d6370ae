-- What a layer is made of, in the terms that PyTorch has modules for (docs/pytorch.md).
--
-- The parameters alone do not tell an embedding from a linear map or a convolution, so each operation of the equations
-- leaves a note.
local parts = {}

---@class Part
---@field kind string
---@field name string within the layer, as in the scopes of its parameters; '' for a built-in layer itself
---@field members? string[] for a group of parts, what follows its name in each of theirs
---@field kernel? integer[] of a convolution
---@field transposed? boolean
---@field reversed? boolean
---@field is_wired? boolean whether a GRU takes its state as an input
---@field rotary? boolean
---@field activation? string of an RNN

local KINDS = {
    AffineLayer = 'linear',
    ProjectionLayer = 'linear',
    SelectLinearLayer = 'embedding',
    Conv2DLayer = 'conv2d',
    LSTMLayer = 'lstm',
    LSTMPLayer = 'lstm',
    GRULayer = 'gru',
    RNNLayer = 'rnn',
}

--- Two names with a dot between them. Either may be empty or missing.
---@param outer string?
---@param inner string?
---@return string
function parts.join(outer, inner)
    outer, inner = outer or '', inner or ''
    return outer .. (outer ~= '' and inner ~= '' and '.' or '') .. inner
end

---@param layer table a built-in or defined layer
---@param definition Definition
---@return Part[]
function parts.of(layer, definition)
    local class = definition.kind.built_in
    if not KINDS[class or false] then return definition.parts or {} end
    local part = { kind = KINDS[class], name = '', reversed = layer.reversed and true or false }
    if class == 'AffineLayer' then
        part.transposed = layer.transposed
    elseif class == 'Conv2DLayer' then
        local kernel = type(layer.kernel) == 'table' and layer.kernel or { layer.kernel }
        part.kernel = { tonumber(kernel[1]), tonumber(kernel[2] or kernel[1]) }
    elseif class == 'GRULayer' then
        part.is_wired = not definition.recurrent
    elseif class == 'RNNLayer' then
        local activation = layer.activation or 'nerv.SigmoidLayer'
        part.activation = type(activation) == 'table' and activation.__typename or activation
    end
    return { part }
end

return parts
