---@meta
-- From recordings to text (docs/recognition.md).

--- The conf of a Recogniser. An empty string counts as left out. The default language model is estimated from up to
--- 100,000 words of the transcripts, and there is none if half of their words occur only once.
---@class nerv.RecogniserConf
---@field data string|string[] # The training recordings. A trained model does not read them.
---@field features? table # The options of `nerv.FrontEnd.survey`.
---@field units? string # `'words'`, `'characters'`, `'subwords'` or `'phones'`. By default the transcripts decide.
---@field tokenizer? string # A tokenizer.json, for subwords.
---@field lexicon? string # The pronunciations for phones. With other units, the words that may be recognised.
---@field lm? string # An ARPA file, or `'none'`. By default one is estimated from the transcripts.
---@field lm_order? integer # Of the estimated one: 3.
---@field lm_weight? number # As a CtcDecoder takes it.
---@field word_bonus? number # Is added for each word: 2 for whole words with a language model, and otherwise 0.
---@field beam? integer # As a CtcDecoder takes it.
---@field window? number # The seconds of a long recording that the network sees at once: 20.

--- What replaces a Recogniser's own settings for one decoder.
---@class nerv.SearchChanges
---@field greedy? boolean # No search and no language model.
---@field lm? string # An ARPA file, or `'none'`.
---@field lexicon? string # A file, or `'none'`.
---@field lm_weight? number # Multiplies the language model's log-probabilities.
---@field word_bonus? number # Is added for each word.
---@field beam? integer # How many hypotheses are kept.
---@field nbest? integer # How many are given: 1.

--- The features, the units and the language model of a speech recogniser, which its models record. A run that starts
--- from `--initialized-param` keeps that model's, and its `frames` too.
---@class nerv.Recogniser
---@field gconf nerv.GConf # As it was given.
---@field front_end nerv.FrontEnd # Computes the features.
---@field units nerv.Units # Turns words into ids.
---@field width integer # Of a frame of features.
---@field classes integer # The scores that the network must give, with the blank's.
---@field frames integer # Of the training data, as estimated from its first 1000 utterances.
---@overload fun(gconf: nerv.GConf, conf: nerv.RecogniserConf): nerv.Recogniser
nerv.Recogniser = {}

--- A reader with the slots `audio` and `text`. Without `do_train`, a pass over it also gives the word error rate. That
--- rate, `wer` in the metrics, chooses `best.nerv` unless the config has `get_error`. The loss breaks ties, and decides
--- which epochs are rolled back.
---@param data string|string[]
---@param conf? table
---@return nerv.AudioReader
function nerv.Recogniser:reader(data, conf) end

--- The search that `nerv transcribe` uses.
---@param changes? nerv.SearchChanges
---@return nerv.CtcDecoder
function nerv.Recogniser:decoder(changes) end
