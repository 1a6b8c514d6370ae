-- Keeps the saved weights of one form of GRU from being passed over by a layer of the other (docs/pytorch.md).
local errors = require('basics.errors')

local gru_forms = {}

--- Raises if a parameter that `repo` lacks is a GRU's, and `repo` has that GRU in the other form. The forms share no
--- id, so the layer would otherwise run on random weights.
---@param owner string the id of the parameter's layer, or of its part
---@param declared DeclaredParam
---@param repo nerv.ParamRepo?
function gru_forms.expect_no_other(owner, declared, repo)
    local layer, suffix = owner:match('^(.*)%.resetGate(L?)$')
    if not (repo and layer and declared.names[1] == 'ltp1') then return end
    local wants_pytorch = suffix == ''
    if repo:has_param(layer .. (wants_pytorch and '.mainAffineL_ltp2' or '.stateAffine_ltp')) then
        errors.raise('layer %s: its saved parameters are those of a GRU %s pytorch = true, which has another equation',
            layer, wants_pytorch and 'without' or 'with')
    end
end

return gru_forms
