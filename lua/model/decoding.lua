-- What a config decodes with, for `nerv forward` and `nerv export`: its splicing, its transform and its network.
local nerv, errors, base = require('nerv'), require('basics.errors'), require('layers.base')
local record, utils = require('speech.record'), require('speech.utils')

local decoding = {}

--- Whether the config looks as those of 2015 do, whose reader always rearranged.
local function has_early_form(recipe)
    if not (recipe.gconf.htk_conf and recipe:defines('get_global_transf') and recipe:defines('get_input_order')) then
        return false
    end
    for _, entry in ipairs(errors.expect(recipe:call('get_input_order'), 'table', 'the result of get_input_order')) do
        if type(entry) ~= 'string' then return false end
    end
    return true
end

---@param recipe Recipe
---@return Splicing
---@return string reason
function decoding.splicing(recipe)
    local gconf, stored = recipe.gconf, record.stored(recipe)
    record.check(recipe)
    local splicing, reason = stored or {}, 'as the model records'
    if not stored then
        local is_early = gconf.rearrange == nil and has_early_form(recipe)
        splicing = { frm_ext = gconf.frm_ext, rearrange = is_early or not not gconf.rearrange }
        reason = 'as the model has no record and ' .. (is_early and 'the config has the form of 2015'
            or 'gconf.rearrange is ' .. errors.show(gconf.rearrange))
    end
    splicing.frm_ext = utils.expect_frm_ext(splicing.frm_ext, stored and 'the recorded frm_ext' or 'gconf.frm_ext')
    return splicing, reason
end

--- The transform, if there is one, and then the network. That is the training one if the config has no other.
---@param recipe Recipe
---@return nerv.Layer[] layers
---@return table[] stages each with the `name` of the function that has given its layer
function decoding.layers(recipe)
    local layers, stages = {}, {}
    for _, name in ipairs({ 'get_global_transf', 'get_decode_network' }) do
        ---@type any whatever the config returns
        local layer = recipe:defines(name) and recipe:call(name, recipe.layer_repo) or nil
        if nerv.is_type(layer, 'nerv.Network') then layer = layer.network end
        if layer or name == 'get_decode_network' and recipe:defines(name) then
            table.insert(layers, base.expect_layer(layer, 'the result of ' .. name))
            table.insert(stages, { name = name })
        end
    end
    if not recipe:defines('get_decode_network') then
        if not recipe:defines('get_network') then errors.raise('%s does not define get_decode_network', recipe.path) end
        table.insert(stages, { name = 'get_network' })
        table.insert(layers, recipe:network())
    end
    return layers, stages
end

return decoding
