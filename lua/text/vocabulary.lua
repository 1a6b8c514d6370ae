-- nerv.Vocabulary, which turns words into ids and back (docs/text.md).
local nerv, errors, native = require('nerv'), require('basics.errors'), require('native.text')
require('text.lines')
require('text.tokenizer')

local BORDER, UNKNOWN = '</s>', '<unk>'

---@class Vocabulary
---@field size integer
---@field border integer the id of </s>
---@field unknown integer|nil the id of <unk>
local Vocabulary = nerv.class('nerv.Vocabulary')

--- How often each word occurs. The end of each sentence counts as </s>.
local function count_words(path)
    local counts = { [BORDER] = 0 }
    for line in nerv.read_lines(path) do
        local words = nerv.split_words(line)
        for _, word in ipairs(words) do counts[word] = (counts[word] or 0) + 1 end
        counts[BORDER] = counts[BORDER] + math.min(#words, 1)
    end
    if counts[BORDER] == 0 then errors.raise('%s has no words', path) end
    return counts
end

local function most_frequent(counts, size, min_count)
    local ranked, words = {}, { BORDER, UNKNOWN }
    for word, count in pairs(counts) do
        if count >= min_count and word ~= BORDER and word ~= UNKNOWN then ranked[#ranked + 1] = word end
    end
    table.sort(ranked, function(a, b) return counts[a] > counts[b] or counts[a] == counts[b] and a < b end)
    for k = 1, math.min(#ranked, size - 2) do words[k + 2] = ranked[k] end
    return words
end

--- The words of a text and their counts, as plain data for `nerv.remember` and the constructor.
---@param path string
---@param conf? {size?: integer, min_count?: integer, words?: string[]}
---@return {words: string[], counts: integer[]}
function Vocabulary.survey(path, conf)
    conf = errors.expect_options(conf, { size = true, min_count = true, words = true }, 'nerv.Vocabulary.survey')
    -- Ids travel in f32 matrices, which hold whole numbers up to 2^24.
    local size = math.min(errors.expect(conf.size or math.huge, 'number', 'the size of a vocabulary'), 2 ^ 24)
    if size < 3 then errors.raise('a vocabulary needs room for </s>, <unk> and a word, but its size is %s', size) end
    local counts, min_count = count_words(path), errors.expect(conf.min_count or 1, 'number', 'min_count')
    local list, unknown = { words = conf.words or most_frequent(counts, size, min_count), counts = {} }, nil
    for k, word in ipairs(list.words) do
        list.counts[k], counts[word] = counts[word] or 0, nil
        if word == UNKNOWN then unknown = k end
    end
    if unknown then
        for _, count in pairs(counts) do list.counts[unknown] = list.counts[unknown] + count end
    end
    return list
end

--- The words of a file that has one on each line, in the order of their ids.
---@param path string
---@return string[]
function Vocabulary.read_words(path)
    local words, lines = {}, {}
    for line, number in nerv.read_lines(path) do
        local found = native.words(line)
        local word = found[1]
        if #found > 1 then
            errors.raise('%s: line %d must hold one word of the vocabulary, not %s', path, number, errors.show(line))
        elseif lines[word] then
            errors.raise('%s: lines %d and %d both hold %s', path, lines[word], number, errors.show(word))
        elseif word then
            words[#words + 1], lines[word] = word, number
        end
    end
    if not lines[BORDER] then errors.raise('the vocabulary %s lacks %s, which ends a sentence', path, BORDER) end
    return words
end

--- A new text has about as many unseen words as the old one had words that occur once (Good and Turing). Where <unk>
--- is much rarer than that, the rarest words stand in for it at times, and are still learnt at the other times.
---@return integer count of the words that stand in
---@return number chance of each of their occurrences
local function stand_ins(self)
    local least, occurrences = math.huge, 0
    for k, count in ipairs(self.counts) do
        if count > 0 and count <= least and k - 1 ~= self.border and k - 1 ~= self.unknown then
            least, occurrences = count, (count == least and occurrences or 0) + count
        end
    end
    local missing = (least == 1 and occurrences / 2 or 1) - self.counts[self.unknown + 1]
    return least, math.min(missing / math.max(occurrences, 1), 0.5)
end

---@param list {words: string[], counts?: integer[]}
function Vocabulary:__init(list)
    errors.expect(list, 'table', 'nerv.Vocabulary: the list')
    self.words, self.counts = errors.expect(list.words, 'table', 'nerv.Vocabulary: words'), list.counts
    self.size, self._ids = #self.words, {}
    for k, word in ipairs(self.words) do
        if self._ids[word] then errors.raise('nerv.Vocabulary: %s is listed twice', errors.show(word)) end
        self._ids[errors.expect(word, 'string', 'nerv.Vocabulary: each word')] = k - 1
    end
    if self.counts and #self.counts ~= self.size then
        errors.raise('nerv.Vocabulary: there are %d counts for %d words', #self.counts, self.size)
    end
    self.border = self._ids[BORDER] or errors.raise('nerv.Vocabulary: %s, which ends a sentence, is missing', BORDER)
    self.unknown, self._chance = self._ids[UNKNOWN], 0
    if self.unknown and self.counts then self._rare_count, self._chance = stand_ins(self) end
end

---@param word string
---@return integer|nil id from 0
function Vocabulary:id(word) return self._ids[word] end

---@param id integer
---@return string|nil
function Vocabulary:word(id) return self.words[id + 1] end

--- The ids of a line's words, and then that of </s>.
---@param line string
---@param do_train? boolean lets the rarest words stand in for <unk>
---@return integer[]
function Vocabulary:encode(line, do_train)
    local ids, rare_count = nerv.split_words(line), do_train and self._chance > 0 and self._rare_count
    for k, word in ipairs(ids) do
        local id = self._ids[word] or self.unknown
        if not id then errors.raise('the vocabulary has neither %s nor %s', errors.show(word), UNKNOWN) end
        local stands_in = rare_count and self.counts[id + 1] == rare_count and math.random() < self._chance
        ids[k] = stands_in and self.unknown or id
    end
    ids[#ids + 1] = self.border
    return ids
end

--- The words of some ids with spaces between them, without the borders.
---@param ids integer[]
---@return string
function Vocabulary:decode(ids)
    local words = {}
    for _, id in ipairs(errors.expect(ids, 'table', 'decode: the ids')) do
        errors.expect_whole(id, 0, self.size - 1, 'decode: each id')
        if id ~= self.border then words[#words + 1] = self.words[id + 1] end
    end
    return table.concat(words, ' ')
end

--- For the code that takes words and subwords alike.
local vocabularies = {}

---@param value any
---@param what string
function vocabularies.expect(value, what)
    if not (nerv.is_type(value, 'nerv.Vocabulary') or nerv.is_type(value, 'nerv.Tokenizer')) then
        errors.raise('%s must be a nerv.Vocabulary or a nerv.Tokenizer, not %s', what, errors.show(value))
    end
end

--- As `encode`, with errors that name the line.
---@param vocabulary nerv.Vocabulary|nerv.Tokenizer
---@param line string
---@param path string
---@param number integer|nil
---@param do_train? boolean
---@return integer[]
function vocabularies.encode_line(vocabulary, line, path, number, do_train)
    local ok, ids = pcall(vocabulary.encode, vocabulary, line, do_train)
    if ok then return ids end
    return errors.raise('%s: line %s: %s', path, number, (tostring(ids):gsub('^.-:%d+: ', '')))
end

return vocabularies
