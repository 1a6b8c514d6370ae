-- nerv.Recogniser: all that turns audio into a network's input and its output into words (docs/recognition.md).
local nerv, errors, tables = require('nerv'), require('basics.errors'), require('basics.tables')
local language, error_rate = require('recognition.language'), require('recognition.error_rate')
local survey_units = require('audio.units').survey_with_census

local KEYS = {
    data = true, features = true, units = true, tokenizer = true, lexicon = true, lm = true, lm_order = true,
    lm_weight = true, word_bonus = true, beam = true, window = true,
}
local CHANGES = { greedy = true, lm = true, lexicon = true, lm_weight = true, word_bonus = true, beam = true }
CHANGES.nbest = true
local DEFAULT_WINDOW_SECONDS, MOST_SAMPLED = 20, 1000
--- A language model's cost for each word favours leaving words out, and this makes up for it. With smaller units
--- than words, a bonus cuts long words into short ones.
local WHOLE_WORD_BONUS = 2

--- The built-in classes, taken before a config can declare its own under their names.
local AudioReader, CtcDecoder, FrontEnd, Units = nerv.AudioReader, nerv.CtcDecoder, nerv.FrontEnd, nerv.Units

---@class Recogniser
---@field gconf table
---@field front_end nerv.FrontEnd
---@field units nerv.Units
---@field classes integer
---@field _conf nerv.RecogniserConf
---@field _remembered {front_end: table, units: table, lm: table?, words: string[]?, frames: integer}
local Recogniser = nerv.class('nerv.Recogniser')
Recogniser._conf_keys = KEYS

--- The one that the config has made, for `nerv transcribe` and `nerv align`.
local made

--- A key of `gconf` cannot hold nil, so there an empty string stands for the default.
local function checked(conf)
    local given = {}
    for key, value in pairs(errors.expect_options(conf, KEYS, 'nerv.Recogniser')) do
        if value ~= '' then given[key] = value end
    end
    given.window = errors.expect(given.window or DEFAULT_WINDOW_SECONDS, 'number', 'nerv.Recogniser: window')
    if not (given.window >= 1 and given.window <= 3600) then
        errors.raise('nerv.Recogniser: window must be from 1 to 3600 seconds, not %s', given.window)
    end
    return given
end

--- A guess from the first utterances, as all of a large corpus would take long to read.
local function estimate_frames(data, front_end, utterances)
    local reader, frames = AudioReader({}, { data = data, front_end = FrontEnd(front_end) }), 0
    local sampled = math.min(utterances, MOST_SAMPLED)
    for _ = 1, sampled do
        frames = frames + assert(reader:get_window()).audio:nrow()
    end
    return math.max(math.floor(frames / sampled * utterances), 1)
end

--- All that follows from the training data. A trained model has it, and so needs neither the data nor the lexicon.
local function survey(conf)
    local data = conf.data or errors.raise('nerv.Recogniser needs `data`, the recordings that it is trained on')
    local has_phones = conf.units == 'phones'
    local units, census = survey_units(data, {
        kind = conf.units,
        tokenizer = conf.tokenizer,
        lexicon = has_phones and conf.lexicon or nil,
    })
    local words = conf.lexicon and select(2, Units(units):read_lexicon(conf.lexicon))
    local front_end = FrontEnd.survey(data, conf.features)
    return {
        units = units,
        words = not has_phones and words or nil,
        lm = language.to_remember(conf, census, words),
        front_end = front_end,
        frames = estimate_frames(data, front_end, census.utterances),
    }
end

---@param gconf table
---@param conf nerv.RecogniserConf
function Recogniser:__init(gconf, conf)
    self.gconf, self._conf = errors.expect(gconf, 'table', 'nerv.Recogniser: gconf'), checked(conf)
    local remembered = nerv.remember('recogniser', function() return survey(self._conf) end)
    self.front_end, self.units = FrontEnd(remembered.front_end), Units(remembered.units)
    self.width, self.classes, self.frames = self.front_end.width, self.units.classes, remembered.frames
    self._remembered, made = remembered, self
    -- A wrong setting of the search must show before the training, and not after it.
    self:decoder({ lm = 'none' })
end

--- A reader with the slots `audio` and `text`. A pass over it that does not train also gives the word error rate.
---@param data string|string[]
---@param conf? table further keys for nerv.AudioReader
---@return nerv.AudioReader
function Recogniser:reader(data, conf)
    conf = tables.copy(errors.expect(conf or {}, 'table', 'reader: conf'))
    conf.data, conf.front_end, conf.units = data, self.front_end, self.units
    local reader = AudioReader(self.gconf, conf)
    if not conf.do_train then error_rate.watch(reader, self) end
    return reader
end

--- The search as the model records it, apart from `changes`.
---@param changes? nerv.SearchChanges
---@return nerv.CtcDecoder
function Recogniser:decoder(changes)
    changes = errors.expect_options(changes, CHANGES, 'nerv.Recogniser:decoder')
    local units, own = self.units, self._conf
    local conf = { pieces = units.pieces, lexicon = units.lexicon, greedy = changes.greedy, nbest = changes.nbest }
    if changes.greedy then return CtcDecoder(conf) end
    for _, key in ipairs({ 'beam', 'lm_weight', 'word_bonus' }) do
        conf[key] = changes[key] or own[key]
    end
    if changes.lexicon == 'none' then
        conf.lexicon = nil
    elseif changes.lexicon then
        local lexicon, words = units:read_lexicon(changes.lexicon)
        conf.lexicon, conf.words = lexicon, not lexicon and words or nil
    else
        conf.words = self._remembered.words
    end
    -- Phones without a lexicon are not the words that the model's own language model knows.
    local gives_phones = units.lexicon and not conf.lexicon
    conf.lm = language.open(changes.lm, not gives_phones and self._remembered.lm or nil)
    conf.word_bonus = conf.word_bonus or conf.lm and units.kind == 'words' and WHOLE_WORD_BONUS or 0
    return CtcDecoder(conf)
end

---@return Recogniser|nil
return function() return made end
