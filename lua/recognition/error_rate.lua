-- The word error rate of a pass over the reader of a nerv.Recogniser (docs/recognition.md).
--
-- It comes from greedy decoding, whose cost is small and does not depend on how good the model is.
local nerv, errors = require('nerv'), require('basics.errors')
local dist, matrices, text = require('dist'), require('matrix.classes'), require('native.text')

local error_rate = {}

--- By reader, the recogniser that has made it.
local recognisers = setmetatable({}, { __mode = 'k' })

---@param reader nerv.AudioReader
---@param recogniser Recogniser
function error_rate.watch(reader, recogniser) recognisers[reader] = recogniser end

--- Raises unless that output of a network has a score for each class of the recogniser.
---@param recogniser Recogniser
---@param width integer|nil
function error_rate.expect_scores(recogniser, width)
    if width == recogniser.classes then return end
    errors.raise(
        'a recogniser needs a network that takes the audio first, and gives its %d scores for each frame as the first '
            .. 'output that the transcript does not feed, but %s',
        recogniser.classes,
        width and ('that output is %d wide'):format(width) or 'there is no such output'
    )
end

---@class ErrorTally
---@field reader nerv.AudioReader
---@field decoder nerv.CtcDecoder
---@field port integer the output that has the scores
---@field saved integer how many errors fewer this rank's hypotheses have than empty ones would
local Tally = {}
Tally.__index = Tally

--- Nothing, unless the pass is one that has a word error rate.
---@param job Job
---@return ErrorTally|nil
function error_rate.new(job)
    for _, reader in ipairs(not job.do_train and job.batches.is_whole and job.batches:readers() or {}) do
        local recogniser = recognisers[reader]
        if recogniser then
            local port = require('model.prediction').first_port(job.traits)
            error_rate.expect_scores(recogniser, port and job.network.dim_out[port])
            local decoder = recogniser:decoder({ greedy = true })
            return setmetatable({ reader = reader, decoder = decoder, port = port, saved = 0 }, Tally)
        end
    end
end

--- A port as one matrix on the host. A config with hooks has a list of steps.
local function on_host(port)
    if matrices.is_matrix(port) then return port:new_to_host() end
    local rows = port[1]:nrow()
    local whole = port[1]:create(#port * rows)
    for t, step in ipairs(port) do
        whole:copy_from(step, 0, rows, (t - 1) * rows)
    end
    return whole:new_to_host()
end

--- Decodes a mini-batch, after its forward pass.
---@param info table
---@param keys string[]
function Tally:add(info, keys)
    local scores, lengths = on_host(info.output[self.port]), info.output_lengths[self.port]
    for row, key in ipairs(keys) do
        if lengths[row] > 0 then
            local best = self.decoder:decode(scores, { first = row - 1, count = lengths[row], step = #lengths })[1]
            local inserted, deleted, replaced, words = nerv.edit_counts(self.reader.transcripts[key], best.text)
            self.saved = self.saved + words - (inserted + deleted + replaced)
        end
    end
end

--- The percentage, in which an utterance without frames counts as deleted. All ranks must call it. Each has read all
--- the transcripts, and decoded its own share.
---@return number
function Tally:finish()
    local words = 0
    for _, transcript in pairs(self.reader.transcripts) do
        words = words + #text.words(transcript)
    end
    return 100 * (words - dist.allreduce(self.saved)) / math.max(words, 1)
end

return error_rate
