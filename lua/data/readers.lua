-- The base classes of readers and buffers, and the checks on all that a reader gives (docs/data.md).
local nerv, errors, tables = require('nerv'), require('basics.errors'), require('basics.tables')
local classes, methods = require('matrix.classes'), require('native.matrix_methods')
local direct, native = require('styles.graph_calls'), require('native.buffers')
local origins, tracing = require('data.origins'), require('data.tracing')

local readers = {}

--- Frames that a buffer holds when neither its conf nor `gconf` says.
local DEFAULT_BUFFER_SIZE = 81920
readers.MAX_ROWS, readers.MAX_BATCH_SIZE = 2 ^ 31 - 1, 2 ^ 24
--- How many mini-batches the buffers of single frames have given. It shows when a recipe's own buffer wraps one.
readers.frame_batches = 0

---@class nerv.DataReader
local DataReader = nerv.class('nerv.DataReader')

---@param gconf? table
function DataReader:__init(gconf) self.gconf = gconf end

--- One utterance, with a row a frame, or nil at the end.
---@return table<string, nerv.Matrix>|nil
function DataReader:get_data() nerv.error_method_not_implemented() end

---@class nerv.DataBuffer
local DataBuffer = nerv.class('nerv.DataBuffer')

---@param gconf? table
function DataBuffer:__init(gconf) self.gconf = gconf end

--- One mini-batch, or nil at the end.
---@return table|nil
function DataBuffer:get_data() nerv.error_method_not_implemented() end

--- NERV declares this name too, and none of its buffers defines it.
function DataBuffer:get_batch() nerv.error_method_not_implemented() end

--- Copies the named settings to the buffer's fields. Those in `shared` may also come from `gconf`.
function readers.configure(buffer, gconf, conf, own, shared)
    local what = nerv.typename(buffer) or 'a buffer'
    errors.expect(buffer, 'table', what .. ': self')
    buffer.gconf = gconf ~= nil and errors.expect(gconf, 'table', what .. ': gconf') or {}
    errors.expect(conf, 'table', what .. ': the conf')
    for _, name in ipairs(own) do buffer[name] = conf[name] end
    for _, name in ipairs(shared) do buffer[name] = conf[name] or buffer.gconf[name] end
end

--- `buffer_size` as a number of rows. It only sets a limit, so a fraction and `math.huge` will do.
function readers.buffer_size(buffer, what)
    local size = tonumber(buffer.buffer_size or DEFAULT_BUFFER_SIZE)
    if not (size and size >= 0) then
        errors.raise('%s: buffer_size must be a number of frames, not %s', what, errors.show(buffer.buffer_size))
    end
    return math.floor(math.min(size, readers.MAX_ROWS))
end

--- What a buffer's cells without a frame hold.
---@return number
function readers.padding(buffer, what)
    return tonumber(buffer.nn_act_default or 0)
        or errors.raise('%s: nn_act_default must be a number, not %s', what, errors.show(buffer.nn_act_default))
end

--- How many of a mini-batch's rows this rank has, and how many the ranks before it.
---@param share? {rank: integer, size: integer} nil in a process that is alone
function readers.rows_of(share, batch_size)
    if not share then return batch_size, 0 end
    if batch_size < share.size then
        errors.raise('a batch_size of %d cannot be shared among %d ranks', batch_size, share.size)
    end
    local each, rest = math.floor(batch_size / share.size), batch_size % share.size
    return each + (share.rank < rest and 1 or 0), each * share.rank + math.min(share.rank, rest)
end

--- A reader as a buffer sees it.
---@class ReaderState
---@field slots any[] the slots to take, sorted
---@field widths table<any, integer> of the slots, as far as they are known
---@field frames integer how many it has given
---@field calls integer how many utterances it has given
---@field asked integer the same, with those that were left to other ranks
---@field key string|nil of the last utterance
---@field empty integer how many of those had no frames
---@field ended boolean

--- The readers of one buffer, side by side. With `has_own_lengths` the slots of an utterance may differ in their rows,
--- and its frames are those of the longest.
local Group = {}
Group.__index = Group

local function can_read(value)
    return (type(value) == 'table' or nerv.typename(value)) and type(value.get_data) == 'function'
end

local function new_source(entry, what, takes_all)
    -- A bare reader may have fields called `reader` and `data` for its own ends.
    if can_read(entry) then entry = { reader = entry } end
    if type(entry) ~= 'table' or not can_read(entry.reader) then
        errors.raise('%s must be an object with get_data(), or {reader = such an object, data = {slot = width}}', what)
    end
    local source = { reader = entry.reader, what = what, widths = {}, frames = 0, calls = 0, empty = 0, asked = 0 }
    source.ended, source.wrapped_calls = false, 0
    local listed = errors.expect(entry.data or {}, 'table', what .. ': data')
    -- A subclass with NERV's own constructor has the widths only in `buffs`.
    for slot, buff in pairs(not entry.data and rawget(entry, 'buffs') or {}) do listed[slot] = buff.width end
    for _, slot in ipairs(tables.sorted_keys(listed)) do
        -- Recipes for Kaldi list `key` among their slots, with any width.
        if slot ~= 'key' then
            source.widths[slot] = errors.expect_whole(listed[slot], 0, readers.MAX_ROWS,
                ('%s: the width of slot %s'):format(what, errors.show(slot)))
        end
    end
    if not takes_all then
        source.slots = tables.sorted_keys(source.widths)
        if #source.slots == 0 then errors.raise('%s needs data = {slot = width, ...}', what) end
    end
    return source
end

--- Checks `entries`, and calls no reader yet.
---@param what string the buffer's class, for errors
---@param takes_all boolean whether slots that `data` does not list are taken too
function readers.group(entries, what, takes_all)
    local group = setmetatable({ what = what, sources = {}, owners = {}, endings = {}, empty = 0 }, Group)
    for k, entry in ipairs(errors.expect(entries, 'table', what .. ': readers')) do
        group.sources[k] = new_source(entry, ('%s: reader %d'):format(what, k), takes_all)
        group.sources[k].number = k
        if not takes_all then group:claim_slots(group.sources[k]) end
    end
    if #group.sources == 0 then errors.raise('%s: readers must be a list of at least one reader', what) end
    group.takes_all = takes_all
    return group
end

--- Whether the reader has the method, and knows of it. A subclass or a wrapper that only inherits it from one of our
--- readers may read something else in step with that reader, and so must get all utterances in their own order.
local function offers(reader, name)
    local method, get_data = reader[name], tracing.tapped[reader.get_data] or reader.get_data
    return type(method) == 'function' and (direct.is_ours(get_data) or not direct.is_ours(method))
end

--- Has all readers take their utterances in one new order, if they can. It must come before the first is read.
---@param list table[]
function readers.shuffle(list)
    for _, reader in ipairs(list) do
        -- Two different methods would make two different orders of one seed.
        if not offers(reader, 'shuffle_by') or reader.shuffle_by ~= list[1].shuffle_by then return end
        if type(reader.can_shuffle) == 'function' and not reader:can_shuffle() then return end
    end
    local seed = require('native.run').draw_seed()
    for _, reader in ipairs(list) do reader:shuffle_by(seed) end
end

--- Whether each reader can leave out the other ranks' utterances without reading them.
function Group:can_share()
    for _, source in ipairs(self.sources) do
        local reader = source.reader
        if not (offers(reader, 'take_share') and reader.can_share and reader:can_share()) then return false end
    end
    return true
end

--- Keeps every `share.size`-th utterance from now on.
function Group:take_share(share)
    if not (share and self:can_share()) then
        self.share = share
        return
    end
    self.shared_lists = 0
    for _, source in ipairs(self.sources) do
        origins.shared_list = nil
        source.reader:take_share(share.rank, share.size)
        self.shared_lists = native.add_text(self.shared_lists, tostring(origins.shared_list))
    end
end

--- Prepares the readers for a buffer's first mini-batch. The fields with an underscore are set by `train.batches`.
function Group:start(buffer)
    local list = {}
    for k, source in ipairs(self.sources) do list[k] = source.reader end
    if buffer.randomize and not buffer._keeps_order then readers.shuffle(list) end
    self:take_share(buffer._share)
    self.fingerprint = buffer._is_fingerprinted and 0 or nil
end

--- Adds an utterance to the fingerprint of all that has been read. A key stands for the features, which are long and
--- may have noise added on purpose. Columns are taken in any case, as they hold the labels.
function Group:add_to_fingerprint(source, utterance, key)
    local sum, frames = native.add_text(self.fingerprint, key or ''), 0
    for _, slot in ipairs(self.takes_all and tables.sorted_keys(utterance) or source.slots) do
        local m = utterance[slot]
        if classes.is_matrix(m) then
            frames = methods.nrow(m)
            if not key or methods.ncol(m) == 1 then sum = native.add_matrix(sum, m) end
        end
    end
    self.fingerprint = key and native.add_text(sum, frames) or sum
end

--- This rank's next utterance, as `origins.read` gives it.
function Group:next_utterance(source)
    local share = self.share
    while true do
        local utterance, key, features = origins.read(source, source.reader.get_data, source.reader)
        source.asked = source.asked + 1
        if self.fingerprint and type(utterance) == 'table' then self:add_to_fingerprint(source, utterance, key) end
        if not (utterance and share) or (source.asked - 1) % share.size == share.rank then
            return utterance, key, features
        end
    end
end

function Group:claim_slots(source)
    for _, slot in ipairs(source.slots) do
        local owner = self.owners[slot]
        if owner and owner ~= source.number then
            errors.raise('%s: readers %d and %d both give slot %s', self.what, owner, source.number, errors.show(slot))
        end
        self.owners[slot] = source.number
    end
end

--- The utterance that `source` gave last, as errors name it.
function readers.last_utterance(source) return origins.name(source.reader, source.asked, source.key) end

--- Raises an error about the utterance that `source` gave last.
function Group:reject(source, template, ...)
    errors.raise('%s, %s: %s', source.what, readers.last_utterance(source), template:format(...))
end

--- What is left of two file names after the stem that they share, or nil if they share none.
local function endings(a, b)
    local rest_a, rest_b, shares = a:match('[^/]*$') .. '.', b:match('[^/]*$') .. '.', false
    while rest_a ~= '' and rest_a:match('^[^.]*%.') == rest_b:match('^[^.]*%.') do
        rest_a, rest_b, shares = rest_a:match('%.(.*)'), rest_b:match('%.(.*)'), true
    end
    return shares and rest_a .. '/' .. rest_b or nil
end

--- Keys from speech lists may differ in extensions, as in `u1.plp.gz` and `u1.fbk`, but then always in the same way.
function Group:is_same_utterance(a, b)
    if a.number > b.number then a, b = b, a end
    local found = a.key == b.key and '/' or (a.is_speech or b.is_speech) and endings(a.key, b.key)
    local pair = a.number * #self.sources + b.number
    self.endings[pair] = self.endings[pair] or found
    return found and found == self.endings[pair]
end

--- Utterances that start at the same frame must be the same. Buffers always ask the reader that is furthest behind,
--- so those come one after another.
---@param features? nerv.Matrix as a speech reader gave them. A wrapper may have cut them into shorter utterances
function Group:compare_keys(source, frames, features)
    local first = self.last_keyed
    local this = { key = source.key, number = source.number, is_speech = features ~= nil }
    this.start = self.has_own_lengths and source.calls or source.frames
    this.frames = not self.has_own_lengths and (not features or methods.nrow(features) == frames) and frames or nil
    if not (first and first.start == this.start) then
        self.last_keyed = this
    elseif not self:is_same_utterance(first, this) then
        self:reject(source, 'reader %d has %s in its place; parallel readers must give the same keys in the same order',
            first.number, errors.show(first.key))
    elseif first.frames and this.frames and first.frames ~= frames then
        self:reject(source, 'it has %d rows, but that of reader %d has %d', frames, first.number, first.frames)
    end
end

--- A reader that has its own order and no keys cannot have followed another's shuffle.
function Group:expect_one_order(source)
    if source.is_shuffled then
        self.shuffled = source
    elseif not source.key then
        self.keyless = source
    end
    if self.shuffled and self.keyless and self.shuffled ~= self.keyless then
        errors.raise('%s has `shuffle`, but reader %d gives no `key` to show that it has the same order',
            self.shuffled.what, self.keyless.number)
    end
end

--- The slots of an utterance, with those that `data` lists, in sorted order.
local function all_slots(source, utterance)
    local names = tables.copy(source.widths)
    for slot, value in pairs(utterance) do
        if not (slot == 'key' and type(value) == 'string') then names[slot] = true end
    end
    return tables.sorted_keys(names)
end

local function has_other_slots(source, utterance)
    for slot, value in pairs(utterance) do
        if not source.widths[slot] and not (slot == 'key' and type(value) == 'string') then return true end
    end
end

--- The matrices of `slots`, and their common number of rows.
function Group:check_slots(source, utterance, slots)
    local matrices, frames = {}, nil
    for k, slot in ipairs(slots) do
        local m = utterance[slot]
        if m == nil then
            self:reject(source, 'slot %s is missing%s', errors.show(slot), errors.suggest(slot, utterance))
        end
        if not classes.is_matrix(m) then
            self:reject(source, 'slot %s must be a matrix, not %s', errors.show(slot), errors.show(m))
        end
        local nrow = methods.nrow(m)
        if frames and nrow ~= frames and not self.has_own_lengths then
            self:reject(source, 'slot %s has %d rows, but slot %s has %d', errors.show(slots[1]), frames,
                errors.show(slot), nrow)
        end
        matrices[k], frames = m, math.max(nrow, frames or 0)
    end
    for k = 1, #slots do
        local ncol, width = methods.ncol(matrices[k]), source.widths[slots[k]]
        -- A matrix without rows may have no columns either, and so tells nothing of its slot's width.
        if width == 0 and self.has_own_lengths then
            source.widths[slots[k]] = ncol
        elseif width and ncol ~= width and methods.nrow(matrices[k]) > 0 then
            self:reject(source, 'slot %s must be %d wide, not %d', errors.show(slots[k]), width, ncol)
        end
    end
    return matrices, frames or 0
end

--- Asks one reader for its next utterance.
---@return nerv.Matrix[]|nil matrices in the order of `source.slots` if there are any frames; nil at the end
---@return integer|nil frames
function Group:read(source)
    if source.ended then return nil end
    local utterance, key, features = self:next_utterance(source)
    source.ended = not utterance
    if source.ended then return nil end
    source.calls, source.key = source.calls + 1, key
    if type(utterance) ~= 'table' then
        self:reject(source, 'get_data() must give a table of matrices or nil, not %s', errors.show(utterance))
    end

    local open = self.takes_all and (not source.slots or has_other_slots(source, utterance))
    local slots = open and all_slots(source, utterance) or source.slots
    local matrices, frames = self:check_slots(source, utterance, slots)
    if frames > 0 and #self.sources > 1 then
        self:expect_one_order(source)
        if key then self:compare_keys(source, frames, features) end
    end
    if open and (frames > 0 or self.has_own_lengths and #slots > 0) then
        for k, slot in ipairs(slots) do
            if source.slots and not source.widths[slot] then
                self:reject(source, 'slot %s was not in the utterances before', errors.show(slot))
            end
            source.widths[slot] = source.widths[slot] or methods.ncol(matrices[k])
        end
        source.slots = slots
        self:claim_slots(source)
    end
    source.frames, source.empty = source.frames + frames, source.empty + (frames == 0 and 1 or 0)
    return matrices, frames
end

--- Takes one utterance from each reader.
---@return nerv.Matrix[]|nil matrices of all slots, or none if the sequence is empty; nil at the end
---@return string|nil key from the first reader that has one
function Group:read_sequence()
    local first = self.sources[1]
    local all, length = self:read(first)
    local key, longest = first.key, length
    for k = 2, #self.sources do
        local source = self.sources[k]
        local matrices, frames = self:read(source)
        if source.ended ~= first.ended then
            local short, long = source.ended and source or first, source.ended and first or source
            errors.raise('%s ended after %d utterances, but reader %d has given %d, up to %s', short.what, short.calls,
                long.number, long.calls, readers.last_utterance(long))
        elseif frames ~= length and not self.has_own_lengths then
            self:reject(source, 'it has %d rows, but that of reader 1 has %d', frames, length)
        end
        for _, m in ipairs(matrices or {}) do all[#all + 1] = m end
        key, longest = key or source.key, frames and math.max(longest, frames)
    end
    if longest ~= 0 then return all, key end
    self.empty = self.empty + 1
    return {}, key
end

function Group:width_of(slot) return self.sources[self.owners[slot]].widths[slot] end

--- The slots of all readers, in the order of their matrices.
function Group:slots()
    local slots = {}
    for _, source in ipairs(self.sources) do
        for _, slot in ipairs(source.slots) do slots[#slots + 1] = slot end
    end
    return slots
end

return readers
