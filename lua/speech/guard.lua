-- Keeps the commands and KaldiWriter from writing over anything that is being read (docs/files.md).
--
-- A script is guarded in part. It is an error if standard output goes to the script, the config or a file that a
-- built-in reader opens, and `nerv.write_lines` and `nerv.write_csv` refuse such a reader's files. A script may still
-- import a model, or read an archive to its end, and then write a new one in its place.
local errors, tools = require('basics.errors'), require('native.speech_tools')

local guard = {}

--- One of these three says where the command writes.
---@class GuardedOutput
---@field wspecifier? string
---@field name? string a file, `-` or `| command`
---@field path? string always a file

---@class GuardedInputs
---@field standard? boolean whether standard input is one
---@field paths? string[]
---@field tables? string[] rspecifiers, or `htk:` and an scp
---@field commands? string[]

--- Starts to watch what a command reads, so it comes before the config is loaded.
---@param output GuardedOutput
---@param input? string the rspecifier of the features or targets, or `htk:` and an scp
---@return fun() check ends the command if the output is one of its inputs. Call it before the output is opened, before
--- it is closed, and before the current folder changes.
function guard.command(output, input)
    local notes, native = require('train.reads').start(), tools.new_guard(output)
    local function refuse_clash(inputs)
        local file = tools.endangered_input(native, inputs)
        if file then errors.wrong_call('the output would overwrite %s, which this command reads', file) end
    end
    refuse_clash({ standard = true, tables = { input } })
    return function()
        local paths, commands = notes:take()
        refuse_clash({ paths = paths, commands = commands })
    end
end

--- The KaldiWriters that are open. `cleared` is the set of the readers that are known to be safe from one.
---@type table<nerv.KaldiWriter, {wspecifier: string, has_written: boolean?, cleared: table<table, true>}>
local writers = setmetatable({}, { __mode = 'k' })

---@param writer nerv.KaldiWriter
---@param wspecifier string
function guard.note_opening(writer, wspecifier)
    writers[writer] = { wspecifier = wspecifier, cleared = setmetatable({}, { __mode = 'k' }) }
end

---@param writer nerv.KaldiWriter
function guard.note_write(writer) writers[writer].has_written = true end

---@param writer nerv.KaldiWriter
function guard.note_closing(writer) writers[writer] = nil end

--- The rspecifiers of one of the speech readers, or for its features `htk:` and an scp.
local function tables_of(source)
    local names = { (source.toolkit == 'htk' and 'htk:' or '') .. source.features }
    for _, labels in ipairs(source.labels) do names[#names + 1] = labels.targets_rspecifier end
    return names
end

--- A reader that is made after a writer's first write gets what has been written, and not the old file.
---@param source table the state of one of the speech readers, which is not yet open
function guard.note_reader(source)
    for _, name in ipairs(tables_of(source)) do
        if name:find('|', 1, true) then tools.reveal_to(name) end
    end
    for _, output in pairs(writers) do output.cleared[source] = output.has_written end
end

--- Raises if an open writer is going to replace a file that a reader is still taking its data from.
---@param source table as for `note_reader`
function guard.check_reader(source)
    for _, output in pairs(writers) do
        if not output.cleared[source] then
            local file = tools.endangered_input(tools.new_guard(output), { tables = tables_of(source) })
            if file then
                errors.raise('the KaldiWriter of %s would overwrite %s, which is being read', output.wspecifier, file)
            end
            output.cleared[source] = true
        end
    end
end

return guard
