-- The names that Tab offers in the REPL.
local tables, members = require('basics.tables'), require('mistakes.names').members
local help, paths = require('repl.help'), require('repl.paths')

local KEYWORDS = 'and break do else elseif end false for function goto if in local nil not or repeat return then true '
    .. 'until while'

local function ends_in_string_or_comment(line)
    local quote, is_escaped
    for at = 1, #line do
        local letter = line:sub(at, at)
        if not quote and line:sub(at, at + 1) == '--' then return true end
        if quote then
            quote, is_escaped = (is_escaped or letter ~= quote) and quote, not is_escaped and letter == '\\'
        else
            quote = letter:match('["\']')
        end
    end
    return quote
end

--- What may follow `owner` and its `separator`, by name.
local function choices(owner, separator)
    if not owner then
        local all = members(_G)
        for word in KEYWORDS:gmatch('%S+') do all[word] = true end
        return all
    end
    local value = paths.follow(owner)
    if value == nil then return help.members(owner) end
    local all = members(value)
    for name, member in next, separator == ':' and all or {} do
        all[name] = type(member) == 'function' or nil
    end
    return all
end

---@param line string up to the cursor
---@return integer typed the length of the word that the names replace
---@return string[] names
return function(line)
    if line:find('^%s*$') then return 0, { '    ' } end
    local topic = line:match('^%s*help%s*%(?%s*["\']([^"\']*)$')
    if not topic and ends_in_string_or_comment(line) then return 0, {} end
    local path = paths.at_end(topic or line)
    local owner, separator, typed = path:match('^(.*)([.:])([%w_]*)$')
    typed = typed or path
    local names = {}
    for name in next, choices(owner, separator) do
        local fits = type(name) == 'string' and name:sub(1, #typed) == typed and name:find('^[%a_][%w_]*$')
        -- Names that start with an underscore are internal, and so must be asked for.
        if fits and (typed ~= '' or not name:find('^_')) then names[name] = true end
    end
    return #typed, tables.sorted_keys(names)
end
