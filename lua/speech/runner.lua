-- Runs whole utterances through a layer, with dropout off and no state from one to the next (docs/speech.md).
--
-- A network is compiled once, without its backward pass, for utterances of all lengths. A layer that is written in Lua
-- gets an utterance as steps if it is recurrent or `gconf.chunk_size` is over 1, and otherwise as rows.
local nerv, errors, base = require('nerv'), require('basics.errors'), require('layers.base')
local matrices, runs = require('matrix.classes'), require('network.runs')
local native, utils = require('native.network'), require('speech.utils')

local runner = {}

--- One step of what `nerv forward` does to whole utterances.
---@class DecodingStep
---@field apply fun(inputs: nerv.Matrix[]): nerv.Matrix[]
---@field input_width integer
---@field output_width integer

--- The built-in ones, taken before the config can declare its own under their names.
local Network, feat_expand = nerv.Network, nerv.speech_utils.feat_expand

--- The frames that a network without recurrence takes at once. Fewer would wait for the weights to come from memory.
local BLOCK = 512
--- A recurrent network takes up to so many utterances side by side, as long as steps x utterances stay within CELLS.
local MOST_ROWS, CELLS = 16, 8192

--- Makes a function that runs one mini-batch of whole sequences, and gives the output at `port` and its lengths.
--- The inputs after the first get zeros, which that output does not read.
local function whole_batches(network, traits, Type, port)
    local clocks = traits.input_clocks
    return function(input, lengths)
        local info = { layout = 'port', input = { input }, lengths = { lengths } }
        for other = 2, #clocks do
            local is_alike, steps = clocks[other] == clocks[1], clocks[other] == 'sequence' and 1 or 0
            info.input[other] = Type(is_alike and input:nrow() or steps * #lengths, traits.input_widths[other])
            info.lengths[other] = is_alike and lengths or table.vector(#lengths, steps)
        end
        network:mini_batch_init(info)
        network:propagate()
        return info.output[port], info.output_lengths[port]
    end
end

--- For a layer that sees one frame at a time: utterances follow one another through blocks of rows.
local function by_frames(network, Type)
    local block = Type(BLOCK, network.dim_in[1])
    local info = { layout = 'port', input = { block }, output = {} }
    for port, width in ipairs(network.dim_out) do info.output[port] = Type(BLOCK, width) end
    return function(inputs)
        local outputs, pieces, filled = {}, {}, 0
        local function flush()
            info.seq_length = table.connect(table.vector(filled, 1), table.vector(BLOCK - filled, 0))
            info.new_seq = {}
            network:mini_batch_init(info)
            network:propagate()
            for _, piece in ipairs(pieces) do
                piece.output:copy_from(info.output[1], piece.first, piece.last, piece.at)
            end
            pieces, filled = {}, 0
        end
        for k, input in ipairs(inputs) do
            local done = 0
            outputs[k] = Type(input:nrow(), network.dim_out[1])
            while done < input:nrow() do
                local count = math.min(input:nrow() - done, BLOCK - filled)
                block:copy_from(input, done, done + count, filled)
                pieces[#pieces + 1] = { output = outputs[k], first = filled, last = filled + count, at = done }
                done, filled = done + count, filled + count
                if filled == BLOCK then flush() end
            end
        end
        if filled > 0 then flush() end
        return outputs
    end
end

--- For a layer that only looks back: makes a function that takes one long utterance through chunks of CELLS steps.
--- The state is carried, so the result is that of the whole, and the network's memory does not grow with the length.
local function by_chunks(network, Type)
    return function(input)
        local info = { layout = 'port', input = { Type(CELLS, input:ncol()) }, output = {} }
        for port, width in ipairs(network.dim_out) do info.output[port] = Type(CELLS, width) end
        local output = Type(input:nrow(), network.dim_out[1])
        for done = 0, input:nrow() - 1, CELLS do
            local count = math.min(CELLS, input:nrow() - done)
            info.seq_length, info.new_seq = { count }, { done == 0 and 1 or nil }
            info.input[1]:copy_from(input, done, done + count)
            network:mini_batch_init(info)
            network:propagate()
            output:copy_from(info.output[1], 0, count, done)
        end
        return output
    end
end

--- For a layer that looks across time: utterances of like length lie side by side.
---@param apply_to_long function|false takes an utterance of more than CELLS frames, if it need not be seen whole
local function by_sequences(propagate, Type, width, apply_to_long)
    return function(inputs)
        local outputs, order, first = {}, {}, 1
        for k in ipairs(inputs) do order[k] = k end
        table.sort(order, function(a, b)
            local longer = inputs[a]:nrow() - inputs[b]:nrow()
            return longer > 0 or longer == 0 and a < b
        end)
        while apply_to_long and first <= #order and inputs[order[first]]:nrow() > CELLS do
            outputs[order[first]], first = apply_to_long(inputs[order[first]]), first + 1
        end
        while first <= #order do
            local group, room = {}, math.max(1, math.floor(CELLS / inputs[order[first]]:nrow()))
            for row = 1, math.min(room, MOST_ROWS, #order - first + 1) do
                group[row] = inputs[order[first + row - 1]]
            end
            local input, lengths = native.interleave(group, Type.__typename, width, 'the utterances')
            for row, output in ipairs(native.separate(propagate(input, lengths))) do
                outputs[order[first + row - 1]] = output
            end
            first = first + #group
        end
        return outputs
    end
end

--- A layer that is written in Lua may keep state or look at all its rows, so it gets one utterance after each `init`.
local function one_by_one(propagate, network, as_steps)
    return function(inputs)
        local outputs = {}
        for k, input in ipairs(inputs) do
            local rows, steps = as_steps and 1 or input:nrow(), as_steps and input:nrow() or 1
            -- Such layers may size their own matrices by these.
            network.gconf.batch_size, network.gconf.chunk_size = rows, steps
            network:_init_layers(rows, steps)
            outputs[k] = propagate(input, table.vector(rows, steps))
        end
        return outputs
    end
end

---@class DecodingOptions
---@field has_steps? boolean whether the config trains on chunks of several steps
---@field no_softmax? boolean whether a softmax at the first output is left out
---@field port? integer the output to take, if the layer is a training network with inputs for its targets

--- Makes a function from a list of utterances to the list of what the layer's first output is for them.
---@param layer nerv.Layer
---@param gconf table
---@param what string names the layer in errors
---@param options DecodingOptions
---@return fun(inputs: nerv.Matrix[]): nerv.Matrix[] apply
---@return integer input_width
---@return integer output_width
function runner.new(layer, gconf, what, options)
    local dim_in, dim_out = base.dims(layer)
    if #dim_in ~= 1 and not options.port or #dim_out == 0 then
        errors.raise('%s (%s) must have one input and an output, not %d and %d', what, base.name(layer), #dim_in,
            #dim_out)
    end
    local conf = { network = layer, nn_act_default = gconf.nn_act_default, forward_only = true }
    conf.no_softmax = options.no_softmax
    local network, Type = Network(tostring(layer.id), gconf, conf), matrices.compute_type(gconf)
    local traits, port = network:traits(), options.port or 1
    local sees_time = traits.has_state or traits.looks_ahead or traits.needs_whole
    local can_cut = not (traits.looks_ahead or traits.needs_whole or traits.has_lua_layers or #dim_in > 1 or port > 1)
    local is_by_frames = can_cut and not sees_time
    gconf.batch_size, gconf.chunk_size = is_by_frames and BLOCK or 1, can_cut and sees_time and CELLS or 1
    network:init(gconf.batch_size, gconf.chunk_size)

    local propagate = whole_batches(network, traits, Type, port)
    local apply = is_by_frames and by_frames(network, Type)
        or traits.has_lua_layers and one_by_one(propagate, network, sees_time or options.has_steps)
        or by_sequences(propagate, Type, traits.input_widths[1], can_cut and by_chunks(network, Type))
    return function(utterances)
        local inputs = {}
        for k, m in ipairs(utterances) do inputs[k] = utils.as_type(m, Type) end
        return apply(inputs)
    end, traits.input_widths[1], dim_out[port]
end

--- A stage that splices as a reader does.
---@param width integer of a frame
---@param splicing Splicing
---@return DecodingStep
function runner.splicing(width, splicing)
    local function apply(utterances)
        local spliced = {}
        for k, m in ipairs(utterances) do spliced[k] = feat_expand(m, splicing.frm_ext, splicing) end
        return spliced
    end
    return { apply = apply, input_width = width, output_width = width * (2 * splicing.frm_ext + 1) }
end

--- Whether the layer's first output comes from a softmax.
---@param layer nerv.Layer
---@return boolean
function runner.ends_in_softmax(layer) return runs.bypass_softmax(runs.flatten(layer, base.name(layer))) end

return runner
