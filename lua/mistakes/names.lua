-- Finds what was meant where Lua has met a nil: a misspelt class, method, field or variable.
local nerv, errors = require('nerv'), require('basics.errors')
local sources, uncovered = require('mistakes.sources'), require('mistakes.uncovered')

local names = {}

--- What indexing `value` would find. No metamethod runs.
local function members(value)
    local found = {}
    for _ = 1, 100 do
        for key, member in next, type(value) == 'table' and value or {} do
            if found[key] == nil then found[key] = member end
        end
        local metatable = debug.getmetatable(value)
        -- A class with an `__index__` has a function there, and is still where its instances' methods are.
        value = metatable and (rawget(metatable, '__typename') and metatable or rawget(metatable, '__index'))
        if type(value) ~= 'table' then break end
    end
    return found
end
names.members = members

--- The variables that the line at `place` sees, and its unnamed values in the order of the stack.
local function scope_at(place)
    local variables, temporaries = members(_G), {}
    for level = 2, 200 do
        local info = debug.getinfo(level, 'Slf')
        if info and ('%s:%d'):format(info.short_src, info.currentline) == place then
            for k = 1, math.huge do
                local name, value = debug.getupvalue(info.func, k)
                if not name then break end
                variables[name] = value
            end
            for k = 1, math.huge do
                local name, value = debug.getlocal(level, k)
                if not name then break end
                if name:find('^%(') then temporaries[#temporaries + 1] = { value } else variables[name] = value end
            end
            break
        end
    end
    return variables, temporaries
end

local function line_of(text, number)
    for line in (text .. '\n'):gmatch('(.-)\n') do
        number = number - 1
        if number == 0 then return line end
    end
    return ''
end

--- The table that the text looks `name` up in, if it is written as `a.b.c`, and that path.
local function written_owner(text, line, name, variables)
    local pattern = '([%w_.]+)[.:]' .. sources.word(name)
    local path = line_of(text, line):match(pattern) or text:match(pattern)
    path = path and path:gsub('^.*%.%.', '')
    local owner = path and not path:find('^%.') and variables
    for key in (path or ''):gmatch('[^.]+') do owner = owner and members(owner)[key] end
    return owner, path
end

--- The object of a failed method call lies on the stack, shortly after the nil that was to be called.
local function receiver(temporaries)
    for k = 1, #temporaries - 1 do
        for distance = 1, temporaries[k][1] == nil and 2 or 0 do
            local value = (temporaries[k + distance] or {})[1]
            if nerv.typename(value) then return value end
        end
    end
end

local function suggestion(name, owner, prefix)
    local public = {}
    for key in pairs(members(owner)) do
        if type(key) == 'string' and key ~= name and not key:find('^_') then public[key] = true end
    end
    local nearest = errors.nearest(name, public)
    return nearest and ('did you mean %s%s?'):format(prefix, nearest)
end

--- What to say of one of Lua's errors about a nil value, or nil. It must run in the message handler.
---@param subject Subject
function names.hint(subject)
    local file, line, kind, name = subject.file, subject.line, subject.kind, subject.name
    if not (file and name) then return nil end
    local text = sources.text_named(file) or ''
    local variables, temporaries = scope_at(file .. ':' .. line)
    local opened = sources.place_of(sources.word(name) .. '%s*=%s*io%.open')
    if opened then return ('it comes from io.open at %s, which gives nil if it cannot open the file'):format(opened) end
    if kind == 'global' then return suggestion(name, variables, '') end
    if kind ~= 'field' and kind ~= 'method' then
        local source = text:match(sources.word(name) .. '%s*=%s*nerv%.([%w_]+)%f[^%w_.(]')
        return source and nerv[source] == nil and (uncovered.name(source) or suggestion(source, nerv, 'nerv.')) or nil
    end
    local owner, path = written_owner(text, tonumber(line), name, variables)
    -- The text of a script that came through a pipe is gone.
    if text == '' and kind == 'field' and name:find('^%u') then owner, path = nerv, 'nerv' end
    if kind == 'method' then return suggestion(name, owner or receiver(temporaries), '') end
    return rawequal(owner, nerv) and uncovered.name(name) or owner and suggestion(name, owner, path .. '.') or nil
end

return names
