---@meta
-- Language models and CTC decoding (docs/decoding.md).

--- An n-gram language model, from the name of an ARPA file or from its text. Its order may be up to 32, and each n-gram
--- takes about 30 bytes of memory.
---@class nerv.NgramModel
---@field order integer # The length of its longest n-grams.
---@overload fun(source: string|{arpa: string}): nerv.NgramModel
nerv.NgramModel = {}

--- Estimates a model from lines of words, as plain data for `nerv.remember` and the constructor. It uses interpolated
--- modified Kneser-Ney smoothing. `words` adds words that the sentences lack.
---@param sentences string[]|function
---@param conf? {order?: integer, words?: string[]}
---@return {arpa: string}
function nerv.NgramModel.estimate(sentences, conf) end

--- The log10 probability of a sentence with its end, the number of unknown words, and the log10 for each word. As in
--- KenLM, an unknown word counts as `<unk>` or `<UNK>`, or gets -100 if the model has neither.
---@param line string
---@return number
---@return integer
---@return number[]
function nerv.NgramModel:score(line) end

--- One way to say a word.
---@class nerv.Pronunciation
---@field word string # The word.
---@field units integer[] # The ids of its phones.
---@field log_prob? number # The natural logarithm of its probability among the word's pronunciations: 0.

--- The units of a CTC model, and how to search. Typical pieces are `' YES '` for a word, `'Y'` for a character, `' ye'`
--- for a subword and `' EH '` for a phone. `words` and `lm` may use another letter case than the pieces. `greedy`
--- ignores `lm`, `words` and `word_bonus`, but still searches a `lexicon`.
---@class nerv.CtcDecoderConf
---@field pieces string[] # The text of each unit from 1, in which a space is the border of a word.
---@field words? string[] # Only these words may be spelt.
---@field lexicon? nerv.Pronunciation[] # For units that are phones.
---@field lm? nerv.NgramModel # The language model.
---@field lm_weight? number # The weight of its log-probabilities: 0.5.
---@field word_bonus? number # What each word adds to the score: 0.
---@field unknown_penalty? number # The cost of each character of a freely spelt word that `lm` lacks: 2.
---@field beam? integer # How many prefixes stay after each frame: 32, and at least twice `nbest`.
---@field nbest? integer # The most hypotheses to give: 1.
---@field greedy? boolean # Takes the likeliest class of each frame.

--- Which rows of a matrix are the frames.
---@class nerv.CtcRows
---@field first? integer # The first row: 0.
---@field count? integer # How many: all that are left.
---@field step? integer # The distance from one to the next: 1.

--- A word and its frames. CTC often emits a unit in a single frame, so these may be fewer than the spoken word's.
---@class nerv.TimedWord
---@field word string # Its text.
---@field start integer # The first frame of its first unit, from 0.
---@field stop integer # The frame after the last of its last unit.
---@field confidence number # The geometric mean of its units' probabilities in their frames.

--- A result of decoding or aligning. Its scores are natural logarithms.
---@class nerv.Hypothesis
---@field text string # The words with spaces between them.
---@field words nerv.TimedWord[] # The words with their frames.
---@field acoustic number # The log-probability that the frames give it.
---@field lm number # The language model's, without its weight.
---@field score number # What hypotheses are ranked by.
---@field labels? integer[] # For an alignment, the class of each frame.

--- Turns the scores of a CTC model into words.
---@class nerv.CtcDecoder
---@overload fun(conf: nerv.CtcDecoderConf): nerv.CtcDecoder
nerv.CtcDecoder = {}

--- The best hypotheses for scores with a row for each frame. There is at least one.
---@param scores nerv.Matrix
---@param rows? nerv.CtcRows
---@return nerv.Hypothesis[]
function nerv.CtcDecoder:decode(scores, rows) end

--- The best path for the ids of some units, or for words if there is a lexicon. If none fits, nil and the reason. It
--- tries up to 250 pronunciations of a word. It is exact up to 2,000 units and a few minutes of frames. Beyond that it
--- prunes, and needs a model that fits the recording.
---@param scores nerv.Matrix
---@param transcript integer[]|string[]
---@param rows? nerv.CtcRows
---@return nerv.Hypothesis?
---@return string?
function nerv.CtcDecoder:align(scores, transcript, rows) end

--- Starts to decode an utterance that comes in blocks.
---@return nerv.CtcPass
function nerv.CtcDecoder:start() end

--- Starts to align an utterance that comes in blocks.
---@param transcript integer[]|string[]
---@return nerv.CtcPass
function nerv.CtcDecoder:start_alignment(transcript) end

--- One utterance that is being decoded or aligned.
---@class nerv.CtcPass
local CtcPass = {}

--- Takes the next frames.
---@param scores nerv.Matrix
---@param rows? nerv.CtcRows
---@return nerv.CtcPass
function CtcPass:push(scores, rows) end

--- Ends the utterance, and gives what `decode` or `align` would.
---@return any
---@return string?
function CtcPass:finish() end
