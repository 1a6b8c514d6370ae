---@meta
-- Audio and transcripts (docs/audio.md).

--- How to make features. Any other key is one of Kaldi's options, such as `num_mel_bins`. The defaults are Kaldi's,
--- except that fbank has 40 bins, there is no dither, and the filters end at 8 kHz at most.
---@class nerv.FrontEndConf
---@field kind? 'fbank'|'mfcc' # By default 40 log mel energies.
---@field config? string # A file of Kaldi's options.
---@field rate? integer # In Hz. By default the highest that nine in ten of 50 sampled utterances reach.
---@field channel? integer # From 0. By default the mean of all.
---@field normalize? 'utterance'|'speaker'|'corpus'|'none' # Over which frames to normalise: `'utterance'`.

--- A front end as plain data.
---@class nerv.FrontEndDescription
---@field features table # Kaldi's options.
---@field normalize string # As in the conf.
---@field channel? integer # As in the conf.
---@field means? number[] # Of the training corpus.
---@field deviations? number[] # Of the training corpus, or of a typical utterance.

--- Makes a model's features from audio, and keeps them for later epochs. The default of 1024 `cache_megabytes` holds
--- six hours at three speeds, and the rest is computed in each epoch. Normalising by speaker uses the corpus that is
--- being read, where an utterance that `utt2spk` lacks is its own speaker. Normalising by corpus uses the training
--- data.
---@class nerv.FrontEnd
---@field description nerv.FrontEndDescription # What it was made from.
---@field width integer # The features of a frame.
---@field rate integer # In Hz.
---@field frame_shift number # In seconds.
---@overload fun(of: nerv.FrontEndDescription, conf?: {channel?: integer, cache_megabytes?: number}): nerv.FrontEnd
nerv.FrontEnd = {}

--- Chooses the features for a training corpus, as plain data for `nerv.remember` and the constructor.
---@param data string|string[]
---@param conf? nerv.FrontEndConf
---@return nerv.FrontEndDescription
function nerv.FrontEnd.survey(data, conf) end

--- The options with which `nerv features` gives the same frames, before they are normalised.
---@return string[]
function nerv.FrontEnd:kaldi_options() end

--- Which units to take. A lexicon has a word and its phones on each line, perhaps with a probability between them. A
--- word may come again, also as `WORD(2)`, and takes the letter case of the transcripts. Comments are lines that start
--- with `;;` or `##`, and whatever follows a lone `#`.
---@class nerv.UnitsConf
---@field kind? 'words'|'characters'|'subwords'|'phones' # By default it follows from the other keys, or from the data.
---@field lexicon? string # The file that gives words their phones.
---@field tokenizer? string # The tokenizer.json that cuts words into subwords.
---@field size? integer # How many subwords to learn without a tokenizer: 300.

--- Units as plain data.
---@class nerv.UnitsDescription
---@field kind string # As in the conf.
---@field symbols string[] # By id.
---@field lexicon? string # As text.
---@field tokenizer? table # As `nerv.Tokenizer.read` gives it.

--- Turns transcripts into the ids that a CTC model predicts. The blank is 0.
---@class nerv.Units
---@field kind string # As in the conf.
---@field classes integer # The units and the blank.
---@field symbols string[] # By id, a name without spaces.
---@field pieces string[] # By id, the text, as a CtcDecoder takes it.
---@field lexicon? nerv.Pronunciation[] # Of phones.
---@overload fun(description: nerv.UnitsDescription): nerv.Units
nerv.Units = {}

--- Finds the units of a training corpus, as plain data for `nerv.remember` and the constructor.
---@param data string|string[]
---@param conf? nerv.UnitsConf
---@return nerv.UnitsDescription
function nerv.Units.survey(data, conf) end

--- The ids of a transcript. A symbol that the model lacks is an error.
---@param transcript string
---@return integer[]
function nerv.Units:encode(transcript) end

--- The ids without the symbols that the model lacks, and the first of those.
---@param transcript string
---@return integer[]
---@return string|nil
function nerv.Units:encode_known(transcript) end

--- The text of some ids. Phones stay phones.
---@param ids integer[]
---@return string
function nerv.Units:decode(ids) end

--- Reads a lexicon for a CtcDecoder: its pronunciations if the units are phones, and its words.
---@param path string
---@return nerv.Pronunciation[]|nil
---@return string[]
function nerv.Units:read_lexicon(path) end

--- The conf of an AudioReader. The options from `speeds` to `span_share` apply only with `do_train`. Labels by frame
--- keep the speed at 1, and allow no `tempo`.
---@class nerv.AudioReaderConf: nerv.SpeechReaderConf
---@field data string|string[] # A folder, `scp:FILE` or an audio file, or a list of those.
---@field front_end nerv.FrontEnd # Makes the features.
---@field units? nerv.Units # Gives the ids of the transcripts.
---@field id? string # The slot of the features: `'audio'`.
---@field text_id? string # The slot of the ids: `'text'`.
---@field transcripts? boolean # Reads the transcripts even without `units`.
---@field mlfs? table<string, nerv.KaldiLabels> # Further labels by slot.
---@field do_train? boolean # Varies the speed, masks the features, and refuses unknown symbols.
---@field speeds? number[] # Each utterance gets one of these: 0.9, 1 and 1.1.
---@field tempo? number # Stretches time by up to this share, without changing the pitch: 0.
---@field warp? number # Shifts the middle features by up to so many places: 0.
---@field bands? integer # The masks over features: 2.
---@field band_width? integer # The most features in one: 7 of 40.
---@field spans? integer # The masks over frames: 2.
---@field spans_per_second? number # Further such masks: 0.
---@field span_frames? integer # The most frames in one: 10.
---@field span_share? number # The most of an utterance in one: 0.2.
---@field window? integer # Cuts long utterances into windows of so many frames.
---@field overlap? integer # The frames that a window shares with the next: 0.

--- A stretch of an utterance.
---@class nerv.AudioWindow
---@field key string # Of the utterance.
---@field audio nerv.Matrix # Its features.
---@field first integer # Its first frame in the utterance, from 0.
---@field is_last boolean # Whether it ends the utterance.
---@field recording string # The id of the recording.
---@field offset number # Where the utterance starts in that, in seconds.
---@field transcript? string # Of the whole utterance.

--- Reads recordings and their transcripts. Without `do_train`, a symbol that the units lack is logged once and left out
--- of the ids. In a plain folder, an utterance's key is its file name without the extension, or its path if names
--- repeat. A segment may name a channel, and may end at -1, which means its recording's end, or up to 0.5 s after that
--- end.
---@class nerv.AudioReader: nerv.KaldiReader
---@field transcripts table<string, string> # Unless `do_train`, those of the utterances so far, by key.
---@overload fun(gconf: nerv.GConf, conf: nerv.AudioReaderConf): nerv.AudioReader
nerv.AudioReader = {}

--- The next window, or without `window` the next utterance. The last window may be longer by half a step. Normalising
--- by utterance treats each window by itself.
---@return nerv.AudioWindow|nil
function nerv.AudioReader:get_window() end
