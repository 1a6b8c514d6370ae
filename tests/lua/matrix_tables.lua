-- from_table and to_table (docs/daily.md).
nerv.include('../conformance/check.lua')
local support = nerv.include('data_support.lua')
local rejects, Int = support.rejects, nerv.MMatrixInt

for _, Type in ipairs(support.ALL_TYPES) do
    check.group(Type.__typename, function()
        local m = Type.from_table({ { 1, 2, 3 }, { 4, 5, -6 } })
        check.equal('the class', getmetatable(m), Type)
        check.equal('the elements', support.text(m), '1 2 3; 4 5 -6')
        check.equal('back again', table.tostring(m:to_table()), '{{1,2,3},{4,5,-6}}')
        check.list('a row view gives a list', m[1]:to_table(), '4 5 -6')
        check.equal('a list gives a row', table.tostring(Type.from_table({ 7, 8 }):to_table()), '{{7,8}}')
        check.equal('no rows', table.tostring(Type.from_table({}):to_table()), '{}')
        check.equal('no columns', table.tostring(Type.from_table({ {}, {} }):to_table()), '{{},{}}')
        for _, case in ipairs({
            { { { 1, 2 }, { 3 } }, 'row 2 has 1 entries, but row 1 has 2' },
            { { { 1, 2 }, { 3, '4' } }, 'the entry [2][2] must be', 'not "4"' },
            { { { { 1 } } }, 'the entry [1][1] must be', 'not a table' },
            { { 1, true }, 'the entry [2] must be' },
            { { { 1 }, 2 }, 'row 2 must be a list, not 2' },
            { { [0] = 1, 2 }, 'counts from 1, but has the key 0' },
            { { { 1, x = 2 } }, 'row 1', 'the key "x"' },
            { { { 1, nil, 3 } }, 'row 1 has no entry 2' },
            { m, 'the table must be a list, not a nerv.' },
        }) do
            rejects(case[2], function() Type.from_table(case[1]) end, 'from_table', unpack(case, 2))
        end
    end)
end

check.group('exact values', function()
    local doubles = nerv.CuMatrixDouble.from_table({ 0.1, math.huge, 0 / 0 })[0]:to_table()
    check.that('doubles', doubles[1] == 0.1 and doubles[2] == math.huge and doubles[3] ~= doubles[3])
    local ints = Int.from_table({ 2 ^ 53, 9007199254740993LL, -2 ^ 63, 9223372036854775807ULL })[0]:to_table()
    check.equal('a number where one is exact', ints[1], 2 ^ 53)
    check.list('64 bits beyond that', { tostring(ints[2]), tostring(ints[3]), tostring(ints[4]) },
        '9007199254740993LL -9223372036854775808LL 9223372036854775807LL')
    for _, x in ipairs({ 1.5, 0 / 0, math.huge, 2 ^ 63, 9223372036854775808ULL }) do
        rejects(tostring(x), function() Int.from_table({ x }) end, 'must be a whole number of 64 bits')
    end
end)

check.done()
