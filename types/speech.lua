---@meta
-- Speech (docs/speech.md, docs/htk.md, docs/nnet1.md).

--- What both readers take. Offsets into a gzipped file count unpacked bytes. Labels are copied to a file in `$TMPDIR`.
--- `require 'htk_io'`, `require 'kaldi_io'` and `require 'speech.init'` are accepted but not needed.
--- Shuffling an scp that points into over eight gzipped files is slow, so it needs `shuffle = true`.
---@class nerv.SpeechReaderConf
---@field id string # The slot of the features.
---@field frm_ext? integer # The frames that are spliced on at each side, up to 1000: 0. The edge frames repeat.
---@field length_tolerance? integer # By how many frames features and labels may differ: 0.
---@field shuffle? boolean # Reads the utterances in a new order. By default only for a buffer that randomises.
---@field need_key? boolean # Adds the utterance's name as `key`. HTK's names lose their folder and extension.

--- The conf of a KaldiReader. An rspecifier is `ark:` or `scp:`, followed by a file, `-` or a bash command that ends in
--- a bar. The options `b t s ns cs ncs o no bg` have no effect, and `p` affects only an scp. An scp entry is a file,
--- `file:offset` or a command. It may end in a range such as `[3:5]` or `[:,0:12]`, which includes both ends and counts
--- as a whole utterance. Matrices may be text, float, double or compressed.
---@class nerv.KaldiReaderConf: nerv.SpeechReaderConf
---@field feature_rspecifier string # Such as `'scp:feats.scp'` or `'ark:feats.ark'`.
---@field mlfs? table<string, nerv.KaldiLabels> # By slot.

--- One slot of labels. From a posterior, each frame takes the id with the greatest weight. With `by_frame = false`, the
--- slot needs an UtteranceBuffer.
---@class nerv.KaldiLabels
---@field targets_rspecifier string # Integer vectors or posteriors.
---@field by_frame? boolean # False for any number of ids, such as a transcript or a speaker: true.
---@field format? 'map' # The only one.

--- Reads Kaldi's archives.
---@class nerv.KaldiReader: nerv.DataReader
---@field skipped integer # The utterances that had no labels or no frames.
---@overload fun(gconf: nerv.GConf, conf: nerv.KaldiReaderConf): nerv.KaldiReader
nerv.KaldiReader = {}

--- Whether `take_share` would work.
---@return boolean
function nerv.KaldiReader:can_share() end

--- Whether a buffer may call `shuffle_by`: the features can seek, none has been read, and `shuffle` is not false.
---@return boolean
function nerv.KaldiReader:can_shuffle() end

--- Takes the utterances in an order that follows from the seed and their keys.
---@param seed integer
function nerv.KaldiReader:shuffle_by(seed) end

--- How much of the features has been read, from 0 to 1, or nil for a pipe or a gzipped file.
---@return number|nil
function nerv.KaldiReader:progress() end

--- Reads only the entries of an scp at `rank` modulo `size`.
---@param rank integer
---@param size integer
---@return boolean taken
function nerv.KaldiReader:take_share(rank, size) end

--- The conf of a TNetReader. A path in the list that starts with `.../` starts in the list's folder. Feature files may
--- be compressed (`_C`) or have a checksum (`_K`). If one reader names other `rules` than the default, all readers must
--- name theirs.
---@class nerv.TNetReaderConf: nerv.SpeechReaderConf
---@field scp_file string # Lists the feature files. Several lists may be named, with commas between them.
---@field conf_file? string # An HTK config.
---@field rules? 'tnet'|'htk' # Whose way to read the files. By default the model's, or else TNet's.
---@field global_transf? nerv.Layer # Applied after splicing.
---@field mlfs? table<string, nerv.HTKLabels> # By slot.

--- One slot of labels. They are found by the utterance's logical name. In the MLF's names, `*` matches any bytes and
--- `?` matches one. TNet's rules add `%` and sets such as `[a-f]`. Times are rounded to the nearest frame. Redirections
--- (`->`, `=>`) are errors.
---@class nerv.HTKLabels
---@field file string # The MLF.
---@field format? 'map' # The only one.
---@field format_arg string # The file that lists the labels.
---@field dir? string # Replaces the folder of an utterance's name, such as `'*/'`.
---@field ext? string # Replaces its extension: `'lab'`.
---@field fill? string # The label of frames that no line covers.

--- Reads HTK's files.
---@class nerv.TNetReader: nerv.DataReader
---@field skipped integer # The utterances that had no labels or no frames.
---@overload fun(gconf: nerv.GConf, conf: nerv.TNetReaderConf): nerv.TNetReader
nerv.TNetReader = {}

--- Whether `take_share` would work.
---@return boolean
function nerv.TNetReader:can_share() end

--- Whether a buffer may call `shuffle_by`: the features can seek, none has been read, and `shuffle` is not false.
---@return boolean
function nerv.TNetReader:can_shuffle() end

--- Takes the utterances in an order that follows from the seed and their keys.
---@param seed integer
function nerv.TNetReader:shuffle_by(seed) end

--- How much of the features has been read, from 0 to 1, or nil for a pipe or a gzipped file.
---@return number|nil
function nerv.TNetReader:progress() end

--- Reads only the entries of the scp at `rank` modulo `size`.
---@param rank integer
---@param size integer
---@return boolean taken
function nerv.TNetReader:take_share(rank, size) end

--- Writes a Kaldi archive. The wspecifier is `ark:FILE`, `ark:-`, `ark,scp:FILE,SCP`, or `ark:` with a bar and a
--- command. The option `t` writes text. The script's own readers and commands see each matrix at once, and other
--- programs see it after `close`. Replacing a file that a reader is still reading is an error.
---@class nerv.KaldiWriter
---@overload fun(wspecifier: string): nerv.KaldiWriter
nerv.KaldiWriter = {}

--- Appends a matrix, under a key that the archive does not have yet.
---@param key string
---@param matrix nerv.Matrix
function nerv.KaldiWriter:write(key, matrix) end

--- Puts the archive in its place, or waits for its command.
function nerv.KaldiWriter:close() end

--- Models that were converted from Kaldi's nnet1. Their parameters have these ids, where k counts the components of one
--- kind, first in the network and then in the transform. `<AffineTransform>` has `affine<k>_ltp` and `affine<k>_bp`,
--- `<LinearTransform>` has `linear<k>_ltp`, and `<ParametricRelu>` has `prelu<k>_alpha` and `prelu<k>_beta`.
--- `<LstmProjected>` has `lstm<k>_` followed by `ltp_x`, `ltp_h`, `bp`, `peephole_i`, `peephole_f`, `peephole_o` or
--- `projection`, and `<BlstmProjected>` has the same after `blstm<k>_forward_` and `blstm<k>_backward_`. In all these,
--- k starts at 0. `<AddShift>` has `bias<k>` and `<Rescale>` has `window<k>`, where k starts at 1. Weights are inputs x
--- outputs. An LSTM's four blocks of columns are the cell's input, and the input, forget and output gates.
---@class nerv.nnet1
nerv.nnet1 = {}

--- Builds the model's layers, with the graphs `transform`, `body` and `network`, and gives the reader's `frm_ext`. A
--- `<Dropout>` keeps its rate. `<AddShift>` and `<Rescale>` are frozen, and by default so is a `<ParametricRelu>`.
---@param param_repo nerv.ParamRepo
---@param gconf nerv.GConf
---@return nerv.LayerRepo
---@return integer frm_ext
function nerv.nnet1.layers(param_repo, gconf) end

--- Splicing and transforms, for scripts.
---@class nerv.speech_utils
nerv.speech_utils = {}

--- Splices, and rearranges if `gconf.rearrange`.
---@param feat nerv.Matrix
---@param frm_ext integer
---@param gconf? nerv.GConf
---@return nerv.Matrix
function nerv.speech_utils.feat_expand(feat, frm_ext, gconf) end

--- Runs any number of rows through a layer. `frm_trim` may be left out. It drops that many rows at each end, and
--- `frm_ext` is not used. The result has the type of `feat`. A Network runs with dropout off, and keeps its sizes.
---@param feat nerv.Matrix
---@param layer nerv.Layer|nerv.Network
---@param frm_ext? integer
---@param frm_trim? integer|nerv.GConf
---@param gconf? nerv.GConf
---@return nerv.Matrix
function nerv.speech_utils.global_transf(feat, layer, frm_ext, frm_trim, gconf) end

--- The same, with no rows left out.
---@param feat nerv.Matrix
---@param transform nerv.Layer|nerv.Network
---@param gconf? nerv.GConf
---@return nerv.Matrix
function nerv.speech_utils.normalize(feat, transform, gconf) end
