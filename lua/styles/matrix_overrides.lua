-- Refuses an override of a matrix method where NERV would have called it and compiled code does the work instead
-- (docs/porting.md).
--
-- Code in Lua does call overrides: the operators those of `add` and `mul`, and `new_from_host`, `new_to_host` and a
-- parameter's `read` and `write` those of the copies, `load` and `save`. Overrides of `nrow`, `ncol`, `create` and the
-- like are seen only by the recipe's own code.
local errors, methods = require('basics.errors'), require('native.matrix_methods')

local overrides = {}

--- The methods through which each of NERV's layers computed.
overrides.OF_LAYER = {
    AffineLayer = 'mul add_row add colsum',
    AffineRecurrentLayer = 'mul add_row add colsum copy_fromd clip',
    BiasLayer = 'copy_fromd add_row',
    WindowLayer = 'copy_fromd scale_rows_by_row',
    SigmoidLayer = 'sigmoid sigmoid_grad',
    TanhLayer = 'tanh tanh_grad',
    ReluLayer = 'relu relu_grad',
    SoftmaxLayer = 'softmax',
    CombinerLayer = 'fill add copy_fromd',
    SoftmaxCELayer = 'softmax log_elem decompress mul_elem rowsum colsum colsame copy_fromd add scale_rows_by_col',
    MSELayer = 'add copy_fromd mul_elem rowsum colsum scale_rows_by_col',
}

--- Raises if a matrix class has a recipe's function under one of those names.
---@param Type table
---@param names string apart by white space
---@param owner string what would not call it, as errors name that
---@param advice string the methods of the owner to override instead
function overrides.refuse(Type, names, owner, advice)
    for name in names:gmatch('%S+') do
        if Type[name] ~= methods[name] then
            errors.raise('%s uses no matrix methods, so it would not call the override of %s.%s; override its %s',
                owner, Type.__typename, name, advice)
        end
    end
end

return overrides
