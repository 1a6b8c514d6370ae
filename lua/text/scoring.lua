-- nerv.score_lines: the log-probability of each line of a text under a language model (docs/text.md).
local nerv, errors, base = require('nerv'), require('basics.errors'), require('layers.base')
local matrices, utilities = require('matrix.classes'), require('basics.utilities')
local vocabularies = require('text.vocabulary')

local OPTIONS = { context = true, batch_frames = true, keys = true }
local DEFAULT_BATCH_FRAMES = 512
--- Lines are read ahead for so many mini-batches, so that those of like length can share one.
local BATCHES_AHEAD = 32

---@class ScoredLine
---@field text string
---@field ids integer[] from index 0, which is the border that the line starts from
---@field score number

--- A sequence for the model, which reads `ids[first]` to `ids[first + length - 1]` and predicts the id after each.
---@class ScoredWindow
---@field line ScoredLine
---@field first integer
---@field length integer
---@field known integer how many of its first predictions an earlier window has scored
---@field number integer

--- A line beyond the context gets windows that overlap by half, so each id follows at least half a context.
local function add_windows(windows, line, context)
    local scored = 0
    while scored < #line.ids do
        local last = math.min(#line.ids, scored == 0 and context or scored + math.ceil(context / 2))
        local first = math.max(0, last - context)
        windows[#windows + 1] =
            { line = line, first = first, length = last - first, known = scored - first, number = #windows }
        scored = last
    end
end

--- Adds the scores of one mini-batch to its lines.
---@param batch ScoredWindow[] the longest first
local function run(network, batch)
    local Matrix, rows, lengths = matrices.compute_type(network.gconf), #batch, {}
    for row, window in ipairs(batch) do lengths[row] = window.length end
    local function column(ahead)
        local ids = Matrix(rows * lengths[1], 1)
        ids:generate(function(cell)
            local window = batch[cell % rows + 1]
            return window.line.ids[window.first + math.floor(cell / rows) + ahead] or 0
        end)
        return ids
    end
    local info = { input = { column(0), column(1) }, lengths = { lengths, lengths }, do_train = false }
    network:mini_batch_init(info)
    network:propagate()
    local losses = info.output[1]:new_to_host()
    for row, window in ipairs(batch) do
        for step = window.known, window.length - 1 do
            window.line.score = window.line.score - losses:get_elem(step * rows + row - 1)
        end
    end
end

---@param windows ScoredWindow[]
local function score(network, windows, batch_frames)
    table.sort(windows, function(a, b) return a.length > b.length or a.length == b.length and a.number < b.number end)
    local batch = {}
    for k, window in ipairs(windows) do
        batch[#batch + 1] = window
        if k == #windows or (#batch + 1) * batch[1].length > batch_frames then
            run(network, batch)
            batch = {}
        end
    end
end

local function network_of(layer)
    local dim_in, dim_out = base.dims(base.expect_layer(layer, 'nerv.score_lines: the first argument'))
    if table.concat(dim_in, ' ') ~= '1 1' or dim_out[1] ~= 1 then
        local rule = 'must take an id and the next one, and give the cross-entropy of the next as its first output'
        errors.raise('nerv.score_lines: %s %s', base.name(layer), rule)
    end
    local network = nerv.Network('scorer', layer.gconf or {}, { network = layer, forward_only = true })
    network:init(1, 1)
    return network
end

--- An iterator that gives, in the file's order, the natural log of each line's probability and the line.
---@param layer nerv.Layer from an id and the next one to the cross-entropy of the next
---@param vocabulary nerv.Vocabulary|nerv.Tokenizer
---@param path string `-` is standard input
---@param conf? {context?: integer, batch_frames?: integer, keys?: boolean}
---@return fun(): number?, string?
function nerv.score_lines(layer, vocabulary, path, conf)
    conf = errors.expect_options(conf, OPTIONS, 'nerv.score_lines')
    local function size(key, default) return errors.expect_whole(conf[key] or default, 1, 2 ^ 24, key) end
    local context, batch_frames = size('context', 2 ^ 24), size('batch_frames', DEFAULT_BATCH_FRAMES)
    vocabularies.expect(vocabulary, 'nerv.score_lines: the vocabulary')
    local network, next_line = network_of(layer), nerv.read_lines(path)
    local name = path == '-' and 'standard input' or path
    local lines, given, has_ended = {}, 0, false

    local function score_more()
        local windows, frames = {}, 0
        lines, given = {}, 0
        while not has_ended and frames < BATCHES_AHEAD * batch_frames do
            local text, number = next_line()
            has_ended = not text
            if not text then break end
            local sentence = conf.keys and text:gsub('^%s*%S+%s*', '') or text
            local ids = vocabularies.encode_line(vocabulary, sentence, name, number)
            if #ids > context then
                local what = '%s: line %d has %d ids, more than the context of %d, so it is scored in windows'
                utilities.log('warning', what, name, number, #ids, context)
            end
            ids[0], frames = vocabulary.border, frames + #ids
            lines[#lines + 1] = { text = text, ids = ids, score = 0 }
            add_windows(windows, lines[#lines], context)
        end
        score(network, windows, batch_frames)
    end
    return function()
        if given == #lines then score_more() end
        if #lines == 0 then return nil end
        given = given + 1
        return lines[given].score, lines[given].text
    end
end
