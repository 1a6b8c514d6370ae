-- What someone who has only an exported file must know of its inputs and outputs (docs/onnx.md).
local nerv, tables = require('nerv'), require('basics.tables')
local memory, record, rules = require('model.memory'), require('speech.record'), require('speech.rules')

--- The built-in classes, taken before the config can declare its own under their names.
local FrontEnd, Units = nerv.FrontEnd, nerv.Units

--- What src/audio/front_end/scaling.rs does to each column, for a reader who does not have nerv.
local BY_OWN_MOMENTS = '(x - mean) / max(standard deviation, 0.5 deviations, 0.001), with the moments of the '
local FORMULAS = {
    utterance = BY_OWN_MOMENTS .. 'utterance',
    speaker = BY_OWN_MOMENTS .. 'speaker',
    corpus = '(x - means) / max(deviations, 0.001)',
}

--- A config may remember its list of words or its tokenizer by itself, or as a field of a table.
local function add_tokens(metadata, value)
    if type(value) ~= 'table' then return end
    if type(value.json) == 'string' then
        metadata.tokenizer = metadata.tokenizer or value.json
    elseif type(value.words) == 'table' and type(value.words[1]) == 'string' then
        metadata.vocabulary = metadata.vocabulary or value.words
    else
        for _, key in ipairs(tables.sorted_keys(value)) do add_tokens(metadata, value[key]) end
    end
end

--- Its language model is left out, as that is a part of the search and holds the training transcripts' n-grams.
local function add_recogniser(metadata, remembered)
    local units = Units(remembered.units)
    metadata.units = table.connect({ '<blank>' }, units.symbols)
    metadata.unit_kind, metadata.lexicon = units.kind, remembered.units.lexicon
    metadata.features = tables.copy(remembered.front_end)
    metadata.features.features, metadata.features.kind = nil, remembered.front_end.features.kind
    metadata.features.options = FrontEnd(remembered.front_end):kaldi_options()
    metadata.features.formula = FORMULAS[remembered.front_end.normalize]
    add_tokens(metadata, remembered.units.tokenizer)
end

--- The text of the HTK config that the features were read with, if it is still there.
local function htk_config(opened)
    local stored = record.stored(opened.recipe) or {}
    local path = not stored.has_no_conf and (stored.conf_file or opened.recipe.gconf.htk_conf)
    local file = type(path) == 'string' and io.open(opened:from_project(path), 'rb')
    if not file then return nil end
    local text = file:read('*a')
    file:close()
    return text
end

---@param opened Opened
---@return table<string, any>
return function(opened)
    local metadata = { htk_config = htk_config(opened) }
    local recorded = metadata.htk_config and rules.recorded_in((opened.recipe.param_repo or {}).params or {})
    metadata.htk_rules = recorded and recorded.name or nil
    for _, model in ipairs(memory.records()) do
        local facts = model:facts()
        for _, name in ipairs(tables.sorted_keys(facts.values)) do
            local value = facts.values[name]
            if name == 'recogniser' and type(value) == 'table' and value.front_end then
                add_recogniser(metadata, value)
            else
                metadata['remembered.' .. name] = value
                add_tokens(metadata, value)
            end
        end
        for slot, names in pairs(facts.labels) do metadata['labels.' .. slot] = names end
    end
    return metadata
end
