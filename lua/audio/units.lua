-- nerv.Units, which turns transcripts into the ids that a CTC model predicts, and back (docs/audio.md).
local nerv, errors, tables = require('nerv'), require('basics.errors'), require('basics.tables')
local lexicon, options, spelling = require('audio.lexicon'), require('audio.options'), require('audio.spelling')
local count_words, native, text = require('audio.census'), require('native.audio'), require('native.text')
require('text.tokenizer')

local KINDS = { 'words', 'characters', 'subwords', 'phones' }
--- The kind that each option belongs to.
local KIND_OF = { lexicon = 'phones', tokenizer = 'subwords', size = 'subwords' }
local DEFAULT_SUBWORDS = 300
--- Whole words are the default up to this many, if at most that share of the running words is seen only once. The
--- share is Good and Turing's estimate of how often new speech has a word that training lacks.
local MOST_WORDS, MOST_SEEN_ONCE = 1000, 0.02
local SEPARATOR = ' '

--- An iterator over the key and the transcript of each utterance.
---@param data string|string[]
---@return fun(): string?, string?
function nerv.transcripts(data)
    local corpus, count = native.open_transcripts(options.corpus_names(data, 'nerv.transcripts'))
    local done = 0
    return function()
        if done == count then return nil end
        done = done + 1
        return native.transcript(corpus, done - 1)
    end
end

local function is_small_and_closed(census)
    return #census.words <= MOST_WORDS and census.seen_once <= MOST_SEEN_ONCE * census.running_words
end

--- For each kind, a function that fills in the rest of a description, and returns the set of its symbols.
local surveys = {}

function surveys.words(census) return census.counts end

function surveys.characters(census)
    local symbols = { [SEPARATOR] = census.has_spaces or nil }
    for _, word in ipairs(census.words) do
        for _, character in ipairs(spelling.characters(word)) do symbols[character] = true end
    end
    return symbols
end

function surveys.subwords(census, conf, description)
    if conf.tokenizer == nil then
        local size = errors.expect_whole(conf.size or DEFAULT_SUBWORDS, 1, 2 ^ 16, 'nerv.Units.survey: size')
        return spelling.learn(census.counts, size)
    end
    if conf.size then errors.raise('nerv.Units.survey: give either a tokenizer or a size') end
    description.tokenizer = nerv.Tokenizer.read(errors.expect(conf.tokenizer, 'string', 'nerv.Units.survey: tokenizer'))
    local tokenizer, symbols = nerv.Tokenizer(description.tokenizer), {}
    for _, word in ipairs(census.words) do
        local ok, subwords = pcall(spelling.tokenize, tokenizer, word)
        if not ok then errors.raise('utterance %s: %s', errors.show(census.first_keys[word]), subwords) end
        for _, subword in ipairs(subwords) do symbols[subword] = true end
    end
    return symbols
end

function surveys.phones(census, conf, description)
    local path = errors.expect(conf.lexicon, 'string', 'nerv.Units.survey: the lexicon that phones need')
    local lines, symbols, listed, missing = lexicon.read(path), {}, {}, {}
    lexicon.match_case(lines, census.words)
    for k, word in ipairs(lines.words) do
        listed[text.fold(word)] = true
        for phone in lines.phones[k]:gmatch('[^ ]+') do symbols[phone] = true end
    end
    for _, word in ipairs(census.words) do missing[#missing + 1] = not listed[text.fold(word)] and word or nil end
    if missing[1] then
        local others = #missing > 1 and (', and %d more of the transcripts'):format(#missing - 1) or ''
        errors.raise('utterance %s: %s lacks the word %s%s', errors.show(census.first_keys[missing[1]]), path,
            errors.show(missing[1]), others)
    end
    description.lexicon = lexicon.to_text(lines)
    return symbols
end

---@class Units
---@field kind string
---@field classes integer
---@field symbols string[]
---@field pieces string[]
---@field lexicon nerv.Pronunciation[]|nil
---@field _ids table<string, integer> by the symbol of the description
---@field _tokenizer nerv.Tokenizer|nil
---@field _spelt table<string, integer[]> the ids of the words that have been cut into subwords
---@field _likeliest table<string, nerv.Pronunciation>|nil by word
local Units = nerv.class('nerv.Units')

---@param data string|string[]
---@param conf? nerv.UnitsConf
---@return nerv.UnitsDescription
---@return WordCensus census which they were chosen from
local function survey(data, conf)
    conf = errors.expect_options(conf, options.set_of('kind lexicon tokenizer size'), 'nerv.Units.survey')
    local kind = conf.kind and options.expect_choice(conf.kind, KINDS, 'nerv.Units.survey: kind')
    for _, key in ipairs(tables.sorted_keys(KIND_OF)) do
        kind = kind or conf[key] and KIND_OF[key]
        if conf[key] and kind ~= KIND_OF[key] then
            errors.raise('nerv.Units.survey: %s is for %s, not for %s', key, KIND_OF[key], kind)
        end
    end
    local names = options.corpus_names(data, 'nerv.Units.survey')
    local census = count_words(names)
    if #census.words == 0 then errors.raise('%s: all transcripts are empty', table.concat(names, ', ')) end
    local description = { kind = kind or is_small_and_closed(census) and 'words' or 'characters' }
    description.symbols = tables.sorted_keys(surveys[description.kind](census, conf, description))
    return description, census
end

--- Finds the units of a corpus, as plain data for `nerv.remember` and the constructor.
---@param data string|string[]
---@param conf? nerv.UnitsConf
---@return nerv.UnitsDescription
function Units.survey(data, conf) return (survey(data, conf)) end

---@param description nerv.UnitsDescription
function Units:__init(description)
    errors.expect(description, 'table', 'nerv.Units: the result of nerv.Units.survey')
    self.kind = options.expect_choice(description.kind, KINDS, 'nerv.Units: kind')
    self.symbols, self.pieces, self._ids, self._spelt = {}, {}, {}, {}
    local stands_alone = self.kind == 'words' or self.kind == 'phones'
    for id, symbol in ipairs(errors.expect(description.symbols, 'table', 'nerv.Units: symbols')) do
        if self._ids[errors.expect(symbol, 'string', 'nerv.Units: each symbol')] then
            errors.raise('nerv.Units: the symbol %s is listed twice', errors.show(symbol))
        end
        self._ids[symbol], self.pieces[id] = id, stands_alone and ' ' .. symbol .. ' ' or symbol
        self.symbols[id] = symbol == SEPARATOR and '<space>' or symbol:gsub('^ ', '\u{2581}')
    end
    self.classes = #self.symbols + 1
    self._tokenizer = description.tokenizer and nerv.Tokenizer(description.tokenizer)
    if self.kind == 'phones' then
        local recorded = errors.expect(description.lexicon, 'string', 'nerv.Units: the lexicon')
        self.lexicon = lexicon.to_entries(lexicon.from_text(recorded), self._ids, "the model's lexicon")
    end
end

--- The ids of those symbols that the model has, and the first that it lacks.
local function look_up(self, symbols)
    local ids, missing = {}, nil
    for _, symbol in ipairs(symbols) do
        ids[#ids + 1], missing = self._ids[symbol], missing or not self._ids[symbol] and symbol or nil
    end
    return ids, missing
end

--- For each kind, a function that gives the ids of a word, and what the model lacks for it.
local spell = {}

function spell.words(self, word) return look_up(self, { word }) end

function spell.characters(self, word) return look_up(self, spelling.characters(word)) end

function spell.subwords(self, word)
    if self._tokenizer then
        local ids, missing = look_up(self, spelling.tokenize(self._tokenizer, word))
        if not missing then return ids end
    end
    local subwords = spelling.fewest(self._ids, word)
    return look_up(self, subwords or { ' ' .. word })
end

function spell.phones(self, word)
    self._likeliest = self._likeliest or lexicon.likeliest(self.lexicon)
    local entry = self._likeliest[word] or self._likeliest[text.fold(word)]
    if entry then return entry.units end
    return {}, word
end

--- The ids of a transcript without the symbols that the model lacks, and the first of those.
---@param transcript string
---@return integer[] ids
---@return string|nil missing
function Units:encode_known(transcript)
    local ids, first_missing = {}, nil
    local separator = self.kind == 'characters' and self._ids[SEPARATOR]
    transcript = text.composed(errors.expect(transcript, 'string', 'nerv.Units: the transcript'))
    for k, word in ipairs(text.words(transcript)) do
        local spelt, missing = self._spelt[word], nil
        if not spelt then spelt, missing = spell[self.kind](self, word) end
        self._spelt[word] = not missing and self.kind == 'subwords' and spelt or nil
        if k > 1 and separator then
            ids[#ids + 1] = separator
        elseif k > 1 and self.kind == 'characters' then
            missing = missing or SEPARATOR
        end
        for _, id in ipairs(spelt) do ids[#ids + 1] = id end
        first_missing = first_missing or missing
    end
    return ids, first_missing and (first_missing:match('^ (.+)') or first_missing)
end

--- The ids of a transcript. A symbol that the model lacks is an error.
---@param transcript string
---@return integer[]
function Units:encode(transcript)
    local ids, missing = self:encode_known(transcript)
    if missing then errors.raise("the model's %s lack %s", self.kind, errors.show(missing)) end
    return ids
end

--- The text of some ids. Blanks are passed over, and phones stay phones.
---@param ids integer[]
---@return string
function Units:decode(ids)
    local pieces = {}
    for k, id in ipairs(errors.expect(ids, 'table', 'decode: the ids')) do
        pieces[k] = self.pieces[errors.expect_whole(id, 0, self.classes - 1, 'decode: each id')] or ''
    end
    return table.concat(text.words(table.concat(pieces)), ' ')
end

--- A lexicon's file as a `nerv.CtcDecoder` takes it.
---@param path string
---@return nerv.Pronunciation[]|nil lexicon for phones
---@return string[] words
function Units:read_lexicon(path)
    errors.expect(path, 'string', 'read_lexicon: the file name')
    if self.kind ~= 'phones' then return nil, lexicon.distinct(native.read_lexicon(path).words) end
    local lines, own = lexicon.read(path), {}
    for k, entry in ipairs(self.lexicon) do own[k] = entry.word end
    lexicon.match_case(lines, lexicon.distinct(own))
    return lexicon.to_entries(lines, self._ids, path), lexicon.distinct(lines.words)
end

return { survey_with_census = survey }
