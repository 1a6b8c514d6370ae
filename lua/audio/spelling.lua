-- Cuts words into characters and subwords (docs/audio.md).
--
-- A subword is always a stretch of the word's own text, and the first of a word starts with a space. Joining them
-- therefore gives the transcript back, whatever a tokenizer does to letter case or uses as its marks.
local tables = require('basics.tables')

local spelling = {}

--- Subwords are learnt from this many of the commonest words, which keeps the learning to a second or two.
local MOST_EXAMPLES = 5000
--- In characters.
local LONGEST_SUBWORD = 32
--- In characters. Finding a tokenizer's cuts takes time by the square of a word's length.
local LONGEST_TOKENIZED = 1000
local REPLACEMENT = '\u{fffd}'
--- What the families of tokenizers add to their tokens.
local MARKS = { '%s', '##', '</w>', '\u{2581}', '\u{120}' }

--- The characters of UTF-8, or the bytes of another encoding. A tag such as `<unk>` or `[noise]` is not spoken letter
--- by letter, and stays whole.
---@param word string
---@return string[]
function spelling.characters(word)
    if word:find('^<.+>$') or word:find('^%[.+%]$') then return { word } end
    local characters = {}
    for character in word:gmatch('.[\128-\191]*') do
        local first = character:byte()
        local length = first >= 0xF0 and 4 or first >= 0xE0 and 3 or first >= 0xC0 and 2 or 1
        for part in character:gmatch(#character == length and '.+' or '.') do characters[#characters + 1] = part end
    end
    return characters
end

--- The characters as subwords.
---@param word string
---@return string[]
local function shortest_subwords(word)
    local subwords = spelling.characters(word)
    subwords[1] = ' ' .. subwords[1]
    return subwords
end

--- How many characters some tokens stand for, or nil if they end within one.
local function count_characters(tokenizer, ids)
    local decoded = tokenizer:decode(ids)
    if decoded:find(REPLACEMENT, 1, true) then return nil end
    for _, mark in ipairs(MARKS) do decoded = decoded:gsub(mark, '') end
    return select(2, decoded:gsub('[^\128-\191]', ''))
end

--- Cuts the word where the tokenizer does. A word that it does not know falls apart into its characters.
---@param tokenizer nerv.Tokenizer
---@param word string
---@return string[]
function spelling.tokenize(tokenizer, word)
    local characters = shortest_subwords(word)
    if #characters == 1 or #characters > LONGEST_TOKENIZED then return characters end
    local ids, prefix, subwords, done = tokenizer:tokenize(' ' .. word), {}, {}, 0
    for k, id in ipairs(ids) do
        if id == tokenizer.unknown then return characters end
        prefix[k] = id
        local count = count_characters(tokenizer, prefix) or done
        if count > #characters then return characters end
        if count > done then subwords[#subwords + 1], done = table.concat(characters, '', done + 1, count), count end
    end
    return done == #characters and subwords or characters
end

--- The fewest known subwords that make the word, or nil if none do.
---@param ids table<string, integer> by subword
---@param word string
---@return string[]|nil
function spelling.fewest(ids, word)
    local characters = shortest_subwords(word)
    -- For the rest of the word from each character on: how many subwords it takes, and where the first of them ends.
    local counts, ends = { [#characters + 1] = 0 }, {}
    for first = #characters, 1, -1 do
        local subword = ''
        for last = first, math.min(first + LONGEST_SUBWORD - 1, #characters) do
            subword = subword .. characters[last]
            local rest = ids[subword] and counts[last + 1]
            if rest and rest < (counts[first] or math.huge) then counts[first], ends[first] = rest + 1, last end
        end
    end
    if not counts[1] then return nil end
    local subwords, first = {}, 1
    while first <= #characters do
        subwords[#subwords + 1], first = table.concat(characters, '', first, ends[first]), ends[first] + 1
    end
    return subwords
end

--- What the commonest two neighbours make together, if any two come twice.
local function commonest_pair(examples)
    local counts, best, most = {}, nil, 1
    for _, subwords in ipairs(examples) do
        for k = 2, #subwords do
            local joined = subwords[k - 1] .. subwords[k]
            local count = (counts[joined] or 0) + subwords.count
            counts[joined] = count
            if count > most and #joined <= LONGEST_SUBWORD then best, most = joined, count end
        end
    end
    return best
end

local function merge(subwords, joined)
    local k = 2
    while k <= #subwords do
        if #subwords[k - 1] + #subwords[k] == #joined and subwords[k - 1] .. subwords[k] == joined then
            subwords[k - 1] = joined
            table.remove(subwords, k)
        end
        k = k + 1
    end
end

--- Byte-pair encoding: starts from all characters, and joins the commonest neighbours until there are `size` subwords.
---@param counts table<string, integer> by word
---@param size integer
---@return table<string, true>
function spelling.learn(counts, size)
    local words, known, examples = tables.sorted_keys(counts), {}, {}
    table.sort(words, function(a, b) return counts[a] > counts[b] or counts[a] == counts[b] and a < b end)
    local function add(subword) size, known[subword] = size - (known[subword] and 0 or 1), true end
    for k, word in ipairs(words) do
        local subwords = shortest_subwords(word)
        for _, subword in ipairs(subwords) do add(subword) end
        if k <= MOST_EXAMPLES then examples[k] = rawset(subwords, 'count', counts[word]) end
    end
    while size > 0 do
        local joined = commonest_pair(examples)
        if not joined then break end
        add(joined)
        for _, subwords in ipairs(examples) do merge(subwords, joined) end
    end
    return known
end

return spelling
