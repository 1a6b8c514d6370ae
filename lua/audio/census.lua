-- Counts the words of a corpus's transcripts, from which its units and its language model are chosen.
local nerv, tables, text = require('nerv'), require('basics.tables'), require('native.text')

---@class WordCensus
---@field utterances integer
---@field running_words integer with repeats
---@field seen_once integer how many words occur only once
---@field counts table<string, integer> by word
---@field first_keys table<string, string> by word, the first utterance that has it
---@field words string[] sorted
---@field has_spaces boolean

---@param data string|string[]
---@return WordCensus
return function(data)
    local census = { utterances = 0, running_words = 0, seen_once = 0, has_spaces = false }
    census.counts, census.first_keys = {}, {}
    for key, transcript in nerv.transcripts(data) do
        local words = text.words(transcript)
        census.utterances, census.running_words = census.utterances + 1, census.running_words + #words
        census.has_spaces = census.has_spaces or #words > 1
        for _, word in ipairs(words) do
            census.counts[word] = (census.counts[word] or 0) + 1
            census.first_keys[word] = census.first_keys[word] or key
        end
    end
    census.words = tables.sorted_keys(census.counts)
    for _, count in pairs(census.counts) do
        census.seen_once = census.seen_once + (count == 1 and 1 or 0)
    end
    return census
end
