-- The record of how a model was made, as the chunk that holds it in a model file (docs/models.md).
--
-- The chunk has the id `nerv.record` and the class `nerv.ModelRecord`, and holds a Lua literal of the Facts below with
-- a `version`. A ChunkFile's `metadata` and a ParamRepo leave it out. `export` writes it again only if it gets no list
-- of ids, and the repo still has just the ids of the one file that it imported.
local chunk_file, errors, native = require('files.chunks'), require('basics.errors'), require('native.trained')
local tables = require('basics.tables')

local stored = {}

local VERSION = 1

--- The names of the fields that are tables.
local PARTS = { 'arguments', 'settings', 'later_settings', 'given', 'files', 'params', 'layers', 'labels', 'values' }

---@class Facts
---@field arguments (string|false)[] the config's own; false stands for one that only named data
---@field settings table<string, any> as they were when the config had assigned `gconf`
---@field later_settings table<string, any> those that differed once the config had run to its end
---@field given table<string, true> the keys that came from the command line, if the config had arguments
---@field files table<string, string> the SHA-256 of the files that the config read while it built the model
---@field params string[] the ids of the network's parameters
---@field layers table<string, integer> how many layers of each kind the network had
---@field labels table<string, string[]> by slot, the label list of a built-in reader
---@field values table<string, any> what the config gave to `nerv.remember`
---@field is_untrained? boolean whether it is a run's starting point, and has random weights
---@field is_initial? boolean the same for a run of no epochs, whose user wanted just that

--- It is parsed only when asked, as it may hold a million words.
---@class nerv.ModelRecord: nerv.Param
---@field path string of the file that it came from
---@field text string a Lua literal
local Record = { id = 'nerv.record', __typename = chunk_file.RECORD_TYPE }
Record.__index = Record

function Record:write(handle) handle:write(self.text) end

---@return Facts
function Record:facts()
    if self._facts then return self._facts end
    local facts = native.parse_record(self.text, self.path)
    if type(facts) ~= 'table' or facts.version ~= VERSION then
        local version = errors.show(type(facts) == 'table' and facts.version or nil)
        errors.raise("%s: the model's record has version %s, and this nerv reads %d", self.path, version, VERSION)
    end
    for _, part in ipairs(PARTS) do
        facts[part] = errors.expect(facts[part] or {}, 'table', ("%s: the record's %s"):format(self.path, part))
    end
    self._facts = facts
    return facts
end

--- A value as the record spells it.
---@return string
function stored.spell(value) return native.escape_stray_bytes(tables.literal(value)) end

---@param facts table all but the values
---@param values_text string those, already spelt
---@return nerv.ModelRecord
function stored.new(facts, values_text)
    local record, fields = setmetatable({}, Record), { 'version=' .. VERSION }
    for _, name in ipairs(tables.sorted_keys(facts)) do
        local is_empty = type(facts[name]) == 'table' and not next(facts[name])
        if not is_empty then fields[#fields + 1] = name .. '=' .. stored.spell(facts[name]) end
    end
    record.text = '{' .. table.concat(fields, ',') .. ',values=' .. values_text .. '}\n'
    native.expect_record_size(#record.text)
    return record
end

---@param file nerv.ChunkFile open for reading
---@return nerv.ModelRecord|nil
function stored.read(file)
    local text = chunk_file.record_text(file)
    return text and setmetatable({ text = text, path = file.path }, Record)
end

---@param path string
---@return nerv.ModelRecord|nil
function stored.load(path)
    -- A pipe can be read only once, and the parameters need that reading.
    if not native.is_file(path) then return nil end
    local file = chunk_file.ChunkFile(path, 'r')
    local record = stored.read(file)
    file:close()
    return record
end

return stored
