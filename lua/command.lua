-- Runs what the command line names: statements, a script, a command, the REPL (docs/runtime.md).
local nerv, errors, utilities = require('nerv'), require('basics.errors'), require('basics.utilities')
local files, sources, luajit = require('native.files'), require('mistakes.sources'), require('basics.luajit')

local command = {}

local SUCCESS, FAILURE, WRONG_CALL = 0, 1, 2

local function complain(message, status)
    io.stdout:flush()
    local rank = require('native.dist').joined_rank()
    utilities.complain(('nerv: %s%s\n'):format(rank and ('rank %d: '):format(rank) or '', tostring(message)))
    return status
end

--- The open files are dropped while the script still holds them. The collector would otherwise take them for complete.
local function give_up(message)
    pcall(files.settle, false)
    return errors.traceback(message)
end

local on_error = give_up

local function protected(f, ...)
    local ok, message = xpcall(f, on_error, ...)
    if type(message) == 'table' and not ok then return complain(message.wrong_call, WRONG_CALL) end
    return ok and SUCCESS or complain(message, FAILURE)
end

local function run_chunk(chunk, problem) return chunk and protected(chunk) or complain(problem, FAILURE) end

--- Loads a file that the command line names, or with nil standard input.
function command.load_file(path)
    if path then files.expect_no_output(path) end
    local chunk, problem = loadfile(path, 'bt', _G)
    if chunk then return chunk end
    if problem:find('^cannot open') or problem:find('^cannot read') then errors.wrong_call('%s', problem) end
    error(problem, 0)
end

local function run_script(path, ...)
    return utilities.run_file(path, command.load_file(path ~= '-' and path or nil), ...)
end

--- Loads code that was typed, and keeps it for the messages.
function command.load_text(text, chunk_name)
    sources.remember(chunk_name, text)
    return load(text, chunk_name, 't', _G)
end

local function repl()
    -- After an error the session goes on, and so do its open files.
    on_error = errors.traceback
    require('repl.session')(run_chunk)
end

--- As in `lua`: the script's name is at 0, and the words before it are at negative positions.
local function make_arg(invocation)
    local words, arg = invocation.command_line, {}
    local script_at = #invocation.script > 0 and #words - #invocation.script + 1 or 1
    for k = 1, #invocation.script > 0 and #words or 1 do arg[k - script_at] = words[k] end
    return arg
end

--- Makes `require` look in the folder of `script`.
function command.search_beside(script)
    local folder = nerv.dirname(script)
    local function folders(patterns)
        local function each(prefix) return (patterns:gsub('@', function() return prefix end)) end
        return (folder:find('^[^;?]+$') and each(folder) or '') .. each('./')
    end
    package.path = folders('@?.lua;@?/init.lua;') .. package.path
    package.cpath = folders('@?.so;') .. package.cpath
end

--- Makes `require` look where Debian and Ubuntu put the modules of Lua 5.1.
local function search_system()
    if not os.getenv('LUA_CPATH') and jit.os == 'Linux' then
        local machine = jit.arch == 'arm64' and 'aarch64' or 'x86_64'
        package.cpath = package.cpath .. ';/usr/lib/' .. machine .. '-linux-gnu/lua/5.1/?.so'
    end
    if not os.getenv('LUA_PATH') then
        package.path = package.path .. ';/usr/share/lua/5.1/?.lua;/usr/share/lua/5.1/?/init.lua'
    end
end

--- What each flag that acts before the script does with its value. Each returns a status.
local PRELUDE = {
    ['-e'] = function(code) return run_chunk(command.load_text(code, '=(command line)')) end,
    ['-l'] = function(name) return protected(_G.require, name) end,
    ['-j'] = function(text) return protected(luajit.control, text) end,
    ['-O'] = function(text) return protected(luajit.optimize, text) end,
}

---@return integer status for the process to exit with
function command.run(invocation)
    -- A signal ends the process at once, and must not lose what was printed.
    io.stdout:setvbuf('line')
    math.randomseed(invocation.seed)
    search_system()
    if invocation.script then
        _G.arg = make_arg(invocation)
        command.search_beside(invocation.script[1] or '')
    end
    local versions = ('nerv %s on %s\n'):format(invocation.version, jit.version)
    if invocation.shows_version then io.stdout:write(versions) end

    -- As with `luajit`, only -e and -v are work enough to do without a script.
    local has_work = invocation.shows_version
    for _, step in ipairs(invocation.prelude) do
        local status = PRELUDE[step[1]](step[2])
        if status ~= SUCCESS then return status end
        has_work = has_work or step[1] == '-e'
    end
    if invocation.module then return protected(require(invocation.module), invocation.options) end
    local idle = #invocation.script == 0 and not has_work and not invocation.interactive
    local script = idle and not invocation.on_terminal and { '-' } or invocation.script
    local status = #script > 0 and protected(run_script, unpack(script)) or SUCCESS
    if status == SUCCESS and (invocation.interactive or idle and invocation.on_terminal) then
        if invocation.on_terminal and not invocation.shows_version then io.stderr:write(versions) end
        status = protected(repl)
    end
    return status
end

return command
