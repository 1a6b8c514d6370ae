---@meta
-- Readers and buffers (docs/data.md, docs/speech.md).

--- The parent of readers. Any object with `get_data` will do as one. It may also have `shuffle_by(seed)`, which puts
--- its utterances in an order that follows from the seed, and `can_shuffle()`, whose false forbids that call.
--- `progress()` gives the share read so far, for a run's estimate of the time left. `describe_utterance(n)` names an
--- utterance without a key in errors.
---@class nerv.DataReader
---@overload fun(gconf?: nerv.GConf): nerv.DataReader
nerv.DataReader = {}

--- The constructor, which that of a subclass may call.
---@param gconf? nerv.GConf
function nerv.DataReader:__init(gconf) end

--- One utterance as host matrices by slot, or nil at the end. Buffers convert the element type, pass over an utterance
--- without rows, and do not call again after nil.
---@return table<string, nerv.Matrix>?
function nerv.DataReader:get_data() end

--- A reader as a buffer takes it.
---@class nerv.ReaderSpec
---@field reader table # The reader.
---@field data? table<string, integer> # The width of each slot to take. A SeqBuffer takes all slots.

--- The parent of buffers. A built-in buffer keeps its settings in fields of the same names, and reads them at the first
--- `get_data`. So a subclass may set them and `gconf` instead of calling the constructor. In training, the only reader
--- of a recipe's own buffer is shuffled if that buffer's `randomize` is true.
---@class nerv.DataBuffer
---@overload fun(gconf?: nerv.GConf): nerv.DataBuffer
nerv.DataBuffer = {}

--- The constructor, which that of a subclass may call.
---@param gconf? nerv.GConf
function nerv.DataBuffer:__init(gconf) end

--- One mini-batch, or nil at the end.
---@return table?
function nerv.DataBuffer:get_data() end

--- Is declared as in NERV, and is not defined.
function nerv.DataBuffer:get_batch() end

--- What all buffers take.
---@class nerv.BufferConf
---@field readers nerv.ReaderSpec[] # They run side by side.
---@field batch_size? integer # From 1 to 2²⁴. By default that of `gconf`.
---@field buffer_size? integer # The frames that are shuffled together. By default that of `gconf`, or 81920.
---@field randomize? boolean # Shuffles, and has readers that can seek take a new order too.

--- The conf of an SGDBuffer or a FrmBuffer.
---@class nerv.FrameBufferConf: nerv.BufferConf
---@field consume? boolean # Also gives the last, shorter mini-batch.
---@field use_gpu? boolean # Keeps the pool on the GPU, wherever training runs.

--- Gives frames, whichever utterance they are from. Its pool holds `buffer_size` frames, cut to whole mini-batches but
--- at least one. It gives those from `head` to `tail`, which a recipe may set, and then calls `saturate`. `readers[i]`
--- has that reader's `tail`, `has_leftover` and `buffs[slot]`, with the pool as `data`, its `width`, and the `leftover`
--- that did not fit. `batch_size`, `randomize` and `consume` are read at each call.
---@class nerv.SGDBuffer: nerv.DataBuffer
---@field head integer # The frames of this filling that have been given.
---@field tail integer # The frames of this filling.
---@field rand_map nerv.Matrix # Their order under `randomize`, as a row. It may be written or replaced.
---@overload fun(gconf: nerv.GConf, conf: nerv.FrameBufferConf): nerv.SGDBuffer
nerv.SGDBuffer = {}

--- A matrix for each slot.
---@return table<string, nerv.Matrix>?
function nerv.SGDBuffer:get_data() end

--- Fills the pool anew, and says whether it holds a mini-batch. It refuses a changed `buffer_size`, `readers` or
--- `leftover`. With an override, each rank reads all the data.
---@return boolean
function nerv.SGDBuffer:saturate() end

--- Makes `rand_map`, by default with `nerv.MMatrixInt.perm_gen`.
---@param n integer
---@return nerv.Matrix
function nerv.SGDBuffer.perm_gen(n) end

--- The same, in the form that a Network takes.
---@class nerv.FrmBuffer: nerv.DataBuffer
---@field head integer # The frames of this filling that have been given.
---@field tail integer # The frames of this filling.
---@field rand_map nerv.Matrix # Their order under `randomize`, as a row.
---@overload fun(gconf: nerv.GConf, conf: nerv.FrameBufferConf): nerv.FrmBuffer
nerv.FrmBuffer = {}

--- It has one step. `seq_length` always has `batch_size` entries, so in a short mini-batch it ends in zeros.
---@return nerv.Batch?
function nerv.FrmBuffer:get_data() end

--- Fills the pool anew, and says whether it holds a mini-batch.
---@return boolean
function nerv.FrmBuffer:saturate() end

--- Makes `rand_map`.
---@param n integer
---@return nerv.Matrix
function nerv.FrmBuffer.perm_gen(n) end

--- The conf of a SeqBuffer.
---@class nerv.SeqBufferConf: nerv.BufferConf
---@field chunk_size? integer # From 1 to 2²⁰. By default that of `gconf`.
---@field nn_act_default? number # What cells without a frame hold: 0.

--- Keeps each sequence in one row, from chunk to chunk. Idle rows get new sequences from the top down. The first
--- utterance fixes the slots and their widths, and readers may be listed bare.
---@class nerv.SeqBuffer: nerv.DataBuffer
---@overload fun(gconf: nerv.GConf, conf: nerv.SeqBufferConf): nerv.SeqBuffer
nerv.SeqBuffer = {}

--- The next chunk.
---@return nerv.Batch?
function nerv.SeqBuffer:get_data() end

--- Gives an idle row the next sequence, and says whether the row has one. An override must call this one, as there is
--- no `queue`.
---@param row integer
---@return boolean
function nerv.SeqBuffer:saturate(row) end

--- An empty mini-batch, for `get_data` to fill. An override may add fields, and steps in `data[slot]` whose values stay
--- in the cells without a frame.
---@return nerv.Batch
function nerv.SeqBuffer:new_mini_batch() end

--- A mini-batch of a buffer.
---@class nerv.Batch
---@field data table<string, nerv.Matrix[]> # By slot and step.
---@field seq_length integer[] # The real steps of each row.
---@field new_seq integer[] # The rows, from 1, that begin a sequence.

--- The conf of an UtteranceBuffer.
---@class nerv.UtteranceBufferConf
---@field readers (nerv.ReaderSpec|nerv.DataReader)[] # They run side by side.
---@field batch_frames? integer # The most cells in a mini-batch. By default that of `gconf`, or 2048.
---@field batch_size? integer # The most utterances in a mini-batch. By default any number.
---@field buffer_size? integer # The frames that are sorted together. By default that of `gconf`, or 81920.
---@field randomize? boolean # Shuffles the readers, the groups and the order of the mini-batches.
---@field nn_act_default? number # What cells without a frame hold: 0.
---@field read_ahead? boolean # False stops `KaldiReader` and `TNetReader` from reading ahead on their own threads.

--- Gives whole utterances of like length side by side. Each slot has its own length. An utterance counts as long as its
--- longest slot. A Network takes `data` and `lengths` as `info.input` and `info.lengths`. On several ranks, each reads
--- all the data, and `batch_frames` is the total over all ranks.
---@class nerv.UtteranceBuffer: nerv.DataBuffer
---@overload fun(gconf: nerv.GConf, conf: nerv.UtteranceBufferConf): nerv.UtteranceBuffer
nerv.UtteranceBuffer = {}

--- The next mini-batch.
---@return nerv.UtteranceBatch?
function nerv.UtteranceBuffer:get_data() end

--- The share of cells that have held no frame.
---@return number
function nerv.UtteranceBuffer:padding() end

--- A mini-batch of an UtteranceBuffer.
---@class nerv.UtteranceBatch
---@field data table<string, nerv.Matrix> # By slot. Step t of row r, both from 0, is row `t * rows + r`.
---@field lengths table<string, integer[]> # By slot and row.
---@field keys (string|integer)[] # By row, the utterance's key or else its number.
