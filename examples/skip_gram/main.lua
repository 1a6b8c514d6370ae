-- Learns word vectors by skip-gram with negative sampling (Mikolov et al., 2013), on nerv.batch.
-- Each pair of words takes a handful of operations on single rows, so calling them would cost more than doing them.
-- nerv main.lua [options] TEXT [WORD...]
local specs = {
    { 'width', 'w', 'int', default = 100, desc = 'the length of a vector' },
    { 'window', 'n', 'int', default = 3, desc = 'how many words on each side are context' },
    { 'negatives', 'k', 'int', default = 5, desc = 'random words drawn for each real pair' },
    { 'min-count', 'm', 'int', default = 5, desc = 'rarer words are left out' },
    { 'epochs', 'e', 'int', default = 3, desc = 'passes over the text' },
    { 'lrate', 'l', 'number', default = 0.025, desc = 'the first learning rate, which falls to 0' },
    { 'output', 'o', 'string', desc = 'writes OUTPUT.npy with the vectors and OUTPUT.txt with their words' },
}
local rest, options = nerv.parse_args(arg, specs, true)
if #rest == 0 then
    print('usage: nerv examples/skip_gram/main.lua [options] TEXT [WORD...]\nPrints the neighbours of each WORD.')
    nerv.print_usage(specs)
    os.exit(2)
end
local Corpus = nerv.include('corpus.lua')
local corpus = Corpus(rest[1], options['min-count'].val)
local Type, width = econf.use_cpu and nerv.MMatrixFloat or nerv.CuMatrixFloat, options.width.val

--- A matrix, and a list of its rows from 1. Views are made once, as each costs about as much as a job.
local function with_rows(nrow, ncol)
    local m, rows = Type(nrow, ncol), {}
    for i = 1, nrow do rows[i] = m[i - 1] end
    return m, rows
end

local vectors, vector_of = with_rows(#corpus.words, width)
local _, context_of = with_rows(#corpus.words, width)
vectors:generate(function() return (math.random() - 0.5) / width end)

-- A step trains on GROUP real pairs, each followed by its negatives. Small groups keep the scores fresh.
local GROUP, PER_PAIR = 32, options.negatives.val + 1
local SLOTS = GROUP * PER_PAIR
local scores, score_of = with_rows(SLOTS, 1)
local labels, signs, fits, total_fit = Type(SLOTS, 1), Type(SLOTS, 1), Type(SLOTS, 1), Type(SLOTS, 1)
labels:generate(function(i) return i % PER_PAIR == 0 and 1 or 0 end)
signs:generate(function(i) return i % PER_PAIR == 0 and 1 or -1 end)

-- The list is built once, with jobs of one kind next to each other. A step only puts other rows into it.
local dots, pulls, context_moves, vector_moves = {}, {}, {}, {}
local pull, pull_of = with_rows(GROUP, width)
for k = 1, SLOTS do
    dots[k] = { 'mul', score_of[k], false, false, 1, 0, 'N', 'T' }
    context_moves[k] = { 'mul', false, score_of[k], false, 1, 1 }
    pulls[k] = { 'mul', pull_of[math.ceil(k / PER_PAIR)], score_of[k], false, 1, 1 }
end
for pair = 1, GROUP do vector_moves[pair] = { 'add', false, false, pull_of[pair], 1, 1 } end
local to_gradient = { 'add', scores, labels, scores }
local jobs = table.connect(dots, {
    { 'mul_elem', fits, scores, signs }, { 'sigmoid', fits, fits }, { 'log_elem', fits, fits },
    { 'add', total_fit, total_fit, fits, 1, 1 },
    -- Each score becomes lrate (label - sigmoid(score)), the factor by which its two rows move towards each other.
    { 'sigmoid', scores, scores }, to_gradient, { 'fill', pull, 0 },
})
-- The pull on each word's vector is summed before its contexts move, and applied after.
for _, list in ipairs({ pulls, context_moves, vector_moves }) do table.extend(jobs, list) end

local filled, steps = 0, 0
local function train_pair(word, context, lrate)
    local v, move = vector_of[word], vector_moves[filled / PER_PAIR + 1]
    move[2], move[3] = v, v
    for k = filled + 1, filled + PER_PAIR do
        local u = context_of[k == filled + 1 and context or corpus:draw()]
        dots[k][3], dots[k][4] = v, u
        context_moves[k][2], context_moves[k][4] = u, v
        pulls[k][4] = u
    end
    filled = (filled + PER_PAIR) % SLOTS
    if filled == 0 then
        to_gradient[5], to_gradient[6], steps = lrate, -lrate, steps + 1
        nerv.batch(jobs)
    end
end

local timer, epochs, window = nerv.Timer(), options.epochs.val, options.window.val
for epoch = 1, epochs do
    timer:tic(epoch)
    total_fit:fill(0)
    steps = 0
    corpus:shuffle()
    for n, sentence in ipairs(corpus.sentences) do
        local lrate = options.lrate.val * (1 - (epoch - 1 + (n - 1) / #corpus.sentences) / epochs)
        local words = corpus:thinned(sentence)
        for i, word in ipairs(words) do
            for j = math.max(1, i - window), math.min(#words, i + window) do
                if j ~= i then train_pair(word, words[j], lrate) end
            end
        end
    end
    timer:toc(epoch)
    nerv.printf('epoch %d: loss %.4f a pair, %.0f pairs/s\n',
        epoch, -total_fit:colsum()[0][0] / math.max(steps * GROUP, 1), steps * GROUP / timer.rec[epoch])
end

if options.output.val then
    nerv.write_lines(options.output.val .. '.txt', corpus.words)
    vectors:save_npy(options.output.val .. '.npy')
end

local squares = vectors:create()
squares:mul_elem(vectors, vectors)
local square_norms = squares:rowsum():new_to_host()
for k = 2, #rest do
    local word, others, cosine = corpus.ids[rest[k]], {}, {}
    if not word then nerv.error('%s is not among the words that were learnt', rest[k]) end
    local products = (vectors * vector_of[word]:trans()):new_to_host()
    for other = 1, #corpus.words do
        cosine[other] = products[other - 1][0] / math.sqrt(square_norms[other - 1][0] * square_norms[word - 1][0])
        if other ~= word then others[#others + 1] = other end
    end
    table.sort(others, function(a, b) return cosine[a] > cosine[b] end)
    local shown = {}
    for n = 1, math.min(5, #others) do shown[n] = ('%s %.2f'):format(corpus.words[others[n]], cosine[others[n]]) end
    nerv.printf('%s: %s\n', rest[k], table.concat(shown, ', '))
end
