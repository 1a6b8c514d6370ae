-- CuMatrix against MMatrix, at sizes that reach cuBLAS, sums in parts and several rounds of each kernel's loops.
-- As `nerv --tf32 large.lua tf32`, it checks that the products are rounded to TF32, and by no more.
nerv.include('../conformance/check.lua')

--- Each case makes its operands with `new(nrow, ncol)` and `ids(count, limit)`, and returns its results.
local cases = {}

for _, size in ipairs({ { 20, 300, 300 }, { 32, 512, 1024 }, { 301, 263, 129 }, { 70, 40, 5000 } }) do
    local m, n, k = unpack(size)
    cases[('mul %dx%dx%d'):format(m, n, k)] = function(new)
        local results = {}
        for _, form in ipairs({ { 'N', 'N' }, { 'N', 'T' }, { 'T', 'N' } }) do
            local c = new(m, n)
            local left = form[1] == 'N' and new(m, k) or new(k, m)
            c:mul(left, form[2] == 'N' and new(k, n) or new(n, k), 0.5, -1, unpack(form))
            results[#results + 1] = c
        end
        return unpack(results)
    end
end

function cases.softmax(new)
    local m = new(30, 10000)
    return m, m:softmax(m)
end

function cases.sums(new) return new(20000, 9):colsum(), new(2, 100000):rowsum(), new(100, 9000):colsum() end

function cases.pointwise(new)
    local a, b = new(517, 613), new(517, 613)
    a:add_row(new(1, 613), 2)
    b:tanh(a)
    a:sigmoid_grad(a, b)
    b:prefixsum_row(b)
    return a, b:trans()
end

function cases.rows(new, ids)
    local words, picked, index = new(50, 300), new(2100, 300), ids(2100, 50)
    picked:copy_rows_fromd_by_colidx(words, index)
    words:update_select_rows_by_colidx(new(2100, 300), index, 0.1, 0.01)
    return words, picked
end

local function results(case, Type, Host)
    local made = 0
    local function make(fill, nrow, ncol, limit)
        made = made + 1
        return Type.new_from_host(fill(Host(nrow, ncol), 'matrix ' .. made, limit))
    end
    local function new(nrow, ncol) return make(check.fill, nrow, ncol) end
    return { case(new, function(count, limit) return make(check.fill_ids, count, 1, limit) end) }
end

--- The 2-norm, which unlike a maximum lets no NaN pass.
local function norm(m)
    local squares = m:create()
    squares:mul_elem(m, m)
    return math.sqrt(squares:rowsum():colsum()[0][0])
end

local tolerances, is_tf32, rounded = { Float = 2e-5, Double = 1e-13 }, arg[1] == 'tf32', 0
if is_tf32 then
    tolerances = { Float = 1e-3 }
    for name in pairs(cases) do cases[name] = name:find('^mul') and cases[name] or nil end
end

for precision, tolerance in pairs(tolerances) do
    local Host = nerv['MMatrix' .. precision]
    for name, case in pairs(cases) do
        check.group(name, function()
            local got, again = results(case, nerv['CuMatrix' .. precision], Host), nil
            if precision == 'Float' then again = results(case, nerv.CuMatrixFloat, Host) end
            for k, want in ipairs(results(case, Host, Host)) do
                local label, distance = ('%s %s %d'):format(precision, name, k), norm(got[k]:new_to_host() - want)
                check.that(label, distance <= tolerance * norm(want), ('off by %g of %g'):format(distance, norm(want)))
                if distance > 5e-5 * norm(want) then rounded = rounded + 1 end
                if again then check.equal(label .. ' repeats', norm(again[k] - got[k]), 0) end
            end
        end)
    end
end
if is_tf32 then check.that('some product is rounded to TF32', rounded > 0) end

check.done()
