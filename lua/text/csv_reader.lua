-- nerv.CsvReader, which gives the rows of a CSV file as scaled features and class ids (docs/text.md).
local nerv, errors, native = require('nerv'), require('basics.errors'), require('native.text')
require('data.readers')
require('text.csv')

--- The names under which pandas and databases save the numbers of rows.
local ROW_NAMES = { id = true, index = true, level_0 = true }

---@class CsvReader: nerv.DataReader
local CsvReader = nerv.class('nerv.CsvReader', 'nerv.DataReader')

local function open(path)
    local file = nerv.CsvFile(path)
    if #file.lines == 0 then errors.raise('%s has no rows', path) end
    return file
end

local function reject(file, row, template, ...)
    errors.raise('%s: line %d: %s', file.path, file.lines[row], template:format(...))
end

--- What the spellings of one class have in common. pandas may save the class 1 as 1.0, and people add full stops.
local function fold_class(name)
    return native.fold(name:match('^(%-?%d+)[.,]0+$') or name:match('^(.*[^.])%.$') or name)
end

local function class_at(file, row, column)
    local name = file:text(row, column)
    if name == '' then reject(file, row, 'it has no class in the column %s', errors.show(file.names[column])) end
    if name:find('\n') then reject(file, row, 'its class goes on in the next line; is a quote too many?') end
    return name
end

local function list_classes(file, column, are_exact)
    local classes, seen, first_rows = {}, {}, {}
    for row = 1, #file.lines do
        local name = class_at(file, row, column)
        if not seen[name] then
            local other = first_rows[fold_class(name)]
            if other and not are_exact then
                reject(file, row, 'the class %s is spelt %s in line %d. Spell them alike, or if they are two classes, '
                    .. 'set exact_classes', errors.show(name), errors.show(file:text(other, column)), file.lines[other])
            end
            classes[#classes + 1], seen[name], first_rows[fold_class(name)] = name, true, row
        end
    end
    table.sort(classes)
    return classes
end

--- Such a column tells a sorted file's classes apart perfectly, and says nothing about a new row.
local function names_rows(file, column)
    if not ROW_NAMES[native.fold(file.names[column])] then return false end
    local seen = {}
    for row = 1, #file.lines do
        local cell = file:text(row, column)
        if seen[cell] or cell:find('^%-?%d*[.,]%d+$') then return false end
        seen[cell] = true
    end
    return true
end

--- Whether most rows have a fraction of their own in that column, as when the real classes are missing or elsewhere.
local function holds_measurements(file, column)
    local seen, count = {}, 0
    for row = 1, #file.lines do
        local cell = file:text(row, column)
        if not seen[cell] and cell:find('^%-?%d*[.,]0*[1-9]') then seen[cell], count = true, count + 1 end
    end
    return count > #file.lines / 2
end

local function mean_and_deviation(file, column)
    local mean, squares = 0, 0
    for row = 1, #file.lines do
        local x = file:number(row, column)
        local step = x - mean
        mean = mean + step / row
        squares = squares + step * (x - mean)
    end
    if squares - squares ~= 0 then
        errors.raise('%s: the numbers in the column %s are too large', file.path, errors.show(file.names[column]))
    end
    return mean, squares > 0 and math.sqrt(squares / #file.lines) or 1
end

--- What a training file says of the data, as plain data for `nerv.remember` and the constructor.
---@param path string
---@param conf? {class_column?: string, exact_classes?: boolean}
---@return nerv.CsvLayout
function CsvReader.survey(path, conf)
    conf = errors.expect_options(conf, { class_column = true, exact_classes = true }, 'nerv.CsvReader.survey')
    local file = open(path)
    local named = conf.class_column ~= '' and conf.class_column
    local class_column = file:column(named or file.names[#file.names])
    if not named and holds_measurements(file, class_column) then
        errors.raise('%s: its last column, %s, holds measurements and not classes. Name the right one with '
            .. 'class_column', path, errors.show(file.names[class_column]))
    end
    local layout = { columns = {}, means = {}, deviations = {}, class_column = file.names[class_column] }
    for column, name in ipairs(file.names) do
        if column ~= class_column and not names_rows(file, column) then
            local k = #layout.columns + 1
            layout.columns[k], layout.means[k], layout.deviations[k] = name, mean_and_deviation(file, column)
        end
    end
    if #layout.columns == 0 then
        errors.raise('%s needs columns of numbers beside its classes, with commas, semicolons or tabs between', path)
    end
    layout.classes = list_classes(file, class_column, conf.exact_classes)
    return layout
end

---@param gconf? table
---@param conf nerv.CsvReaderConf
function CsvReader:__init(gconf, conf)
    errors.expect(conf, 'table', 'nerv.CsvReader: conf')
    local layout = errors.expect(conf.layout, 'table', 'nerv.CsvReader: layout')
    self.gconf, self.layout, self._given, self._columns = gconf, layout, 0, {}
    self.file = open(errors.expect(conf.file, 'string', 'nerv.CsvReader: file'))
    for k, name in ipairs(errors.expect(layout.columns, 'table', 'nerv.CsvReader: layout.columns')) do
        self._columns[k] = self.file:column(name)
    end
    if conf.with_class == false then return end
    self._class_column, self._ids, self._folded_ids = self.file:column(layout.class_column), {}, {}
    for k, name in ipairs(layout.classes) do
        -- A spelling that fits two classes fits none.
        local folded = fold_class(name)
        self._ids[name], self._folded_ids[folded] = k - 1, self._folded_ids[folded] == nil and k - 1
    end
end

--- Gives the rows in a random order. It comes before the first `get_data`.
---@param seed integer
function CsvReader:shuffle_by(seed) self._order = native.order(#self.file.lines, seed) end

---@return boolean
function CsvReader:can_shuffle() return self._given == 0 end

--- The file and the line of the n-th row that it gave, for errors.
---@param n integer
---@return string
function CsvReader:describe_utterance(n)
    return ('%s, line %d'):format(self.file.path, self.file.lines[self._order and self._order[n] or n])
end

--- One row, as `features` with mean 0 and variance 1, and the id of its `class`.
---@return {features: nerv.Matrix, class: nerv.Matrix|nil}|nil
function CsvReader:get_data()
    local file, layout = self.file, self.layout
    if self._given == #file.lines then return nil end
    self._given = self._given + 1
    local row = self._order and self._order[self._given] or self._given
    local data = { features = nerv.MMatrixFloat(1, #self._columns) }
    for k, column in ipairs(self._columns) do
        data.features:set_elem(k - 1, (file:number(row, column) - layout.means[k]) / layout.deviations[k])
    end
    if self._class_column then
        local name = class_at(file, row, self._class_column)
        data.class = nerv.MMatrixFloat(1, 1)
        data.class:set_elem(0, self._ids[name] or self._folded_ids[fold_class(name)]
            or reject(file, row, 'the training file has no class %s', errors.show(name)))
    end
    return data
end

--- How much has been given, from 0 to 1.
---@return number
function CsvReader:progress() return self._given / #self.file.lines end
