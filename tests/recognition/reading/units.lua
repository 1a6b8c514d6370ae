-- nerv.Units, of each kind.
nerv.include('../../conformance/check.lua')
local support = nerv.include('support.lua')
local put, rejects = support.put, support.rejects

local TOKENIZER = nerv.dirname(arg[0]) .. '../../files/tokenizer.json'

local function corpus(folder, transcripts)
    local utterances = {}
    for k, transcript in ipairs(transcripts) do utterances[k] = { transcript, samples = { 0 } } end
    return support.corpus(folder .. 'data', utterances)
end

local function units_of(folder, transcripts, conf)
    return nerv.Units(nerv.Units.survey(corpus(folder, transcripts), conf))
end

local function spelt(units, transcript)
    local symbols = {}
    for k, id in ipairs(units:encode(transcript)) do symbols[k] = units.symbols[id] end
    return table.concat(symbols, ' ')
end

support.in_folder('accents', function(folder)
    local units = units_of(folder, { 'caf\u{e9}', 'cafe\u{301}' }, { kind = 'characters' })
    check.list('one unit for both forms', units.symbols, 'a c f \u{e9}')
    check.equal('either is spelt with it', spelt(units, 'e\u{301}\u{e9}'), '\u{e9} \u{e9}')
end)

support.in_folder('words', function(folder)
    local units = units_of(folder, { 'YES NO', 'NO  YES', '' })
    check.list('a closed vocabulary gives words', { units.kind, units.classes, units:decode({ 0, 2, 1 }) },
        'words 3 YES NO')
    check.list('their ids', units:encode(' NO\tYES '), '1 2')
    check.equal('their pieces', table.concat(units.pieces, '|'), ' NO | YES ')
    rejects('an unknown word', function() units:encode('NO MAYBE') end, 'words lack "MAYBE"')
    check.equal('an open one gives characters', units_of(folder, { 'YES NO', 'NO WAY' }).kind, 'characters')
    rejects('no words', function() units_of(folder, { '', '' }) end, 'data: all transcripts are empty')
    rejects('a kind', function() units_of(folder, { 'A' }, { kind = 'letters' }) end, "or 'phones'", 'letters')
    rejects('a key', function() units_of(folder, { 'A' }, { lexikon = 'x' }) end, 'did you mean lexicon')
    rejects('a clash', function() units_of(folder, { 'A' }, { kind = 'words', size = 9 }) end, 'size is for subwords')
end)

support.in_folder('characters', function(folder)
    local units = units_of(folder, { 'été <unk> 日本', 'caf\233 à' }, { kind = 'characters' })
    check.equal('UTF-8 and tags', spelt(units, 'té <unk> 本'), 't é <space> <unk> <space> 本')
    check.equal('Latin-1', units:decode(units:encode('caf\233 à')), 'caf\233 à')
    local ids, missing = units:encode_known('tax')
    check.list('what is known', { units:decode(ids), missing }, 'ta x')
    check.list('no spaces, no separator', units_of(folder, { '日本', '本' }, { kind = 'characters' }).symbols, '日 本')
end)

support.in_folder('subwords', function(folder)
    local units = units_of(folder, { 'the cat', 'at café the' }, { tokenizer = TOKENIZER })
    check.equal("a tokenizer's cuts", spelt(units, 'the cat café'), '▁the ▁c at ▁c a f é')
    check.list('only those of training', units.symbols, '▁at ▁c ▁the a at f é')
    check.equal('a new word', units:decode(units:encode('theat atfa')), 'theat atfa')
    rejects('a word that cannot be spelt', function() units:encode('dog') end, 'subwords lack "dog"')

    put(folder .. 'lower.json', [[{"version": "1.0", "added_tokens": [], "normalizer": {"type": "Lowercase"},
        "pre_tokenizer": {"type": "Whitespace"}, "model": {"type": "WordPiece", "unk_token": "[UNK]",
        "continuing_subword_prefix": "##", "max_input_chars_per_word": 100,
        "vocab": {"[UNK]": 0, "walk": 1, "##ing": 2}}}]])
    units = units_of(folder, { 'WALKING UP' }, { tokenizer = folder .. 'lower.json' })
    check.equal('case and unknown words survive', spelt(units, 'WALKING UP'), '▁WALK ING ▁U P')

    local transcripts = { 'walking talking', 'walking walked', 'talking' }
    units = units_of(folder, transcripts, { size = 15 })
    check.equal('learnt ones are as many as asked', #units.symbols, 15)
    check.that('and are longer than characters', #units:encode('walking') <= 2)
    check.equal('and spell new words', units:decode(units:encode('talked wig')), 'talked wig')
end)

support.in_folder('phones', function(folder)
    local path = folder .. 'lexicon'
    local function entries(list)
        local parts = {}
        for k, entry in ipairs(list) do
            parts[k] = ('%s=%s/%.2f'):format(entry.word, table.concat(entry.units), math.exp(entry.log_prob))
        end
        return table.concat(parts, ' ')
    end
    local function listed() return entries(units_of(folder, { 'a bee' }, { lexicon = path }).lexicon) end
    put(path, ';;; a remark\nA AH\nA(2) EY # a letter\nBEE B IY\nBAY B EY\n')
    check.equal("variants, in the transcripts' case", listed(), 'a=1/1.00 a=3/1.00 bee=24/1.00 bay=23/1.00')
    support.reads_however_saved('a lexicon', path, listed)
    put(path, 'a 0.25 AH\na 1 EY\nbee 1.0 B IY\n')
    local description = nerv.Units.survey(corpus(folder, { 'a bee' }), { lexicon = path })
    os.remove(path)
    local units = nerv.Units(description)
    check.equal('the likeliest, without the file', spelt(units, 'a BEE'), 'EY B IY')
    put(path, 'BAY B EY\n')
    check.equal('another lexicon', entries(units:read_lexicon(path)), 'bay=23/1.00')
    put(path, 'ONE\nTWO T UW\nTWO(2) T AH\n')
    check.list('as a list of words', select(2, units_of(folder, { 'A' }):read_lexicon(path)), 'ONE TWO')
    put(path, 'bay B EY\nkey K IY\n')
    rejects('a new phone', function() units:read_lexicon(path) end, path, 'line 2', 'no phone "K"')
    for cause, text in pairs({
        ['line 2: the word "bee" has no phones'] = 'a AH\nbee\n',
        ['line 3: "1.5" must be a probability'] = 'a 1.0 AH\nb 0.5 B\nbee 1.5 B IY\n',
        ['lacks the word "bee"'] = 'a AH\n',
        ['it holds no words'] = '\n',
    }) do
        put(path, text)
        rejects(cause, listed, path, cause)
    end
end)

check.done()
