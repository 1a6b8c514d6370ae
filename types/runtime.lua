---@meta
-- Classes and utilities (docs/runtime.md).

--- The library. It is a global, and `require 'nerv'` gives it too.
---@class nerv
nerv = {}

--- Makes a class and stores it under its name. Calling the class makes an instance and runs `__init`. A name without a
--- dot is a global, and otherwise its module table must exist. Operators are the inherited methods `__add__ __sub__
--- __mul__ __div__ __mod__ __pow__ __unm__ __concat__ __eq__ __lt__ __le__ __call__ __tostring__`. `__index__(self,
--- key)` returns `value, true`, or `false` to pass. `__newindex__(self, key, value)` returns whether it took the value.
---@param name string
---@param parent_name? string
---@return table class
---@return table parent
function nerv.class(name, parent_name) end

--- Makes a class whose instances come from `constructor`.
---@param name string
---@param parent_name? string
---@param constructor? function
---@return table class
function nerv.newmetatable(name, parent_name, constructor) end

--- The class of that name.
---@param name string
---@return table? class
function nerv.get_type(name) end

--- The same as `get_type`.
---@param name string
---@return table? class
function nerv.getmetatable(name) end

--- Makes a table an instance of a class.
---@param object table
---@param name string
---@return table object
function nerv.setmetatable(object, name) end

--- The name of an object's class, also in its `__typename`, and nothing for other values.
---@param object any
---@return string? name
function nerv.typename(object) end

--- Whether the object is of that class or of a descendant.
---@param object any
---@param name string
---@return boolean
function nerv.is_type(object, name) end

--- Makes a layer class from its forward maths.
---@param name string
---@param equations nerv.Equations
---@return table class
function nerv.define(name, equations) end

--- Runs any layer on whole sequences, by `[port][k]`. `back` adds to the gradients, and gives the inputs' errors. If
--- the layer has been applied again since, `back` first repeats its forward pass, with the same dropout.
---@param layer nerv.Layer
---@param inputs nerv.Matrix[][]
---@param options? {do_train: boolean?}
---@return nerv.Matrix[][] outputs
---@return fun(output_errors?: nerv.Matrix[][]): nerv.Matrix[][] back
---@return integer[] unfit the sequences whose ids could not fit their frames in a `g:ctc`
function nerv.apply(layer, inputs, options) end

--- Makes a stream, which runs a causal layer or graph a step or a chunk at a time.
---@param layer nerv.Layer
---@param options? nerv.StreamOptions
---@return nerv.Stream
function nerv.stream(layer, options) end

--- Writes a layer, a graph or a network as an ONNX model. It has only the inputs that its outputs need. A file that
--- exists is replaced only if its name ends in `.onnx` or nerv has exported it.
---@param layer nerv.Layer|nerv.Network
---@param path string
---@param options? nerv.ExportOptions
---@return string[] inputs the names of the model's inputs
---@return string[] outputs
function nerv.export_onnx(layer, path, options) end

--- Draws an id, from 0, for each row of raw scores.
---@param scores nerv.Matrix
---@param options? nerv.DrawOptions
---@return integer[] ids
function nerv.draw(scores, options) end

--- Compares a layer's backward pass with finite differences, and prints the report unless `quiet` is set. `inputs` are
--- random unless given, as for `nerv.apply` or as one matrix for each port. It checks 24 `entries` of each port and
--- parameter, with a relative `tolerance` of 1e-5, or 0.01 in f32.
---@param layer nerv.Layer|nerv.Network
---@param options? {inputs: nerv.Matrix[][]?, entries: integer?, tolerance: number?, quiet: boolean?}
---@return boolean is_right
---@return string report
function nerv.gradcheck(layer, options) end

--- A table of a model's layers, shapes and parameters, to print.
---@param model nerv.Layer|nerv.Network
---@return string
function nerv.summary(model) end

--- Makes many matrix calls at once. A job is a method's name, its `self` and its arguments. Overrides are not called,
--- and results are dropped. A wrong type or shape is found before any job runs, but a wrong id only at its job's turn.
---@param jobs any[][]
function nerv.batch(jobs) end

--- `string.format`, whose `%s` takes any value.
---@param template string
---@param ... any
---@return string
function nerv.sprintf(template, ...) end

--- Prints to standard output.
---@param template string
---@param ... any
function nerv.printf(template, ...) end

--- Prints a line such as `(14:05:09 2026-03-01)[nerv] info: text`.
---@param template string
---@param ... any
function nerv.info(template, ...) end

--- The same as `info`.
---@param template string
---@param ... any
function nerv.mesg_with_timestamp(template, ...) end

--- Prints a line with the time, marked as a warning.
---@param template string
---@param ... any
function nerv.warning(template, ...) end

--- Copies what these and the log print to a file. nil stops that.
---@param path? string
function nerv.set_logfile(path) end

--- Raises `[nerv] internal error: text` at the calling line.
---@param template string
---@param ... any
---@return any
function nerv.error(template, ...) end

--- Raises the error of an abstract method.
function nerv.error_method_not_implemented() end

--- Runs a file that is named relative to the calling file, and returns its results.
---@param path string
---@return any ...
function nerv.include(path) end

--- The folder with its closing slash, or `''`.
---@param path string
---@return string
function nerv.dirname(path) end

--- The contents of a file, up to 1 GiB, unpacked if it is gzipped.
---@param path string
---@return string
function nerv.read_file(path) end

--- An iterator over the lines of a text file, blank ones too, and their numbers. `-` is standard input.
---@param path string
---@return fun(): string?, integer?
function nerv.read_lines(path) end

--- Replaces a file with these lines, in one step. It refuses a file that the process has read.
---@param path string
---@param lines string[]
function nerv.write_lines(path, lines) end

--- The words of a line, without `<s>` and `</s>`. In UTF-8, no-break spaces separate words too.
---@param line string
---@return string[]
function nerv.split_words(line) end

--- A JSON file as tables, strings, numbers and flags. A null is nil. The limits are 1 GiB and 128 levels.
---@param path string
---@return any
function nerv.read_json(path) end

--- Gives the natural log of each line's probability, and the line. The layer takes an id and the next one, and gives
--- the cross-entropy of the next. A blank line is the empty sentence.
---@param layer nerv.Layer
---@param vocabulary nerv.Vocabulary|nerv.Tokenizer
---@param path string
---@param conf? nerv.ScoreLinesConf
---@return fun(): number?, string?
function nerv.score_lines(layer, vocabulary, path, conf) end

--- An iterator over the key and the transcript of each utterance of a corpus of audio.
---@param data string|string[]
---@return function
function nerv.transcripts(data) end

--- The errors of a hypothesis, as `nerv wer` counts them. A string is split into words.
---@param reference string|(string|integer)[]
---@param hypothesis string|(string|integer)[]
---@param conf? {characters?: boolean, ignore_case?: boolean}
---@return integer insertions, integer deletions, integer substitutions, integer length of the reference
function nerv.edit_counts(reference, hypothesis, conf) end

--- Resets the stream, feeds it the border and a prompt, and draws ids until the border.
---@param stream nerv.Stream
---@param vocabulary nerv.Vocabulary|nerv.Tokenizer
---@param conf? nerv.DrawLineConf
---@return string line
---@return boolean has_ended
function nerv.draw_line(stream, vocabulary, conf) end

--- One line of CSV, with its line end. Text that a spreadsheet would run as a formula gets an apostrophe, which
--- `nerv.CsvFile` removes.
---@param cells (string|number)[]
---@return string
function nerv.csv_line(cells) end

--- Replaces a file with these rows of CSV, in one step. It refuses a file that the process has read.
---@param path string
---@param rows (string|number)[][]
function nerv.write_csv(path, rows) end

--- Reads options up to `--`, or to the first plain word unless `unordered`. A value follows `=` or is the next word. A
--- boolean may take `=yes` or `=no`, and single letters can be joined. An unknown option is an error.
---@param argv string[]
---@param specs nerv.OptionSpec[]
---@param unordered? boolean
---@return string[] rest
---@return table<string, nerv.Option> options
function nerv.parse_args(argv, specs, unordered) end

--- Prints the options as a table.
---@param specs nerv.OptionSpec[]
function nerv.print_usage(specs) end

--- The value that the model in use has recorded under `name`. Without one it is the result of `make`, and each model
--- that the run saves records it. The value is made of numbers, strings, flags and tables.
---@generic T
---@param name string
---@param make fun(): T
---@return T
function nerv.remember(name, make) end

--- What a model file, or the best model of a run's folder, remembers under `name`, or nil.
---@param model string
---@param name string
---@return any
function nerv.recall(model, name) end

--- Builds a config's layers on a trained model, with `gconf.predicting` set and dropout off. `words` has settings, then
--- a model file or a run's folder, and then others, which it returns. `config` is relative to the calling file.
---@param words string[]|string
---@param config? string
---@return nerv.TrainedModel
---@return string[]
function nerv.load_model(words, config) end

--- Gives a model the weights of a state_dict in safetensors. After an error no parameter has changed. The two biases of
--- a recurrent gate are added up. Biases become 0 where a recurrent module, an attention or a `Conv2d` has none. In a
--- config, parameters that the command's own model has stay as they are, and if that is all, the file is not read.
---@param model nerv.Layer|nerv.Network|nerv.LayerRepo
---@param path string
---@param options? nerv.TorchOptions
function nerv.import_torch(model, path, options) end

--- Writes a model's weights as a state_dict in safetensors, for `load_state_dict(load_file(path), strict=True)`.
---@param model nerv.Layer|nerv.Network|nerv.LayerRepo
---@param path string
---@param options? nerv.TorchExportOptions
function nerv.export_torch(model, path, options) end

--- An option of a script.
---@class nerv.OptionSpec
---@field [1] string # The long name.
---@field [2]? string # One letter.
---@field [3] 'boolean'|'int'|'number'|'string' # The type.
---@field default? any # The value if it is not given.
---@field desc? string # What `print_usage` says of it.

--- An option that has been read.
---@class nerv.Option
---@field val any # Its value, or the default.
---@field specified? boolean # True if the command line gave it.

--- What the command line has set.
---@class econf
---@field use_cpu boolean # Whether `--use-cpu` was given.
econf = {}

--- What nerv adds to Lua's own.
---@class tablelib
table = table

--- Text that loads back: the list part, and then the other keys in sorted order. A class becomes its name, and
--- a function or an object nil. Tables may nest 150 deep.
---@param t table
---@return string
function table.tostring(t) end

--- One value in that form.
---@param value any
---@return string
function table.val_to_str(value) end

--- One key in that form.
---@param key any
---@return string
function table.key_to_str(key) end

--- A list of n values, by default zeros.
---@param n integer
---@param value? any
---@return any[]
function table.vector(n, value) end

--- A new list of both.
---@param a any[]
---@param b any[]
---@return any[]
function table.connect(a, b) end

--- Appends b to a.
---@param a any[]
---@param b any[]
---@return any[] a
function table.extend(a, b) end

--- Adds up wall-clock time by name.
---@class nerv.Timer
---@field rec table<string, number> # The totals, in seconds.
---@overload fun(): nerv.Timer
nerv.Timer = {}

--- Starts.
---@param name string
function nerv.Timer:tic(name) end

--- Adds the time since `tic` to the total.
---@param name string
function nerv.Timer:toc(name) end

--- Prints the total.
---@param name string
function nerv.Timer:check(name) end

--- Zeroes all totals.
function nerv.Timer:flush() end
