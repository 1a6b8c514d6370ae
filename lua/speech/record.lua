-- The record of how a model's input is spliced. It is kept as `info.splicing` of the parameters (docs/speech.md).
--
-- It has the form `{frm_ext = 5, rearrange = true}`. For HTK's files it also has the rules and the path of the config.
local errors, tables, readers = require('basics.errors'), require('basics.tables'), require('speech.readers')
local rules, utilities = require('speech.rules'), require('basics.utilities')

local record = {}

---@class Splicing
---@field frm_ext integer
---@field rearrange boolean
---@field gconf_frm_ext? integer what `gconf.frm_ext` was, if the reader did not go by it
---@field rules? 'tnet'|'htk' how HTK's files were read; see `rules.recorded_in` for a record without it
---@field conf_file? string the HTK config of the reader, if it was not `gconf.htk_conf`
---@field has_no_conf? boolean whether the reader had no HTK config, although `gconf.htk_conf` named one

--- By recipe: what its readers were seen to do.
local observed = setmetatable({}, { __mode = 'k' })

local function describe(splicing)
    local order = splicing.rearrange and ' and rearranged columns' or ' and columns that are not rearranged'
    return ('frm_ext %d%s'):format(splicing.frm_ext, splicing.frm_ext > 0 and order or '')
end
record.describe = describe

--- Without neighbours, the two orders are one.
local function agree(a, b) return a.frm_ext == b.frm_ext and (a.frm_ext == 0 or a.rearrange == b.rearrange) end

local function record_of(param)
    local splicing = type(param.info) == 'table' and param.info.splicing
    local is_ours = type(splicing) == 'table' and type(splicing.frm_ext) == 'number'
        and type(splicing.rearrange) == 'boolean'
    return is_ours and splicing or nil
end

local function imported(recipe) return recipe.param_repo and recipe.param_repo.params or {} end

--- The record of the files that the recipe has imported, and the id of a parameter that has it.
---@return Splicing|nil, string|nil
function record.stored(recipe)
    local params, found, owner = imported(recipe), nil, nil
    for _, id in ipairs(tables.sorted_keys(params)) do
        local splicing = record_of(params[id])
        if splicing and not found then
            found, owner = splicing, id
        elseif splicing and not agree(found, splicing) then
            errors.raise('the model files contradict each other: %s was made with %s, but %s with %s', owner,
                describe(found), id, describe(splicing))
        end
    end
    return found, owner
end

--- Raises that `claim`, which is about the config, contradicts the stored record.
local function refuse(recipe, claim, ...)
    local stored, owner = record.stored(recipe)
    errors.raise('%s, but the parameter %s was made with %s; set gconf.frm_ext and gconf.rearrange as they were for '
        .. 'the model, or as --frm-ext and --rearrange were for `nerv stats`', claim:format(...), owner,
        describe(stored))
end

--- Raises if `gconf` contradicts the record of the imported files.
function record.check(recipe)
    local stored, gconf = record.stored(recipe), recipe.gconf
    if not stored then return end
    local frm_ext = tonumber(gconf.frm_ext)
    if frm_ext and frm_ext ~= stored.frm_ext and frm_ext ~= stored.gconf_frm_ext then
        refuse(recipe, 'gconf.frm_ext is %s', frm_ext)
    elseif gconf.rearrange ~= nil and stored.frm_ext > 0 and not gconf.rearrange == stored.rearrange then
        refuse(recipe, 'gconf.rearrange is %s', errors.show(gconf.rearrange))
    end
end

--- Our readers in `specs`, or in the fields of the recipe's own.
---@param specs table[] as a buffer takes them
---@return table[] found
---@return table<table, true> wrapped those that are in a field
function record.readers_in(specs)
    local found, wrapped = {}, {}
    for _, spec in ipairs(type(specs) == 'table' and specs or {}) do
        local reader = type(spec) == 'table' and (spec.get_data and spec or spec.reader)
        found[#found + 1] = readers.splicing(reader) and reader or nil
        for _, key in ipairs(type(reader) == 'table' and tables.sorted_keys(reader) or {}) do
            local field = reader[key]
            if readers.splicing(field) then found[#found + 1], wrapped[field] = field, true end
        end
    end
    return found, wrapped
end

--- The widest splicing among our readers. Narrower ones are for side information, such as i-vectors. A reader of the
--- recipe's may splice what one of ours gives it unspliced.
local function widest_splicing(specs)
    local widest, found, wrapped = nil, record.readers_in(specs)
    for _, reader in ipairs(found) do
        local splicing, is_final = readers.splicing(reader)
        if splicing.frm_ext > 0 or is_final and not wrapped[reader] then
            widest = widest and widest.frm_ext >= splicing.frm_ext and widest or splicing
        end
    end
    return widest
end

--- How the most widely spliced TNetReader reads. A model records one set of rules, which each reader that names none
--- then gets, so such a reader must have them already.
local function main_htk_reading(specs)
    local main, unnamed
    for _, reader in ipairs((record.readers_in(specs))) do
        local reading = readers.htk_reading(reader)
        if reading and (not main or reading.frm_ext > main.frm_ext) then main = reading end
        if reading and not reading.names_rules then unnamed = reading end
    end
    if unnamed and unnamed.rules ~= main.rules then
        errors.raise("one TNetReader has rules = '%s' and another has none; give `rules` to each", main.rules)
    end
    return main
end

--- Adds to `splicing` how HTK's files are read, and raises if that contradicts the model or an earlier pass.
local function observe_htk(recipe, specs, splicing, earlier)
    local reading = main_htk_reading(specs)
    local recorded = rules.recorded_in(imported(recipe)) or rules.of_model_in_use()
    if not reading then
        splicing.rules = earlier and earlier.rules or recorded and recorded.name == 'tnet' and 'tnet' or nil
        return
    end
    if earlier and earlier.rules and earlier.rules ~= reading.rules then
        errors.raise("a reader has rules = '%s', but that of an earlier pass had '%s'", reading.rules, earlier.rules)
    elseif recorded and recorded.name ~= reading.rules then
        local claim = ("the reader has rules = '%s', but the parameter %s was made with '%s'"):format(reading.rules,
            recorded.owner, recorded.name)
        if recorded.is_binding then errors.raise("%s; leave `rules` out to get the model's", claim) end
        if not earlier then utilities.log('warning', '%s; give `nerv stats` --rules %s', claim, reading.rules) end
    elseif not (earlier or reading.names_rules or reading.rules == rules.DEFAULT) then
        utilities.log('info', "reading by HTK's rules, as the model records")
    end
    splicing.rules = reading.rules
    if reading.conf_file ~= recipe.gconf.htk_conf then
        splicing.conf_file, splicing.has_no_conf = reading.conf_file, not reading.conf_file or nil
    end
end

--- The config and the rules with which `nerv forward` reads `htk:` features as training did. The command line beats
--- the record.
---@param options {rspecifier: string, htk_conf: string?, rules: string?}
---@param opened Opened
---@return string|nil conf_file
---@return string|nil rules
function record.htk_reading(options, opened)
    if not rules.is_htk(options.rspecifier) then return options.htk_conf, options.rules end
    local recipe = opened.recipe
    local stored, recorded = record.stored(recipe) or {}, rules.recorded_in(imported(recipe))
    local own = not stored.has_no_conf and (stored.conf_file or recipe.gconf.htk_conf)
    local chosen = rules.expect(options.rules, '--rules') or recorded and recorded.name or rules.DEFAULT
    utilities.log('info', "reading with rules = '%s'", chosen)
    return options.htk_conf or type(own) == 'string' and opened:from_project(own) or nil, chosen
end

--- Raises if the readers of a pass contradict the record or those of an earlier pass, and remembers how they splice.
---@param specs table[] as a buffer takes them
function record.observe(recipe, specs)
    require('model.labels').observe(recipe, specs)
    local splicing = widest_splicing(specs)
    if not splicing then return end
    local earlier, stored = observed[recipe], record.stored(recipe)
    if earlier and not agree(earlier, splicing) then
        errors.raise('a reader has %s, but that of an earlier pass had %s', describe(splicing), describe(earlier))
    elseif stored and not agree(stored, splicing) then
        refuse(recipe, 'the reader has %s', describe(splicing))
    end
    observe_htk(recipe, specs, splicing, earlier)
    local declared = tonumber(recipe.gconf.frm_ext)
    splicing.gconf_frm_ext = declared ~= splicing.frm_ext and declared or nil
    observed[recipe] = splicing
end

--- Puts the record into the parameters that are about to be saved. An `info` that is no table is left alone.
---@param params nerv.Param[]
function record.stamp(recipe, params)
    local splicing = observed[recipe]
    if not splicing and record.stored(recipe) then
        -- The first record may be that of the statistics, whose rules give way to those of the weights.
        splicing = tables.copy((record.stored(recipe)))
        local recorded = rules.recorded_in(imported(recipe)).name
        splicing.rules = (splicing.rules or recorded ~= 'htk') and recorded or nil
    end
    for _, param in ipairs(splicing and params or {}) do
        if param.info == nil or type(param.info) == 'table' then
            param.info = param.info or {}
            param.info.splicing = splicing
        end
    end
end

return record
