-- Raises errors as strings that start at the recipe's own line (docs/runtime.md).
local errors = {}

local LIBRARY = '=[nerv]/'
local format, getinfo = string.format, debug.getinfo

---@param info table from `debug.getinfo`, with its source
function errors.is_library(info) return info.source:sub(1, #LIBRARY) == LIBRARY end

local function pass_on(...) return ... end

--- Calls a recipe's function that is likely to end in a tail call of ours, as in `return g:ctc(scores, ids)`. Such a
--- call leaves no frame, so an error in it is placed at the function's last line of code.
---@param recipes_own function
---@param ... any
---@return any ...
function errors.call(recipes_own, ...) return pass_on(recipes_own(...)) end

---@return table|nil info as from `debug.getinfo`
local function last_line_of(recipes_own)
    local info = getinfo(recipes_own, 'SL')
    if not info.activelines or errors.is_library(info) then return nil end
    info.currentline = table.maxn(info.activelines)
    return info
end

--- The innermost call that is a recipe's own.
---@return table|nil info as from `debug.getinfo`
function errors.recipe_frame()
    for level = 2, math.huge do
        local info = getinfo(level, 'Slf')
        if not info then return nil end
        if info.func == errors.call then info = last_line_of((select(2, debug.getlocal(level, 1)))) or info end
        if info.currentline > 0 and not errors.is_library(info) then return info end
    end
end

--- The facts that have been noted for the next error, and the text and the facts of the last one that had any.
local noted, last_text, last_facts = {}, nil, {}

--- Notes a fact for the error that is about to be raised. An error stays a string, as recipes match its text.
---@param field string of a Subject (mistakes/subjects.lua)
---@param value string|nil
function errors.note(field, value) noted[field] = type(value) == 'string' and value or nil end

--- What was noted for an error. A recipe may have caught it and raised it again with more text.
---@return table
function errors.subject_of(message)
    local facts = {}
    for field, value in pairs(last_text and message:find(last_text, 1, true) and last_facts or {}) do
        -- A name that the message lacks was noted for a warning.
        facts[field] = (field == 'hint' or last_text:find(value, 1, true)) and value or nil
    end
    return facts
end

---@param template string for `string.format`
---@return any never so that it may stand after an `or`
function errors.raise(template, ...)
    local frame = errors.recipe_frame()
    local message = format(template, ...):gsub('\r?\n%s*', ' ')
    if next(noted) then noted, last_text, last_facts = {}, message, noted end
    error((frame and format('%s:%d: ', frame.short_src, frame.currentline) or '') .. message, 0)
end

--- Ends a command that was called wrongly, with its own exit status and no traceback.
function errors.wrong_call(template, ...) error({ wrong_call = format(template, ...) }) end

local function finish(ok, ...)
    if ok then return ... end
    errors.raise('%s', (tostring((...)):gsub('\nstack traceback:.*', '')))
end

--- Native functions raise userdata with a traceback. The wrapped one raises a plain string.
---@param native function
---@return function
function errors.wrap(native)
    return function(...) return finish(pcall(native, ...)) end
end

--- A value as an error message shows it.
---@return string
function errors.show(value)
    local kind = type(value)
    if kind == 'string' then return (format('%q', value:sub(1, 200)):gsub('\\\n', '\\n')) end
    if kind == 'number' or kind == 'boolean' or kind == 'nil' then return tostring(value) end
    local class = getmetatable(value)
    return 'a ' .. (type(class) == 'table' and rawget(class, '__typename') or kind)
end

--- Raises unless `value` has the Lua type `kind`.
---@param what string names the value, for example `'nerv.include: the file name'`
function errors.expect(value, kind, what)
    if type(value) ~= kind then errors.raise('%s must be a %s, not %s', what, kind, errors.show(value)) end
    return value
end

--- A whole number in [low, high]. A numeric string counts.
---@return integer
function errors.expect_whole(value, low, high, what)
    local n = tonumber(value)
    if not (n and n >= low and n <= high and n % 1 == 0) then
        errors.raise('%s must be a whole number from %d to %d, not %s', what, low, high, errors.show(value))
    end
    return n
end

--- The key of `known` that is close to `word`, or nil.
---@param known table<string, any>
---@return string|nil
function errors.nearest(word, known)
    local names = {}
    for name in pairs(known) do names[#names + 1] = type(name) == 'string' and name or nil end
    return type(word) == 'string' and require('native.system').nearest(word, names) or nil
end

--- The end of a message that offers the key of `known` which `typed` is probably a misspelling of, or ''.
---@param known table<string, any>
---@return string
function errors.suggest(typed, known)
    local nearest = errors.nearest(typed, known)
    errors.note('text', typed)
    return nearest and format(' (did you mean %s?)', nearest) or ''
end

--- A table of options, which may be left out, and whose keys are all among `known`.
---@param known table<string, any>
---@param owner string what takes them, for example `'nerv.draw'`
---@return table
function errors.expect_options(options, known, owner)
    for key in pairs(errors.expect(options or {}, 'table', owner .. ': the options')) do
        if not known[key] then errors.raise('%s has no option %s%s', owner, key, errors.suggest(key, known)) end
    end
    return options or {}
end

--- As `errors.suggest`, but the other way round: offers the key of `typed` that is probably a misspelling of `wanted`.
---@param typed table<string, any>
---@return string
function errors.misspelt_as(wanted, typed)
    local nearest = errors.nearest(wanted, typed)
    errors.note('key', nearest)
    return nearest and format(' (but there is %s)', nearest) or ''
end

--- Set by mistakes/explain.lua, which needs much of the library.
---@type fun(message: string): string
errors.explain = nil

--- The handler's last result. A command may raise that again.
local explained

local function describe_call(info)
    local place = info.short_src .. (info.currentline > 0 and ':' .. info.currentline or '')
    if info.name then return ("\t%s: in function '%s'"):format(place, info.name) end
    if info.what == 'main' then return ('\t%s: in main chunk'):format(place) end
    return ('\t%s: in function <%s:%d>'):format(place, info.short_src, info.linedefined)
end

--- A line for each call on the stack from the recipe's innermost to its outermost, without the library's.
--- `debug.traceback` would leave out the middle of a deep stack, which is where a config's calls are.
---@param first integer the level to start from, where this function is 1
---@return string[]
local function recipe_calls(first)
    local MOST_LINES, MOST_LEVELS = 20, 500
    local lines, last = {}, 0
    for level = first, MOST_LEVELS do
        local info = debug.getinfo(level, 'Snl')
        if not info then return { unpack(lines, 1, last) } end
        if #lines == MOST_LINES then break end
        if not errors.is_library(info) and (info.what ~= 'C' or #lines > 0) then
            lines[#lines + 1] = describe_call(info)
            last = info.what ~= 'C' and #lines or last
        end
    end
    lines[#lines + 1] = '\t...'
    return lines
end

--- A message handler for `xpcall`, which adds the calls that are not the library's.
function errors.traceback(message)
    if type(message) == 'table' and rawget(message, 'wrong_call') then return message end
    message = tostring(message)
    if not (explained and message:sub(1, #explained) == explained) then
        -- The error may be a lack of stack or of memory, and then it has to do without.
        local ok, text = pcall(errors.explain, message)
        message = ok and text or message
    end
    explained = message
    local lines = { message, 'stack traceback:', unpack(recipe_calls(3)) }
    return #lines > 2 and table.concat(lines, '\n') or lines[1]
end

return errors
