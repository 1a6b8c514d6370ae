-- Printing, logging, errors, files and the timer (docs/runtime.md).
local nerv, errors, system = require('nerv'), require('basics.errors'), require('native.system')
local files, wrap = require('native.files'), require('basics.wrapping')

local utilities = {}
local logfile, logfile_path

--- If set, it gets all that is logged before the stream does, and may return true to keep it from the stream.
---@type fun(text: string, level: 'output'|'detail'|'info'|'warning'|'error'): boolean|nil
utilities.listener = nil

---@param shown? string what the stream gets in place of `text`
local function emit(stream, text, level, shown)
    if not (utilities.listener and utilities.listener(text, level or 'output')) then stream:write(shown or text) end
    if not logfile then return end
    local ok, problem = logfile:write(text)
    if ok then return end
    -- The work goes on, as it may be worth more than its log.
    logfile = nil
    files.report_loss(('cannot write the log file %s: %s'):format(logfile_path, problem))
end

local function stamped(level, text) return ('(%s)[nerv] %s: %s\n'):format(os.date('%H:%M:%S %Y-%m-%d'), level, text) end

--- `string.format`, whose `%s` takes any value.
---@param template string
---@return string
function nerv.sprintf(template, ...)
    local ok, text = pcall(string.format, template, ...)
    if not ok then errors.raise('cannot format %s: %s', errors.show(template), text) end
    return text
end
local sprintf = nerv.sprintf

--- Prints to standard output.
---@param template string
function nerv.printf(template, ...) emit(io.stdout, sprintf(template, ...)) end

--- Prints a line with the time to standard output.
---@param template string
function nerv.info(template, ...) emit(io.stdout, stamped('info', sprintf(template, ...))) end
nerv.mesg_with_timestamp = nerv.info

---@param template string
function nerv.warning(template, ...) emit(io.stdout, stamped('warning', sprintf(template, ...))) end

--- The library's own log, on standard error.
---@param level 'detail'|'info'|'warning' a detail is information that a terminal may do without
function utilities.log(level, template, ...)
    emit(io.stderr, stamped(level == 'detail' and 'info' or level, sprintf(template, ...)), level)
end

--- Tells how a run is going. A log gets one line with the time, and standard error gets lines that fit a terminal.
---@param level 'detail'|'info'
---@param template string
function utilities.report(level, template, ...)
    local text = sprintf(template, ...)
    emit(io.stderr, stamped('info', text), level, wrap(text, '    ', { '; ', ', ', ' ' }) .. '\n')
end

--- The message that ends the process.
function utilities.complain(text)
    if utilities.listener then utilities.listener(text, 'error') end
    io.stderr:write(text)
end

--- Copies what `nerv.printf` and the log print to a file, or with nil stops doing so.
---@param path string|nil
function nerv.set_logfile(path)
    local file, problem
    if path ~= nil then
        file, problem = io.open(errors.expect(path, 'string', 'nerv.set_logfile: the path'), 'w')
        if not file then errors.raise('nerv.set_logfile: %s', problem) end
        -- Only then does each write tell whether it has failed.
        file:setvbuf('no')
    end
    if logfile then logfile:close() end
    logfile, logfile_path = file, path
end

---@param template string
function nerv.error(template, ...) errors.raise('[nerv] internal error: %s', sprintf(template, ...)) end

function nerv.error_method_not_implemented() errors.raise('[nerv] internal error: method not implemented') end

-- Taken now, as `nerv train` watches `io.open` for what a config reads.
local open = io.open

--- Whether a file or folder is there, even one that cannot be read.
function utilities.exists(path)
    local NO_SUCH_FILE, file, _, code = 2, open(path)
    if file then file:close() end
    return code ~= NO_SUCH_FILE
end

--- The folder of a path with its closing slash, or ''.
---@param path string
---@return string
function nerv.dirname(path) return errors.expect(path, 'string', 'nerv.dirname: the path'):match('^.*/') or '' end

--- The whole contents of a file, unpacked if it is gzipped.
---@param path string
---@return string
function nerv.read_file(path) return files.read_file(errors.expect(path, 'string', 'nerv.read_file: the path')) end

-- A call in tail position (`return nerv.include(...)`) leaves no frame behind. These chunks show where it came from.
local running = {}

local function leave(depth, ...)
    for k = #running, depth, -1 do
        running[k] = nil
    end
    return ...
end

---@type fun(path: string)|nil
utilities.on_run_file = nil

--- The paths of the script and of all that it has included.
---@type table<string, true>
utilities.files_run = {}

--- Runs a loaded file so that `nerv.include` knows its folder.
function utilities.run_file(path, chunk, ...)
    running[#running + 1], utilities.files_run[path] = path, true
    if utilities.on_run_file then utilities.on_run_file(path) end
    -- A traceback would name the chunk after a variable that it is called through.
    return leave(#running, select(1, chunk)(...))
end

--- By path, the copy that a run keeps of a file, which `nerv.include` takes in its place. The original may be gone, or
--- have been edited for another model.
---@type table<string, string>
utilities.kept_files = {}

--- Loads a copy under the original's name, so that `nerv.include` still looks beside that.
---@param copy string
---@param path string
---@return function
function utilities.load_in_place_of(copy, path)
    local file = assert(io.open(copy, 'rb'))
    local text = file:read('*a')
    file:close()
    return assert(load(text, '@' .. path, 'bt', _G))
end

--- Runs a file that is named relative to the calling file, and returns its results.
---@param path string
function nerv.include(path)
    if errors.expect(path, 'string', 'nerv.include: the file name'):sub(1, 1) ~= '/' then
        local caller = debug.getinfo(2, 'f')
        local frame = errors.recipe_frame()
        local from = caller and caller.func == utilities.run_file and running[#running]
            or frame and frame.source:match('^@(.*)')
        path = (from or ''):match('^.*/') and from:match('^.*/') .. path or path
    end
    local copy = utilities.kept_files[path]
    if copy then return utilities.run_file(path, utilities.load_in_place_of(copy, path)) end
    local chunk, problem = loadfile(path, 'bt', _G)
    if not chunk then errors.raise('nerv.include: %s', problem) end
    return utilities.run_file(path, chunk)
end

---@class nerv.Timer
---@field rec table<string, number> wall-clock seconds by name
local Timer = nerv.class('nerv.Timer')

function Timer:__init()
    self.rec, self.started = {}, {}
end

---@param name string
function Timer:tic(name)
    self.started[name == nil and errors.raise('tic: the timer needs a name') or name] = system.seconds()
end

--- Adds the time since `tic(name)` to the total.
---@param name string
function Timer:toc(name)
    local started = self.started[name] or errors.raise('toc: the timer %s was not started', errors.show(name))
    self.rec[name] = (self.rec[name] or 0) + system.seconds() - started
end

--- Prints the total.
---@param name string
function Timer:check(name) nerv.printf('%s: %.3f s\n', name, self.rec[name] or 0) end

--- Forgets all totals.
function Timer:flush()
    for name in pairs(self.rec) do
        self.rec[name] = 0
    end
end

return utilities
