-- nerv.FrontEnd and nerv.AudioReader. The argument is the path of nerv.
nerv.include('../../conformance/check.lua')
local support = nerv.include('support.lua')
local corpus, rejects = support.corpus, support.rejects

local function front_end_of(data, conf, own) return nerv.FrontEnd(nerv.FrontEnd.survey(data, conf), own) end

local function read(data, front_end, conf)
    conf = conf or {}
    conf.data, conf.front_end, conf.need_key = data, front_end, true
    local reader, all = nerv.AudioReader({}, conf), {}
    for utterance in reader.get_data, reader do all[#all + 1] = utterance end
    return all, reader
end

--- The mean and the standard deviation of one column, over the audio of all the utterances.
local function moments(column, ...)
    local count, sum, squares = 0, 0, 0
    for _, utterance in ipairs({ ... }) do
        for t = 0, utterance.audio:nrow() - 1 do
            local x = utterance.audio[t][column]
            count, sum, squares = count + 1, sum + x, squares + x * x
        end
    end
    return sum / count, math.sqrt(squares / count - (sum / count) ^ 2)
end

local function is_standard(...)
    local mean, deviation = moments(12, ...)
    return math.abs(mean) < 1e-4 and math.abs(deviation - 1) < 1e-4
end

local function distance(a, b, first)
    local worst, values, others = 0, check.flat(a), check.flat(b)
    for k, x in ipairs(values) do
        local gap = math.abs(x - others[k + (first or 0) * a:ncol()])
        if gap ~= gap then return gap end
        worst = math.max(worst, gap)
    end
    return worst
end

support.in_folder('the front end', function(folder)
    local data = corpus(folder .. 'data', { 'LOW MID', { 'HIGH', rate = 22050 } })
    local front_end = front_end_of(data)
    check.list('the defaults', { front_end.width, front_end.rate, front_end.frame_shift }, '40 8000 0.01')
    check.equal('another rate is resampled', read(data, front_end)[2].audio:nrow(), 58)
    local fine = front_end_of(data .. '/u2.wav')
    check.list('a high rate', { fine.rate, fine.frame_shift * 22050, fine.description.features.high_freq },
        '22050 220 8000')
    support.put(folder .. 'mfcc.conf', '--num-ceps=7 # few\n--sample-frequency=16000\n')
    local mfcc = front_end_of(data, { kind = 'mfcc', config = folder .. 'mfcc.conf', normalize = 'none' })
    check.list('a config', { mfcc.width, mfcc.rate, mfcc.description.features.num_mel_bins }, '7 16000 23')

    local options = table.concat(mfcc:kaldi_options(), ' ')
    support.shell('"%s" features %s scp:%s/wav.scp ark:%sark 2>&1', arg[1], options, data, folder)
    local written = nerv.KaldiReader({}, { id = 'x', feature_rspecifier = 'ark:' .. folder .. 'ark' }):get_data().x
    check.equal('nerv features gives the same', distance(written, read(data, mfcc)[1].audio), 0)

    rejects('a misspelt option', function() front_end_of(data, { num_mel_bin = 3 }) end, 'num-mel-bins')
    rejects('a normalisation', function() front_end_of(data, { normalize = true }) end, "or 'none'")
    rejects('a missing channel', function() front_end_of(data, { channel = 1 }) end, 'u1', 'channel')
    rejects('no description', function() nerv.FrontEnd({}) end, 'nerv.FrontEnd.survey')
    fine.description.deviations = { 1 }
    rejects('a damaged description', function() nerv.FrontEnd(fine.description) end, 'deviations must be 40 numbers')
end)

support.in_folder('normalising', function(folder)
    local data = corpus(folder .. 'data', {
        { 'MID', speaker = 'a' }, { 'MID LOW', speaker = 'b', gain = 8 }, { 'MID MID', speaker = 'a', gain = 2 },
    })
    local function normalised(how) return unpack((read(data, front_end_of(data, { normalize = how })))) end
    local u1, u2, u3 = normalised('utterance')
    check.that('by utterance', is_standard(u1) and is_standard(u2) and is_standard(u3))
    u1, u2, u3 = normalised('speaker')
    check.that('by speaker', is_standard(u1, u3) and is_standard(u2) and not is_standard(u1))
    u1, u2, u3 = normalised('corpus')
    check.that('by corpus', is_standard(u1, u2, u3) and not is_standard(u1, u3))
    local alone = read(data .. '/u1.wav', front_end_of(data, { normalize = 'corpus' }))[1]
    check.equal('which is that of training', distance(alone.audio, u1.audio), 0)
    check.that('not at all', moments(12, (normalised('none'))) > 5)

    local zeros = table.vector(1600, 0)
    local padded = table.connect(support.say('MID', 8000), zeros)
    local silent = corpus(folder .. 'silent', { { '', samples = zeros }, { 'MID', samples = padded } })
    local front_end = front_end_of(data)
    local plain, all = read(data, front_end)[1], read(silent, front_end)
    check.that('silence is not blown up', select(2, moments(12, all[1])) < 0.7)
    check.that('and hardly moves the speech before it', math.abs(plain.audio[30][12] - all[2].audio[30][12]) < 0.5)
end)

support.in_folder('variation', function(folder)
    local transcripts = {}
    for k = 1, 20 do transcripts[k] = 'LOW MID' end
    local data = corpus(folder .. 'data', transcripts)
    local front_end = front_end_of(data)
    local plain, lengths, masked = read(data, front_end)[1].audio, {}, { rows = 0, columns = 0 }
    for _, utterance in ipairs(read(data, front_end, { do_train = true })) do lengths[utterance.audio:nrow()] = true end
    check.that('three speeds', lengths[89] and lengths[98] and lengths[109], table.tostring(lengths))

    local conf = { do_train = true, speeds = {}, bands = 1, band_width = 5, spans = 0, spans_per_second = 1.5 }
    conf.span_frames, conf.span_share = 50, 0.1
    for _, utterance in ipairs(read(data, front_end, conf)) do
        local audio, zeros, is_intact = utterance.audio, { rows = {}, columns = {} }, true
        for k, x in ipairs(check.flat(audio)) do
            local t, j = math.floor((k - 1) / 40), (k - 1) % 40
            is_intact = is_intact and (x == 0 or x == plain[t][j])
            if x == 0 then zeros.rows[t], zeros.columns[j] = (zeros.rows[t] or 0) + 1, (zeros.columns[j] or 0) + 1 end
        end
        for axis, whole in pairs({ rows = 40, columns = 98 }) do
            local count = 0
            for _, found in pairs(zeros[axis]) do count = count + (found == whole and 1 or 0) end
            masked[axis] = math.max(masked[axis], count)
        end
        check.that('masks leave the rest of ' .. utterance.key .. ', and the cache', is_intact)
    end
    check.list('the widest masks', { masked.rows, masked.columns }, '9 5')
    local first, second = read(data, front_end, conf)[1], read(data, front_end, conf)[1]
    check.that('each pass has its own', distance(first.audio, second.audio) > 0)
    rejects('a speed', function() read(data, front_end, { speeds = { 0 } }) end, 'speeds', 'from 0.5 to 2')
    rejects('a key', function() read(data, front_end, { sped = 1 }) end, 'no option sped')
end)

support.in_folder('tempo and warp', function(folder)
    local data = corpus(folder .. 'data', { 'MID', { '', samples = { 1 } } })
    local front_end = front_end_of(data, { normalize = 'none' })
    local function varied(conf)
        conf.do_train, conf.speeds, conf.bands, conf.spans = true, { 1 }, 0, 0
        return read(data, front_end, conf)[1].audio
    end
    local function peak(row)
        local best = 0
        for j = 1, 39 do best = row[j] > row[best] and j or best end
        return best
    end
    local plain, lengths, shifts = varied({}), {}, {}
    for k = 1, 40 do
        local stretched, warped = varied({ tempo = 0.2 }), varied({ warp = 3 })
        lengths[k], shifts[k] = stretched:nrow(), peak(warped[29]) - peak(plain[29])
        local middle = stretched[math.floor(lengths[k] / 2)]
        check.that('the tone stays in the middle', peak(middle) == peak(plain[29]) and stretched[0][5] == plain[0][5])
        check.that('the ends of a row stay', math.abs(warped[29][0] - plain[29][0]) < 1e-4
            and math.abs(warped[29][39] - plain[29][39]) < 1e-4)
    end
    table.sort(lengths)
    table.sort(shifts)
    check.that('58 frames, or so', lengths[1] >= 46 and lengths[1] < 52 and lengths[40] > 64 and lengths[40] < 70)
    check.that('the tone moves both ways', shifts[1] >= -3 and shifts[1] <= -2 and shifts[40] >= 2 and shifts[40] <= 3)
end)

support.in_folder('the cache', function(folder)
    local data = corpus(folder .. 'data', { 'LOW' })
    support.put(folder .. 'piped.scp', ('u1 echo >>%scalls; cat %s/u1.wav |\n'):format(folder, data))
    for megabytes, calls in pairs({ [1] = 1, [0.001] = 2 }) do
        local front_end = front_end_of(data, nil, { cache_megabytes = megabytes })
        support.put(folder .. 'calls', '')
        local piped = 'scp:' .. folder .. 'piped.scp'
        check.equal('the same again', distance(read(piped, front_end)[1].audio, read(piped, front_end)[1].audio), 0)
        check.equal('the calls with ' .. megabytes .. ' MB', #support.get(folder .. 'calls'), calls)
    end
    local front_end = front_end_of(data)
    read(data, front_end)
    corpus(data, { 'LOW LOW' })
    check.equal('a file that has changed', read(data, front_end)[1].audio:nrow(), 98)
end)

support.in_folder('transcripts and labels', function(folder)
    local data = corpus(folder .. 'data', { 'LOW MID', 'MID LOW', '' })
    local front_end, units = front_end_of(data), nerv.Units(nerv.Units.survey(data))
    local dev = corpus(folder .. 'dev', { 'MID NEW LOW', { 'LOW', samples = { 1, 2, 3 } }, '' })
    local all, reader = read(dev, front_end, { units = units })
    check.equal('an unknown word is left out', support.text(all[1].text), '2; 1')
    check.equal('but is kept for scoring', reader.transcripts.u1, 'MID NEW LOW')
    check.list('too short, and empty', { support.shape(all[2].audio), support.shape(all[3].text) }, '0x40 0x1')
    reader = nerv.AudioReader({}, { data = dev, front_end = front_end, units = units, do_train = true })
    for _ = 1, 2 do rejects('in training', function() reader:get_data() end, dev, 'utterance "u1"', 'lack "NEW"') end

    support.put(folder .. 'labels', 'u3' .. (' 7'):rep(18) .. '\n')
    local mlfs = { state = { targets_rspecifier = 'ark:' .. folder .. 'labels' } }
    all, reader = read(data, front_end, { mlfs = mlfs, frm_ext = 1, do_train = true })
    check.list('labels by frame', { support.shape(all[1].audio), all[1].state[17][0], reader.skipped }, '18x120 7 2')
    rejects('at a speed', function() read(data, front_end, { mlfs = mlfs, speeds = { 0.9 } }) end, 'only the speed 1')
    rejects('at a tempo', function() read(data, front_end, { mlfs = mlfs, tempo = 0.1 }) end, 'the tempo 0')

    local keys = {}
    for rank = 0, 1 do
        reader = nerv.AudioReader({}, { data = data, front_end = front_end, need_key = true })
        reader:shuffle_by(5)
        assert(reader:take_share(rank, 2) and reader:progress() == 0)
        for utterance in reader.get_data, reader do keys[#keys + 1] = utterance.key end
    end
    table.sort(keys)
    check.list('two shares', keys, 'u1 u2 u3')
    support.put(data .. '/u2.wav', 'RIFF')
    rejects('cut audio', function() read(data, front_end) end, 'utterance "u2"', 'u2.wav')
    check.equal('which p skips', select(2, read('scp,p:' .. data .. '/wav.scp', front_end)).skipped, 1)
end)

support.in_folder('windows', function(folder)
    local data = corpus(folder .. 'data', { 'LOW MID HIGH', 'LOW' })
    local front_end = front_end_of(data, { normalize = 'corpus' })
    local whole, seen = read(data, front_end), {}
    local reader = nerv.AudioReader({}, { data = data, front_end = front_end, window = 50, overlap = 10 })
    for window in reader.get_window, reader do
        local ending = window.is_last and '.' or ''
        seen[#seen + 1] = ('%s@%d+%d%s'):format(window.key, window.first, window.audio:nrow(), ending)
        local utterance = whole[tonumber(window.key:sub(2))]
        check.equal('the frames of ' .. seen[#seen], distance(window.audio, utterance.audio, window.first), 0)
    end
    check.list('their places', seen, 'u1@0+50 u1@40+50 u1@80+58. u2@0+58.')
    support.put(data .. '/segments', 'late u1 0.5 -1\n')
    support.put(data .. '/text', 'late HIGH\n')
    os.remove(data .. '/utt2spk')
    local window = nerv.AudioReader({}, { data = data, front_end = front_end, transcripts = true }):get_window()
    check.list('a segment', { window.key, window.recording, window.offset, window.transcript }, 'late u1 0.5 HIGH')
    rejects('an overlap', function() read(data, front_end, { window = 5, overlap = 5 }) end, 'overlap', 'from 0 to 4')
end)

check.done()
