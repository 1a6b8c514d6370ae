-- Moves numbers between parameters and tensors, all in host memory. layouts.lua says where they go.
local matrices = require('matrix.classes')

local values = {}

--- The class of host matrices with the precision of a tensor's parameters.
---@param tensor Tensor
---@return table
function values.host_type(tensor) return matrices.host_type(getmetatable(tensor.blocks[1].view.param.trans)) end

local function rows(m, first, count)
    if count == m:nrow() then return m end
    local part = m:create(count, m:ncol())
    part:copy_from(m, first, first + count)
    return part
end

--- Reads the columns as a grid with `count` in each run, and transposes that grid.
local function regrouped(m, count)
    local source = m:trans()
    local result, runs = source:create(), source:nrow() / count
    for k = 0, source:nrow() - 1 do result:copy_from(source, k, k + 1, k % count * runs + math.floor(k / count)) end
    return result:trans()
end

--- A copy of the parameter as the view has it.
---@param view View
---@return nerv.Matrix
function values.of_view(view)
    local m = view.param.trans:new_to_host()
    return view.is_flipped and m:trans() or m
end

--- Copies a tensor's blocks into the matrices of their views.
---@param tensor Tensor
---@param m nerv.Matrix
---@param matrix_of fun(view: View): nerv.Matrix
function values.take_apart(tensor, m, matrix_of)
    if tensor.taps then m = regrouped(m, tensor.taps) end
    for _, block in ipairs(tensor.blocks) do
        local view = block.view
        local piece, target = rows(m, block.row, block.count), matrix_of(view)
        if view.ncol ~= tensor.ncol then piece = rows(piece:trans(), block.column, view.ncol):trans() end
        if block.adds then target:add(target, piece, 1, 1) else target:copy_from(piece, 0, block.count, block.first) end
    end
end

--- The tensor that the parameters make. Of two biases that add up, the second is 0.
---@param tensor Tensor
---@return nerv.Matrix
function values.put_together(tensor)
    local m = values.host_type(tensor)(tensor.nrow, tensor.ncol)
    local band = m
    for _, block in ipairs(tensor.blocks) do
        local piece = rows(values.of_view(block.view), block.first, block.count)
        if block.view.ncol ~= tensor.ncol then
            -- Only rows can be copied, so blocks that lie side by side are joined in their transpose.
            band = block.column == 0 and m:create(tensor.ncol, block.count) or band
            band:copy_from(piece:trans(), 0, block.view.ncol, block.column)
            piece = band:trans()
        end
        if not block.adds then m:copy_from(piece, 0, block.count, block.row) end
    end
    return tensor.taps and regrouped(m, tensor.ncol / tensor.taps) or m
end

---@param a nerv.Matrix
---@param b? nerv.Matrix zeros, if it is left out
---@return boolean
function values.are_equal(a, b)
    local difference = a:create()
    difference:add(a, b or a, 1, b and -1 or 0)
    difference:mul_elem(difference, difference)
    return difference:rowsum():colsum():get_elem(0) == 0
end

return values
