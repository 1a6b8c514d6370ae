---@meta
-- Text and CSV (docs/text.md).

--- Words and their counts, as plain data that a model can remember.
---@class nerv.WordList
---@field words string[] # In the order of their ids. One of them is `</s>`.
---@field counts? integer[] # How often each occurs in the training text. `<unk>` counts all that are not listed.

--- Which words a survey takes.
---@class nerv.SurveyConf
---@field size? integer # The most words, with `</s>` and `<unk>`.
---@field min_count? integer # How often a word must occur: 1.
---@field words? string[] # Takes these words in their order. They need `</s>`, and `<unk>` if any may be missing.

--- Turns words into ids, which count from 0, and back.
---@class nerv.Vocabulary
---@field size integer # The number of ids.
---@field words string[] # From 1, so the word of an id is at `id + 1`.
---@field border integer # The id of `</s>`, which starts and ends a sentence.
---@field unknown? integer # The id of `<unk>`.
---@overload fun(list: nerv.WordList): nerv.Vocabulary
nerv.Vocabulary = {}

--- `</s>`, `<unk>` and then a text's words by falling frequency.
---@param path string
---@param conf? nerv.SurveyConf
---@return nerv.WordList
function nerv.Vocabulary.survey(path, conf) end

--- The words of a file that has one on each line.
---@param path string
---@return string[]
function nerv.Vocabulary.read_words(path) end

--- The id of a word that it has.
---@param word string
---@return integer?
function nerv.Vocabulary:id(word) end

--- The word of an id.
---@param id integer
---@return string?
function nerv.Vocabulary:word(id) end

--- The ids of a line's words, and then that of `</s>`. With `do_train`, the rarest words may stand in for `<unk>`.
---@param line string
---@param do_train? boolean
---@return integer[]
function nerv.Vocabulary:encode(line, do_train) end

--- The words of some ids with spaces between them, without any `</s>`.
---@param ids integer[]
---@return string
function nerv.Vocabulary:decode(ids) end

--- A tokenizer as plain data that a model can remember.
---@class nerv.TokenizerFile
---@field json string # The contents of a tokenizer.json.
---@field border? string|integer # The token, or the id, that starts and ends a sentence.

--- Turns UTF-8 text into the ids of subwords, which count from 0, and back.
---@class nerv.Tokenizer
---@field size integer # The number of ids.
---@field border integer # The id that starts and ends a sentence.
---@field unknown? integer # The id of text that no token covers.
---@field special table<string, integer> # The id of each special token.
---@overload fun(file: nerv.TokenizerFile): nerv.Tokenizer
nerv.Tokenizer = {}

--- Reads and checks a tokenizer.json. The default border is the first special token among `endoftext`, `end_of_text`,
--- `</s>`, `<eos>`, `[EOS]` and `[SEP]`, or else a new id. The file's template, padding, truncation and dropout do not
--- apply.
---@param path string
---@param conf? {border?: string|integer}
---@return nerv.TokenizerFile
function nerv.Tokenizer.read(path, conf) end

--- The id of a token that it has, spelt as in the file.
---@param token string
---@return integer?
function nerv.Tokenizer:id(token) end

--- The token of an id, spelt as in the file.
---@param id integer
---@return string?
function nerv.Tokenizer:word(id) end

--- The ids of a line without the white space around it, and then the border.
---@param line string
---@return integer[]
function nerv.Tokenizer:encode(line) end

--- The ids of exactly this text. Only with `special` does the spelling of a special token give that token.
---@param text string
---@param conf? {special?: boolean}
---@return integer[]
function nerv.Tokenizer:tokenize(text, conf) end

--- The text of some ids, without any border. Broken characters become U+FFFD.
---@param ids integer[]
---@return string
function nerv.Tokenizer:decode(ids) end

--- The conf of a TextReader.
---@class nerv.TextReaderConf
---@field file string # A text with a sentence on each line.
---@field vocabulary nerv.Vocabulary|nerv.Tokenizer # Gives the ids.
---@field slots? string[] # The names of its two slots: `input` and `label`.
---@field do_train? boolean # Lets the rarest words stand in for `<unk>`.
---@field rows? integer # Reads running text, in equal stretches of at most 50,000 words, for so many rows.
---@field context? integer # The most ids in a sequence. A longer sentence comes in several pieces.
---@field running? boolean # With a `context`, reads running text in windows of that length.
---@field sentences? integer # Reads only so many from the start of the file.

--- Gives a text as two columns of ids, of which the first is a word behind the second.
---@class nerv.TextReader: nerv.DataReader
---@overload fun(gconf?: nerv.GConf, settings: nerv.TextReaderConf): nerv.TextReader
nerv.TextReader = {}

--- Takes the sentences, stretches or windows in a random order. A buffer that shuffles calls it.
---@param seed integer
function nerv.TextReader:shuffle_by(seed) end

--- Whether it has given nothing yet.
---@return boolean
function nerv.TextReader:can_shuffle() end

--- How much it has given, from 0 to 1.
---@return number?
function nerv.TextReader:progress() end

--- How lines are scored.
---@class nerv.ScoreLinesConf
---@field context? integer # The most ids that the model sees. A longer line is scored in windows.
---@field batch_frames? integer # The most ids in a mini-batch: 512.
---@field keys? boolean # Whether each line starts with a key, which is not scored.

--- How a line is drawn.
---@class nerv.DrawLineConf: nerv.DrawOptions
---@field prompt? string # The text that it starts with.
---@field max_tokens? integer # The most ids that follow the prompt: 100.
---@field context? integer # The most ids that the model sees. When it is full, the later half stays.

--- The cells of a CSV file. Rows and columns count from 1, without titles, blank rows and an index column. Cells may be
--- quoted, and a first line such as `sep=;` may name the separator. A row of the wrong length is an error.
---@class nerv.CsvFile
---@field path string # The file's name.
---@field names string[] # The names of the columns.
---@field lines integer[] # For each row, the line on which it starts.
---@overload fun(path: string): nerv.CsvFile
nerv.CsvFile = {}

--- The number of a column. Letter case and spaces matter only if two names would fit.
---@param name string
---@return integer
function nerv.CsvFile:column(name) end

--- A cell, without the spaces around it.
---@param row integer
---@param column integer
---@return string
function nerv.CsvFile:text(row, column) end

--- A cell as a finite number, or an error that names its line. `1,234` or `1.234` is a fraction if another cell shows
--- its mark to be decimal. If no cell shows any, the decimal mark is the comma in a file with semicolons, and otherwise
--- the point. Any other mark is an error.
---@param row integer
---@param column integer
---@return number
function nerv.CsvFile:number(row, column) end

--- What a training file says of its data, as plain data that a model can remember.
---@class nerv.CsvLayout
---@field columns string[] # The names of the features.
---@field means number[] # The mean of each.
---@field deviations number[] # The standard deviation of each, or 1 if it is constant.
---@field class_column string # The name of the column of classes.
---@field classes string[] # Sorted. The class of an id is at `id + 1`.

--- How a survey finds the classes.
---@class nerv.CsvSurveyConf
---@field class_column? string # By default, or if it is empty, the last.
---@field exact_classes? boolean # Allows classes that differ only in their spelling, as `a` and `A` do.

--- The conf of a CsvReader.
---@class nerv.CsvReaderConf
---@field file string # A CSV file.
---@field layout nerv.CsvLayout # From the training file.
---@field with_class? boolean # False for a file that needs no classes.

--- Gives each row of a CSV file as scaled `features` and the id of its `class`.
---@class nerv.CsvReader: nerv.DataReader
---@overload fun(gconf?: nerv.GConf, settings: nerv.CsvReaderConf): nerv.CsvReader
nerv.CsvReader = {}

--- The columns, scaling and classes of a training file. A last column that looks like measurements is an error.
---@param path string
---@param conf? nerv.CsvSurveyConf
---@return nerv.CsvLayout
function nerv.CsvReader.survey(path, conf) end

--- Takes the rows in a random order. A buffer that shuffles calls it.
---@param seed integer
function nerv.CsvReader:shuffle_by(seed) end

--- Whether it has given nothing yet.
---@return boolean
function nerv.CsvReader:can_shuffle() end

--- The file and the line of the n-th row that it gave.
---@param n integer
---@return string
function nerv.CsvReader:describe_utterance(n) end

--- How much it has given, from 0 to 1.
---@return number
function nerv.CsvReader:progress() end
