-- Lines, vocabularies and CSV files (docs/text.md).
nerv.include('../conformance/check.lua')

local function same(name, got, want) check.list(name, got, table.concat(want, ' ')) end

local made = {}
local function new_path()
    made[#made + 1] = os.tmpname()
    return made[#made]
end

local function file_with(contents)
    local path = new_path()
    local file = assert(io.open(path, 'wb'))
    assert(file:write(contents) and file:close())
    return path
end

local function utf16(text) return '\255\254' .. text:gsub('.', function(char) return char .. '\0' end) end

local function lines_of(contents)
    local lines = {}
    for line, number in nerv.read_lines(file_with(contents)) do lines[number] = line end
    return table.concat(lines, '|')
end

check.group('lines', function()
    for name, contents in pairs({
        LF = 'a b\n\n c\n', CRLF = 'a b\r\n\r\n c', CR = 'a b\r\r c\r', mark = '\239\187\191a b\n\n c\n',
        ['UTF-16'] = utf16('a b\r\n\r\n c\r\n'),
    }) do
        check.equal(name, lines_of(contents), 'a b|| c')
    end
    check.equal('big-endian UTF-16', lines_of('\254\255\0\233\0\n'), '\195\169')
    check.equal('Latin-1', lines_of('caf\233\n'), 'caf\233')
    check.fails('UTF-16 without a mark', function() lines_of('a\0\n\0') end, 'line 1', 'UTF-16')
    check.fails('no file', function() nerv.read_lines('/absent') end, '/absent', 'No such file')
    same('no-break spaces', nerv.split_words('<s> a\194\160b\t\239\187\191c </s>'), { 'a', 'b', 'c' })
    same('the same bytes in GBK', nerv.split_words('\206\210 \194\160'), { '\206\210', '\194\160' })
    local read = file_with('a\n')
    nerv.read_lines(read)
    check.fails('writing over an input', function() nerv.write_lines(read, { 'b' }) end, read)
    check.equal('which is whole', nerv.read_file(read), 'a\n')
end)

check.group('vocabularies', function()
    local path = file_with('b a b\n\nc b a <unk>\n')
    local list = nerv.Vocabulary.survey(path, { size = 4 })
    same('the words', list.words, { '</s>', '<unk>', 'b', 'a' })
    same('their counts', list.counts, { 2, 2, 3, 2 })
    same('ids', nerv.Vocabulary(list):encode('a z b'), { 3, 1, 2, 0 })
    check.equal('min_count', #nerv.Vocabulary.survey(path, { min_count = 3 }).words, 3)
    check.fails('a misspelt option', function() nerv.Vocabulary.survey(path, { min_cont = 3 }) end, 'min_count?')
    check.fails('no words', function() nerv.Vocabulary.survey(file_with(' \n')) end, 'has no words')

    local function listed(contents) return nerv.Vocabulary.read_words(file_with(contents)) end
    same('a list', listed('\239\187\191a \r\n\r\n</s>\r\n'), { 'a', '</s>' })
    check.fails('a word twice', function() listed('a\n</s>\na\n') end, 'lines 1 and 3')
    check.fails('a table of symbols', function() listed('</s> 0\n') end, 'line 1', 'one word')
    check.fails('no </s>', function() listed('a\n') end, 'lacks </s>')
    local closed = nerv.TextReader({}, { file = path, vocabulary = nerv.Vocabulary({ words = { 'a', '</s>' } }) })
    check.fails('no <unk>', function() closed:get_data() end, path, '"b"', '<unk>')
end)

--- Sentences of 1 to 7 words, which count up from w1.
local function counting_text(words)
    local parts = {}
    for k = 1, words do parts[k] = 'w' .. k .. ((k * k % 11 == 3 or k % 7 == 0) and '\n' or ' ') end
    return table.concat(parts)
end

check.group('<unk> in training', function()
    local function unknown_share(text, do_train)
        local count, vocabulary = 0, nerv.Vocabulary(nerv.Vocabulary.survey(file_with(text)))
        for _, id in ipairs(vocabulary:encode(counting_text(2000), do_train)) do
            count = count + (id == vocabulary.unknown and 1 or 0)
        end
        return count / 2000
    end
    check.that('half of the rare words', math.abs(unknown_share(counting_text(2000), true) - 0.5) < 0.05)
    check.equal('none outside training', unknown_share(counting_text(2000), false), 0)
    check.equal('none if the text has enough', unknown_share(counting_text(2000) .. (' <unk>'):rep(1000), true), 0)
end)

check.group('a shuffled text has the same pieces', function()
    for name, case in pairs({
        sentences = { text = counting_text(300) },
        ['the first sentences'] = { text = counting_text(300), sentences = 20 },
        ['UTF-16'] = { text = utf16(counting_text(300)) },
        stretches = { text = (counting_text(997) .. '\n'):rep(200), rows = 2 },
    }) do
        local path = file_with(case.text)
        local vocabulary = nerv.Vocabulary(nerv.Vocabulary.survey(path))
        local function pieces(seed)
            local conf = { file = path, vocabulary = vocabulary, rows = case.rows, sentences = case.sentences }
            local reader, all = nerv.TextReader({}, conf), {}
            if seed then reader:shuffle_by(seed) end
            for data in reader.get_data, reader do
                all[#all + 1] = table.concat(check.flat(data.label, check.flat(data.input)), ' ')
            end
            return all
        end
        local plain, shuffled = pieces(), pieces(5)
        check.that(name .. ' have another order', table.concat(plain) ~= table.concat(shuffled))
        check.that(name .. ' follow the seed', table.concat(pieces(5)) == table.concat(shuffled))
        table.sort(plain)
        table.sort(shuffled)
        check.that(name .. ' are the same', table.concat(plain, '|') == table.concat(shuffled, '|'))
    end
end)

local function table_of(contents)
    local file = nerv.CsvFile(file_with(contents))
    local rows = { table.concat(file.names, ' ') }
    for row = 1, #file.lines do
        rows[row + 1] = ('%g %g %s'):format(file:number(row, 1), file:number(row, 2), file:text(row, 3))
    end
    return table.concat(rows, '|')
end

check.group('CSV as it is saved', function()
    local plain = 'x,y,kind\n1.5,-2.125,a\n3,4e2,b\n'
    for name, contents in pairs({
        plain = plain, tabs = plain:gsub(',', '\t'), semicolons = plain:gsub(',', ';'),
        ['decimal commas'] = plain:gsub(',', ';'):gsub('%.', ','),
        ['titles with commas'] = 'Pets, 2024\nby A, B\n\n' .. plain:gsub(',', ';'):gsub('%.', ','),
        ['a padded title'] = 'Pets,,\n,,\n' .. plain, ['a declared separator'] = 'sep=|\n' .. plain:gsub(',', '|'),
        ['trailing commas'] = plain:gsub('\n', ',\n'), ['blank rows'] = '\n' .. plain:gsub('\n', '\r\n,,\r\n \r\n'),
        spaces = plain:gsub(',', ' , '):gsub('b', '"b"'), ['UTF-16'] = utf16((plain:gsub(',', '\t'))),
        index = ',x,y,kind\n0,1.5,-2.125,a\n1,3,4e2,b',
        ['two indices'] = ',Unnamed: 0,x,y,kind\n0,7,1.5,-2.125,a\n1,9,3,4e2,b',
    }) do
        check.equal(name, select(2, pcall(table_of, contents)), 'x y kind|1.5 -2.125 a|3 400 b')
    end
    local function refused(name, contents, ...) check.fails(name, function() table_of(contents) end, ...) end
    refused('an empty file', '\n', 'empty')
    refused('no names', '1,2,a\n3,4,b\n', 'line 1', 'column names')
    refused('a short row', plain .. '\r\n5,6\n', 'line 5 has 2 cells', 'line 1 has 3')
    refused('bare decimal commas', 'x,y,kind\n1,5,2,a\n3,5,4,b\n', 'line 2 has 4 cells', 'quotes')
    refused('an open quote', 'x,y,kind\n1,2,"a\n3,4,b\n', 'line 2', 'never closed')
    refused('a missing value', plain .. '5,,c\n', 'line 4', '"y"', 'not a number')
    refused('NaN', plain .. 'nan,1,c\n', 'line 4', 'not a number')
    refused('perhaps thousands', plain .. '"1,234",1,c\n', 'line 4', '1,234', 'thousands')
    refused('perhaps thousands with a point', 'x;y;kind\n1,5;1.234;a\n', 'line 2', '1.234', 'thousands')
    refused('thousands', plain .. '"1,234.5",1,c\n', 'line 4', 'thousands')
end)

check.group('rows for a classifier', function()
    local function survey(contents, conf) return nerv.CsvReader.survey(file_with(contents), conf) end
    local layout = survey('ID,x,y,kind\n1,1,5,big dog\n2,3,5,cat\n')
    same('the features', layout.columns, { 'x', 'y' })
    same('their scaling', table.connect(layout.means, layout.deviations), { 2, 5, 1, 1 })
    local reader = nerv.CsvReader({}, { file = file_with('Kind,Y,X\nBig  Dog,7,0\ngnu,1,1\n'), layout = layout })
    local row = reader:get_data()
    same('columns and classes by name', check.flat(row.class, check.flat(row.features)), { -2, 2, 0 })
    check.fails('a new class', function() reader:get_data() end, 'line 3', '"gnu"')
    check.fails('a missing column', function() nerv.CsvReader({}, { file = file_with('x\n1\n'), layout = layout }) end,
        'no column "y"')
    check.fails('two spellings', function() survey('x,kind\n1,a\n2,A\n') end, 'line 3', 'line 2', 'exact_classes')
    for _, other in ipairs({ 'cafe\u{301}', 'caf\u{e9}.', '\u{ff43}af\u{e9}' }) do
        check.fails(other, function() survey('x,kind\n1,caf\u{e9}\n2,' .. other) end, 'line 3', 'line 2')
    end
    local measured = 'kind,x\n1,0.5\n2,0.25\n'
    check.fails('classes that are not last', function() survey(measured) end, '"x"', 'class_column')
    same('and are named', survey(measured, { class_column = 'kind' }).classes, { '1', '2' })
    same('on purpose', survey('x,kind\n1,a\n2,A\n', { exact_classes = true }).classes, { 'A', 'a' })
    check.equal('GBK has no capitals', #survey('x,kind\n1,\176A\n2,\176a\n').classes, 2)
    check.fails('two stray quotes', function() survey('x,kind\n1,"a\n2,b"\n') end, 'line 2', 'quote')
end)

check.group('written CSV', function()
    check.equal('quotes', nerv.csv_line({ 'a, b', '5"', 0.1, -3, '+ve' }), '"a, b","5""",0.1,-3,+ve\n')
    check.equal('formulas', nerv.csv_line({ '=A1', '@SUM(A1)' }), "'=A1,'@SUM(A1)\n")
    check.fails('a gap', function() nerv.csv_line({ 1, nil, 3 }) end, 'cell 2')
    local path = new_path()
    nerv.write_csv(path, { { 'x', 'name' }, { 1 / 3, '=A1' } })
    local file = nerv.CsvFile(path)
    same('read back', { file:number(1, 1) - 1 / 3, file:text(1, 2) }, { 0, '=A1' })
end)

for _, path in ipairs(made) do os.remove(path) end
check.done()
