-- Parses the LuaLS definitions in types/, which are the source of the REPL's help and of docs/reference.md.
-- tests/manual/definitions.lua runs this file by itself, so it requires nothing.

---@class Entry a class, an alias, a global or a function
---@field name string
---@field text string
---@field parent string|nil
---@field alias string|nil the type that an alias or a global has
---@field constructor string|nil its parameters, in brackets
---@field separator string|nil `.` or `:`, for a function
---@field is_value boolean|nil whether a running program has it under its name
---@field fields {name: string, optional: boolean, type: string, text: string}[]
---@field functions Entry[]
---@field params string[]
---@field results string[]

--- The comment lines before a declaration, or before a blank line.
local function read_block(block)
    local entry, sentences = { fields = {}, params = {}, results = {}, functions = {} }, {}
    for line in block:gmatch('[^\n]+') do
        local tag, rest = line:match('^%-%-%-@(%a+) (.*)')
        if tag == 'class' then
            entry.name, entry.parent = rest:match('^([%w_.]+):? ?(.*)')
        elseif tag == 'alias' then
            entry.name, entry.alias = rest:match('^(%S+) (.*)')
        elseif tag == 'type' then
            entry.alias = rest
        elseif tag == 'field' then
            local name, optional, type, text = rest:match('^(%S-)(%??) ([^#]*) ?#? ?(.*)')
            type = type:gsub(' $', '')
            table.insert(entry.fields, { name = name, optional = optional ~= '', type = type, text = text })
        elseif tag == 'overload' then
            entry.constructor = rest:match('^fun(%b())')
        elseif tag == 'param' then
            table.insert(entry.params, (rest:gsub(' ', ': ', 1)))
        elseif tag == 'return' then
            table.insert(entry.results, rest)
        elseif line:find('^%-%-%- ') then
            table.insert(sentences, line:sub(5))
        elseif line:find('^function ') then
            entry.separator, entry.name = line:match('([.:])([%w_]+)%(')
        elseif line:find('^[%w_.]+ = ') then
            entry.name, entry.is_value = line:match('^%S+'), true
        end
    end
    entry.text, entry.parent = table.concat(sentences, ' '), entry.parent ~= '' and entry.parent or nil
    return entry
end

---@param texts string[] the files
---@return table definitions with `files`, each as `{title, pages, entries}`, and all the entries `by_name`
return function(texts)
    local definitions = { files = {}, by_name = {} }
    for k, text in ipairs(texts) do
        local title, pages, body = text:match('^%-%-%-@meta\n%-%- ([^\n]*) %((.-)%)%.\n\n(.*)')
        local entries = {}
        for block in (body .. '\n'):gmatch('(.-)\n\n') do
            local entry = read_block(block)
            if entry.separator then
                table.insert(entries[#entries].functions, entry)
            else
                entries[#entries + 1], definitions.by_name[assert(entry.name, block)] = entry, entry
            end
        end
        definitions.files[k] = { title = title, pages = pages, entries = entries }
    end

    --- The fields and functions of a class by name, with those that it inherits.
    function definitions.members(name)
        local entry = assert(definitions.by_name[name], name)
        local members = entry.parent and definitions.members(entry.parent) or {}
        for _, member in ipairs(table.connect(entry.fields, entry.functions)) do members[member.name] = member end
        return members
    end

    return definitions
end
