-- Runs a trained recogniser's network over recordings of any length, for `nerv transcribe` and `nerv align`.
--
-- A long recording comes in windows that overlap. Their scores are joined where both hear nothing, and so make one
-- sequence for one search. Memory then depends on the window and not on the recording.
local nerv, errors = require('nerv'), require('basics.errors')
local error_rate, prediction = require('recognition.error_rate'), require('model.prediction')
local runner, trained = require('speech.runner'), require('model.trained')

local AudioReader, FrontEnd, Network = nerv.AudioReader, nerv.FrontEnd, nerv.Network

--- Windows are gathered until they have this many frames, so that short utterances share the work.
local GATHERED_FRAMES = 4096
--- The share of a window that the next one repeats.
local OVERLAP = 0.2

---@class Listener
---@field recogniser Recogniser
---@field front_end nerv.FrontEnd
---@field stride integer the frames of features for each row of scores
---@field apply fun(inputs: nerv.Matrix[]): nerv.Matrix[]
local Listener = {}
Listener.__index = Listener

--- What the reader's `get_window` gives, and then its scores.
---@class HeardWindow
---@field key string
---@field audio nerv.Matrix
---@field first integer its first frame in the utterance
---@field is_last boolean
---@field recording string
---@field offset number the utterance's start in the recording, in seconds
---@field transcript string|nil
---@field scores nerv.Matrix|nil on the host, unless there are no frames

--- Takes the scores of one utterance.
---@class ScoreSink
---@field push fun(self: ScoreSink, scores: nerv.Matrix, rows: {first: integer, count: integer})

--- Loads the model of a command.
---@param options {run: string, model: string[], channel: integer?}
---@param check_outputs fun()
---@return Listener
local function open(options, check_outputs)
    if #options.model == 0 and not require('native.trained').is_folder(options.run) then
        require('native.state_dict').refuse_pickle(options.run)
        errors.wrong_call("%s is not a run's folder, which must come first", options.run)
    end
    local opened = trained.open({ options.run }, options.model, {})
    local recipe = opened.recipe
    opened:build_for_prediction(function() return { recipe:network() } end)
    local recogniser = require('recognition.recogniser')()
        or errors.raise('%s makes no nerv.Recogniser, so its model cannot take audio', recipe.path)
    check_outputs()
    opened:leave_project()

    local self, layer = setmetatable({ recogniser = recogniser }, Listener), recipe:network()
    local network = Network('network', recipe.gconf, { network = layer })
    local traits = network:traits()
    local port = prediction.first_port(traits)
    error_rate.expect_scores(recogniser, port and network.dim_out[port])
    self.apply = runner.new(layer, recipe.gconf, 'the result of get_network', { port = port })
    self.stride = tonumber(traits.output_clocks[port]:match('/(%d+)$')) or 1
    self.front_end = FrontEnd(recogniser.front_end.description, { channel = options.channel })
    return self
end

--- The seconds from one row of scores to the next.
---@return number
function Listener:step() return self.stride * self.front_end.frame_shift end

--- An iterator over the windows of all utterances, with their scores.
---@return fun(): HeardWindow|nil
local function scored_windows(self, reader)
    local ready, given, has_ended = {}, 0, false
    local function score_more()
        local inputs, owners, frames = {}, {}, 0
        ready, given = {}, 0
        while frames < GATHERED_FRAMES and not has_ended do
            local window = reader:get_window()
            ready[#ready + 1], has_ended = window, not window
            if window and window.audio:nrow() > 0 then
                table.insert(inputs, window.audio)
                table.insert(owners, window)
            end
            frames = frames + (window and window.audio:nrow() + 1 or 0)
        end
        for k, scores in ipairs(self.apply(inputs)) do
            owners[k].scores = scores:new_to_host()
        end
    end
    return function()
        if given == #ready then score_more() end
        given = given + 1
        return ready[given]
    end
end

local function is_blank(scores, t)
    local row = scores[t]
    for id = 1, scores:ncol() - 1 do
        if row[id] > row[0] then return false end
    end
    return true
end

--- The row of the later window from which on its scores count. Two windows may place one unit a little apart, and a
--- joint between the two places would lose or double it. So the joint is the middle of the longest stretch that both
--- take for blank. The outer sixths of the overlap do not count, as one of the windows lacks context there.
---@param shift integer the row of the earlier window at which the later one starts
local function find_joint(earlier, later, shift)
    local overlap = math.min(earlier:nrow() - shift, later:nrow())
    local margin, joint, longest, length = math.floor(overlap / 6), math.floor(overlap / 2), 0, 0
    for t = margin, overlap - margin - 1 do
        length = is_blank(earlier, shift + t) and is_blank(later, t) and length + 1 or 0
        if length > longest then
            joint, longest = t - math.floor((length - 1) / 2), length
        end
    end
    return joint
end

--- Goes through the utterances in order.
---@param conf {data: string|string[], transcripts: boolean?} for the reader
---@param begin fun(utterance: HeardWindow): ScoreSink|nil is called with each utterance's first window
---@param finish fun(utterance: HeardWindow, sink: any, frames: integer) is called once the sink has had all scores
function Listener:listen(conf, begin, finish)
    local rows = math.max(math.ceil(self.recogniser._conf.window / self:step()), 2)
    local reader = AudioReader(self.recogniser.gconf, {
        data = conf.data,
        transcripts = conf.transcripts,
        front_end = self.front_end,
        window = rows * self.stride,
        overlap = math.ceil(rows * OVERLAP) * self.stride,
    })
    local next_window = scored_windows(self, reader)
    for window in next_window do
        local sink, first = begin(window), 0
        local function push(stop)
            if sink then sink:push(window.scores, { first = first, count = stop - first }) end
        end
        while not window.is_last do
            local later = assert(next_window())
            local shift = (later.first - window.first) / self.stride
            local joint = find_joint(window.scores, later.scores, shift)
            push(shift + joint)
            window, first = later, joint
        end
        if window.scores then push(window.scores:nrow()) end
        finish(window, sink, window.first + window.audio:nrow())
    end
end

return open
