-- The language model of a nerv.Recogniser (docs/recognition.md).
local nerv, errors = require('nerv'), require('basics.errors')
local native, utilities = require('native.trained'), require('basics.utilities')

local language = {}

local NgramModel, transcripts = nerv.NgramModel, nerv.transcripts

--- Each model of a run holds the language model. So a larger ARPA file is recorded by its path, and an estimate
--- takes only so many words of the transcripts, evenly spread.
local MOST_RECORDED_BYTES, MOST_WORDS = 4 * 2 ^ 20, 100000

local function estimate(conf, census, words)
    local next_transcript, step = transcripts(conf.data), math.ceil(census.running_words / MOST_WORDS)
    local function next_sentence()
        local _, text = next_transcript()
        for _ = 2, text and step or 0 do
            if not next_transcript() then next_transcript = function() end end
        end
        return text
    end
    local vocabulary = table.connect(census.words, words or {})
    return NgramModel.estimate(next_sentence, { order = conf.lm_order, words = vocabulary })
end

local function record_file(path)
    -- A broken file must show before the training, and not after it.
    NgramModel(path)
    local file = assert(io.open(path, 'rb'))
    local size = file:seek('end')
    file:close()
    if not size or size > MOST_RECORDED_BYTES then
        return { path = path:sub(1, 1) == '/' and path or native.current_folder() .. '/' .. path }
    end
    local lines = {}
    for line in nerv.read_lines(path) do
        lines[#lines + 1] = line
    end
    return { arpa = table.concat(lines, '\n') }
end

--- The language model that a recogniser's conf asks for, as plain data.
---@param conf nerv.RecogniserConf
---@param census WordCensus
---@param words string[]|nil those of the lexicon
---@return {arpa: string?, path: string?}|nil
function language.to_remember(conf, census, words)
    if conf.lm == 'none' then return nil end
    if conf.lm then return record_file(conf.lm) end
    -- Where most words occur once, as in a script without spaces, the transcripts say little about other sentences.
    if 2 * census.seen_once < census.running_words then return estimate(conf, census, words) end
    utilities.log('info', 'no language model is estimated, as most words of the transcripts occur only once')
end

---@param path string|nil an ARPA file, or 'none', in place of the remembered model
---@param remembered {arpa: string?, path: string?}|nil
---@return nerv.NgramModel|nil
function language.open(path, remembered)
    if path then return path ~= 'none' and NgramModel(path) or nil end
    if remembered and remembered.path and not utilities.exists(remembered.path) then
        errors.raise('the language model %s is gone; name its new place with --lm, or give --lm none', remembered.path)
    end
    return remembered and NgramModel(remembered.path or remembered)
end

return language
