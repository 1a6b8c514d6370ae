-- Counts and names the utterances of a pass whose ids cannot fit their frames, which `g:ctc` leaves out
-- (docs/sequences.md). A tally is plain data, as a save within the pass keeps it.
local dist, errors, utilities = require('dist'), require('basics.errors'), require('basics.utilities')

local unfit = {}

local MOST_NAMES = 5
--- Of a corpus of audio, more than this share is an error, unless it is no more than that many utterances.
local MOST_SHARE, ALWAYS_ALLOWED = 0.1, 2

---@class UnfitTally
---@field count integer
---@field names string[] of the first few

---@return UnfitTally
function unfit.new() return { count = 0, names = {} } end

--- Adds those of the network's latest forward pass, and returns their frames.
---@param tally UnfitTally
---@param network nerv.Network or an object like one
---@param batch MiniBatch
---@param cnt integer the number of the mini-batch
---@return integer
function unfit.add(tally, network, batch, cnt)
    if not network.unfit then return 0 end
    local frames = 0
    for _, row in ipairs(network:unfit()) do
        local key = batch.keys and batch.keys[row]
        tally.count, frames = tally.count + 1, frames + batch.seq_length[row]
        if tally.count <= MOST_NAMES then
            tally.names[tally.count] = key and errors.show(key) or ('row %d of mini-batch %d'):format(row, cnt)
        end
    end
    return frames
end

--- How many utterances the pass has read from a corpus of audio, or nil if it reads none.
local function count_recordings(batches)
    for _, reader in ipairs(require('speech.record').readers_in(batches.specs)) do
        local given = require('speech.readers').recordings_given(reader)
        if given then return given end
    end
end

--- Logs one line for all ranks, which must all call it. If the pass reads audio, many unfit utterances are an error.
---@param tally UnfitTally
---@param label string of the pass
---@param batches Batches of a pass that has ended
function unfit.report(tally, label, batches)
    local count, names = dist.allreduce(tally.count), {}
    if count == 0 then return end
    for _, own in ipairs(dist.gather(tally.names)) do table.extend(names, own) end
    local listed = table.concat(names, ', ', 1, math.min(#names, MOST_NAMES))
        .. (count > MOST_NAMES and (', and %d more'):format(count - MOST_NAMES) or '')
    local all = count_recordings(batches)
    if all and (count >= all or count > math.max(MOST_SHARE * all, ALWAYS_ALLOWED)) then
        errors.raise(
            '%s: %d of %d utterances are too short for their transcripts: %s. Check that the transcripts belong to '
                .. 'the audio; if they do, take longer units, or a network with a smaller stride',
            label,
            count,
            all,
            listed
        )
    end
    if dist.rank() > 0 then return end
    utilities.log(
        'warning',
        '%s: ctc left out %d %s whose ids cannot fit %s frames: %s',
        label,
        count,
        count == 1 and 'utterance' or 'utterances',
        count == 1 and 'its' or 'their',
        listed
    )
end

return unfit
