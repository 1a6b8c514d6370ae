-- The reference's entry for a name or a value, as text for a terminal (docs/daily.md).
local errors, tables, wrap = require('basics.errors'), require('basics.tables'), require('basics.wrapping')
local paths = require('repl.paths')
local definitions = require('repl.definitions')(require('invocation').definitions)

local help = {}

local by_name = definitions.by_name
local BUILDER = 'nerv.Builder'
local MOST_ENTRIES = 4
local INTRODUCTION = [[
?nerv.apply or help(nerv.apply)   explains a function or a class; ?nerv lists them
?g:lstm or help 'g:lstm'          explains an operation of equations; ?g lists them
?m:mul or ?m                      explains a method or the class of your own variable m
?lrate                            looks a bare name up in all classes and settings
Tab completes a name, Ctrl-R searches earlier lines, Ctrl-C stops what runs, and Ctrl-D leaves.
Each line is a chunk of its own, so keep values in globals.]]

--- The class that declares each field and function, and the pages of the manual for each entry.
local owners, pages = {}, {}
for _, file in ipairs(definitions.files) do
    for _, entry in ipairs(file.entries) do
        pages[entry] = file.pages
        for _, member in ipairs(table.connect(entry.fields, entry.functions)) do owners[member] = entry end
    end
end

local function paragraph(text, indent)
    return wrap(indent .. text:gsub('%[([^%]]*)%]%([^)]*%)', '%1'), indent, { ' ' })
end

local function list(title, names) return wrap(title .. ': ' .. table.concat(names, ', '), '    ', { ' ' }) end

local function full_name(member)
    local owner = owners[member].name
    return (owner == BUILDER and 'g' or owner) .. (member.separator or '.') .. member.name
end

local function member_text(member, name, indent)
    local heading = member.type and ('%s%s: %s'):format(name, member.optional and '?' or '', member.type)
        or ('%s(%s)'):format(name, table.concat(member.params, ', '))
            .. (#member.results > 0 and ' -> ' .. table.concat(member.results, ', ') or '')
    local text = member.text ~= '' and '\n' .. paragraph(member.text, indent .. '    ') or ''
    return wrap(indent .. heading, indent .. '        ', { ', ', ' ' }) .. text
end

--- Fields without a description only lead an editor to what is described elsewhere.
local function add_fields(lines, title, fields)
    for _, field in ipairs(fields) do
        if field.text ~= '' then
            lines[#lines + 1] = title
            lines[#lines + 1], title = member_text(field, field.name, '  '), nil
        end
    end
end

--- The fields of the tables of options that a call takes.
local function add_options(lines, parameters)
    for name in parameters:gmatch('nerv%.%w+') do
        local entry = name ~= 'nerv.GConf' and (name:find('Conf$') or name:find('Options$')) and by_name[name]
        local inherited = entry and entry.parent and ', beyond the fields of ' .. entry.parent or ''
        if entry then add_fields(lines, name .. inherited .. ':', entry.fields) end
    end
end

local function class_lines(entry)
    local heading = entry.name .. (entry.constructor or entry.alias and ': ' .. entry.alias or '')
    local text = entry.text .. (entry.parent and (' It extends %s.'):format(entry.parent) or '')
    local lines, functions, classes = { wrap(heading, '        ', { ', ', ' ' }), paragraph(text, '    ') }, {}, {}
    add_options(lines, entry.constructor or '')
    add_fields(lines, 'Fields:', (by_name[entry.alias] or entry).fields)
    for k, f in ipairs(entry.functions) do functions[k] = f.name end
    for _, name in ipairs(tables.sorted_keys(by_name)) do
        classes[#classes + 1] = by_name[name].is_value and name:match('^' .. entry.name .. '%.(.*)') or nil
    end
    lines[#lines + 1] = #functions > 0 and list('Functions', functions) or nil
    lines[#lines + 1] = #classes > 0 and list('Classes and tables', classes) or nil
    return lines
end

local function entry_text(entry)
    local lines = owners[entry] and { member_text(entry, full_name(entry), '') } or class_lines(entry)
    add_options(lines, table.concat(entry.params or {}, ' '))
    -- The functions of `nerv` itself are explained all over the manual.
    local page = owners[entry] ~= by_name.nerv and pages[owners[entry] or entry]
    return table.concat(lines, '\n') .. (page and ('\nThe manual has more in %s.'):format(page) or '')
end

--- The entry of a class or of an object's class, or else that of the nearest ancestor that has one.
local function class_entry(value)
    for _ = 1, 100 do
        local entry = type(value) == 'table' and by_name[rawget(value, '__typename')]
        local metatable = debug.getmetatable(value)
        if entry or not metatable then return entry or nil end
        value = rawget(metatable, '__typename') and metatable or rawget(metatable, '__index')
    end
end

--- Equations call their builder `g`, and the REPL has none.
local function entry_named(name)
    local entry = by_name[name == 'g' and BUILDER or name] or class_entry(paths.follow(name))
        or by_name['nerv.' .. name]
    return entry and by_name[entry.alias] or entry
end

--- The documented members of a class, a table or an object, by name.
---@param name string
---@return table<string, table>
function help.members(name)
    local entry = entry_named(name)
    return entry and definitions.members(entry.name) or {}
end

local function entries_of_value(value)
    local found = {}
    for name, entry in pairs(by_name) do
        local holder = name == BUILDER and require('equations.session').Builder or entry.is_value and paths.follow(name)
        if holder and rawequal(holder, value) then return { entry } end
        if type(holder) == 'table' and type(value) == 'function' then
            for key, member in pairs(definitions.members(name)) do
                if rawequal(rawget(holder, key), value) then found[full_name(member)] = member end
            end
        end
    end
    local entries = { class_entry(value) }
    for _, name in ipairs(tables.sorted_keys(found)) do entries[#entries + 1] = found[name] end
    return entries
end

local function entries_of_name(name)
    local owner, key = name:match('^(.+)[.:]([%w_]+)$')
    local entry = by_name[name] or owner and help.members(owner)[key] or entry_named(name)
    if entry then return { entry } end
    local value = paths.follow(name)
    local entries = value ~= nil and entries_of_value(value) or {}
    if #entries > 0 or type(value) == 'function' then return entries end
    for member in pairs(owners) do
        entries[#entries + 1] = member.name == (key or name) and member.text ~= '' and member or nil
    end
    table.sort(entries, function(a, b) return full_name(a) < full_name(b) end)
    return entries
end

local function not_found(topic)
    local value = topic
    if type(topic) == 'string' then value = paths.follow(topic) end
    local info = type(value) == 'function' and debug.getinfo(value, 'S')
    if info and info.what ~= 'C' then
        return ('The reference has no entry for this function of %s:%d.'):format(info.short_src, info.linedefined)
    end
    local known, is_name = tables.copy(by_name), type(topic) == 'string'
    for member in pairs(owners) do known[full_name(member)], known[member.name] = true, true end
    local hint = is_name and value == nil and errors.suggest(topic, known) or ''
    return ('The reference has no entry for %s%s.'):format(errors.show(topic), hint)
end

---@param topic any a name, or the value itself
---@return string
function help.text(topic)
    if topic == nil or topic == '' then return INTRODUCTION end
    local entries = type(topic) == 'string' and entries_of_name((topic:gsub('%(%)$', ''))) or entries_of_value(topic)
    local is_many, texts = #entries > MOST_ENTRIES, {}
    for k, entry in ipairs(entries) do texts[k] = is_many and full_name(entry) or entry_text(entry) end
    if is_many then return list('Ask for one of these', texts) end
    return #texts > 0 and table.concat(texts, '\n\n') or not_found(topic)
end

return help
