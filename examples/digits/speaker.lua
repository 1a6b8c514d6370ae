-- Tells the six speakers of the digits apart, from the mean and the deviation of hidden units over an utterance.
-- The config has only its network and its readers.
--
-- With the digits' folder in $D (see common.lua):
--   nerv train --dir speaker speaker.lua $D
--   nerv forward speaker ark:$D/test.ark ark:speaker.post
--   nerv score_speakers.lua ark:speaker.post
gconf = { batch_frames = 1024, hidden = 64, optimizer = 'adamw', lrate = 0.003, max_iter = 8 }

local FEATURES, SPEAKERS = 24, 6
local ARCHIVES = { train = 'train.ark', validate = 'cv.ark', test = 'test.ark' }

-- The arguments have the names of the reader's slots. `features` has a row for each frame, and `speaker` has one row.
local Classifier = nerv.define('SpeakerClassifier', function(g, features, speaker)
    -- The training set's log energies lie around 15, give or take 4.
    local x = (features - 15) / 4
    local hidden = g:relu(g:affine('frames', gconf.hidden, g:shift(x, 2), x, g:shift(x, -2)))
    local mean = g:time_mean(hidden)
    local deviation = g:sqrt(g:time_mean((hidden - mean) * (hidden - mean)) + 1e-5)
    local summary = g:relu(g:affine('summary', gconf.hidden, mean, deviation))
    local scores = g:affine('scores', SPEAKERS, summary)

    local loss = g:cross_entropy(scores, speaker)
    g:minimize('cross_entropy', loss)
    g:report('right_posterior', g:exp(-loss))
    return g:softmax(scores)
end)

function nerv.Trainer:get_network()
    return Classifier('classifier', gconf, { dim_in = { FEATURES, 1 }, clocks = { 'audio', 'sequence' } })
end

--- A table with one id for each utterance, made from the keys: s1_10_0 is by speaker 0.
local function speakers_of(folder)
    local labels = "'" .. (folder .. 'ali.txt.gz'):gsub("'", [['\'']]) .. "'"
    return ("ark:gunzip -c %s | awk '{ print $1, substr($1, 2, 1) - 1 }' |"):format(labels)
end

function nerv.Trainer:get_readers(dataset)
    local folder = (arg[1] or nerv.error("name the digits' folder after the config")) .. '/'
    local archive = ARCHIVES[dataset] or nerv.error('there is no data set %s; name train, validate or test', dataset)
    return {
        nerv.KaldiReader(gconf, {
            id = 'features',
            feature_rspecifier = 'ark:' .. folder .. archive,
            mlfs = { speaker = { targets_rspecifier = speakers_of(folder), by_frame = false } },
        }),
    }
end
