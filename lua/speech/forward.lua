-- `nerv forward`: writes what a config's decoding network gives for each utterance (docs/speech.md).
--
-- While the archive goes to standard output or to a command, whatever the config prints goes to standard error.
local errors, matrices, utilities = require('basics.errors'), require('matrix.classes'), require('basics.utilities')
local native, tools, system = require('native.speech'), require('native.speech_tools'), require('native.system')
local guard, readers, runner = require('speech.guard'), require('speech.readers'), require('speech.runner')
local config_decoder, nnet1 = require('speech.decoder'), require('speech.nnet1.stages')

--- Utterances are gathered until they have this many frames, so that short ones share the work.
local WINDOW = 4096
local UNSPLICED = { frm_ext = 0, rearrange = false }

--- The stages, and how the reader splices for the first of them.
---@param decoder Decoder
---@param feature_transform? string an nnet1 model, which comes before the decoder's own splicing
---@return DecodingStep[]
---@return Splicing
local function line_up(decoder, feature_transform)
    local stages = feature_transform and nnet1.transform(feature_transform, decoder.gconf) or {}
    local splicing = #stages > 0 and UNSPLICED or decoder.splicing
    if #stages > 0 and decoder.splicing.frm_ext > 0 then
        table.insert(stages, runner.splicing(stages[#stages].output_width, decoder.splicing))
    end
    table.extend(stages, decoder.stages)
    for k = 2, #stages do
        local given, taken = stages[k - 1].output_width, stages[k].input_width
        if given ~= taken then
            errors.raise('the transform gives %d columns, but the network takes %d', given, taken)
        end
    end
    return stages, splicing
end

--- The keys and the features of the next utterances. At the end, there are none.
local function read_window(reader, Type, width, frm_ext)
    local keys, utterances, frames = {}, {}, 0
    while frames < WINDOW do
        local _, key, features = native.read(reader, Type.__typename, true)
        if not key then break end
        if features:ncol() ~= width then
            errors.raise('utterance %s has %d columns, which frm_ext %d makes %d, but the model takes %d',
                errors.show(key), features:ncol() / (2 * frm_ext + 1), frm_ext, features:ncol(), width)
        end
        keys[#keys + 1], utterances[#keys + 1], frames = key, features, frames + features:nrow()
    end
    return keys, utterances, frames
end

return function(options)
    local check_output = guard.command({ wspecifier = options.wspecifier }, options.rspecifier)
    local decoder = (options.lacks_config and nnet1.decoder or config_decoder)(options, check_output)
    local stages, splicing = line_up(decoder, options.feature_transform)
    options.gives_logits = decoder.gives_logits
    if options.no_softmax and not options.gives_logits then
        utilities.log('warning', '--no-softmax removes nothing, as the network does not end in a SoftmaxLayer')
    end
    local scoring, floored = tools.new_scoring(options, stages[#stages].output_width)
    if floored > 0 then utilities.log('info', 'classes that are shut off for lack of counts: %d', floored) end

    local reader = native.open_reader({ features = options.rspecifier, conf_file = options.htk_conf,
                                        rules = options.rules, frm_ext = splicing.frm_ext,
                                        rearrange = splicing.rearrange })
    local Host, started = matrices.host_type(matrices.compute_type(decoder.gconf)), system.seconds()
    local function next_window() return read_window(reader, Host, stages[1].input_width, splicing.frm_ext) end
    -- A command that takes the archive is not started until the input has proved readable.
    local keys, utterances, frames = next_window()
    check_output()
    local writer, written, total = tools.open_writer(options.wspecifier, true), 0, 0
    while #keys > 0 do
        for _, stage in ipairs(stages) do utterances = stage.apply(utterances) end
        for k, key in ipairs(keys) do tools.write(writer, key, utterances[k], scoring) end
        written, total = written + #keys, total + frames
        keys, utterances, frames = next_window()
    end
    check_output()
    tools.close(writer)

    readers.log_skipped(reader)
    utilities.log('info', 'wrote %d utterances of %d frames in %.2f s', written, total, system.seconds() - started)
end
