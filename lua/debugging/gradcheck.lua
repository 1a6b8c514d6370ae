-- nerv.gradcheck: checks the backward pass of any layer against finite differences (docs/own-layers.md).
local nerv, errors, base = require('nerv'), require('basics.errors'), require('layers.base')
local borrow, differences = require('debugging.borrowing'), require('debugging.differences')
local new_trial, roles_of = require('debugging.trial'), require('debugging.roles')
local samples = require('debugging.samples')
local flatten, matrices, tables = require('network.flatten'), require('matrix.classes'), require('basics.tables')

local OPTIONS = { inputs = 'table', entries = 'number', tolerance = 'number', quiet = 'boolean' }
local DEFAULT_ENTRIES = 24
local randomseed = math.randomseed

local function check_options(options)
    for key, value in pairs(errors.expect_options(options, OPTIONS, 'nerv.gradcheck')) do
        errors.expect(value, OPTIONS[key], 'nerv.gradcheck: ' .. key)
    end
    errors.expect_whole(options.entries or 1, 1, 2 ^ 31 - 1, 'nerv.gradcheck: entries')
    if options.tolerance and not (options.tolerance > 0 and options.tolerance < 1) then
        errors.raise('nerv.gradcheck: tolerance must be between 0 and 1, not %s', options.tolerance)
    end
end

local function is_finite(trial) return trial.value - trial.value == 0 end

--- A trial with a finite value, and the ports that get no error in it.
local function find_trial(layer, flat, given)
    local facts, Type = samples.study(layer, flat.name), matrices.compute_type(layer.gconf or {})
    if given then
        local trial = new_trial(layer, flat, samples.convert(given, Type))
        if not is_finite(trial) then errors.raise('%s: its results on those inputs are not finite', flat.name) end
        return trial, facts.is_target
    end
    local problem
    for _, range in ipairs(samples.RANGES) do
        local inputs, is_target = samples.draw(facts, range, Type)
        local ok, trial = pcall(new_trial, layer, flat, inputs)
        if ok and is_finite(trial) then return trial, is_target end
        problem = problem or not ok and trial
    end
    if problem then error(problem, 0) end
    errors.raise('%s: its results on random inputs are not finite; give it some as `inputs`', flat.name)
end

---@param finding Finding
local function verdict(finding)
    local wrong, worst = finding.wrong, nil
    if #wrong == 0 then return ('ok, in %d of %d entries'):format(finding.checked, finding.size) end
    local has_one_ratio = #wrong > 1
    for _, entry in ipairs(wrong) do
        local gap, ratio = math.abs(entry.claimed - entry.found), entry.claimed / entry.found
        if not (worst and gap <= math.abs(worst.claimed - worst.found)) then worst = entry end
        has_one_ratio = has_one_ratio and math.abs(ratio - wrong[1].claimed / wrong[1].found) <= 0.01 * math.abs(ratio)
    end
    return ('WRONG in %d of %d checks. At %s, the layer gives %.6g and finite differences give %.6g%s'):format(
        #wrong, finding.checked, worst.place, worst.claimed, worst.found,
        has_one_ratio and ('. Each is %.3g times what it should be'):format(worst.claimed / worst.found + 0) or '')
end

--- The parameters in the order of their ids, and why those that are not checked are left out.
local function sort_params(roles)
    local params, trained, excuses = {}, {}, {}
    for param in pairs(roles) do params[#params + 1] = param end
    table.sort(params, function(a, b) return tostring(a.id) < tostring(b.id) end)
    for _, param in ipairs(params) do
        excuses[param] = roles[param] == 'untrained' and 'untrained' or param.no_update and 'frozen'
            or not matrices.is_matrix(param.trans) and 'no matrix' or nil
        trained[#trained + 1] = not excuses[param] and param or nil
    end
    return params, trained, excuses
end

local function examine(layer, options)
    randomseed(1)
    require('native.run').branch(1, 0)
    local flat = flatten(layer, 'nerv.gradcheck of ' .. base.name(layer), true)
    local trial, is_target = find_trial(layer, flat, options.inputs)
    local element = matrices.compute_type(layer.gconf or {}).__typename:match('%u%l+$')
    local precision, entries = tables.copy(differences.PRECISIONS[element]), options.entries or DEFAULT_ENTRIES
    precision.tolerance = options.tolerance or precision.tolerance
    local roles, lines, checked, wrong = roles_of(flat.leaves), {}, 0, {}
    local params, trained, excuses = sort_params(roles)
    local input_errors, gradients, is_from_update = trial:differentiate(trained)

    local function check(name, excuse, subject, remark)
        local finding = not excuse and differences.compare(trial, subject, precision, entries)
        local is_wrong = finding and #finding.wrong > 0
        local text = finding and verdict(finding) or 'not checked: ' .. excuse
        lines[#lines + 1] = ('  %s: %s%s'):format(name, text, is_wrong and remark or '')
        checked, wrong[#wrong + 1] = checked + (finding and 1 or 0), is_wrong and name or nil
    end
    for port, values in ipairs(trial.inputs) do
        local excuse = (is_target[port] or not input_errors[port]) and 'ids or targets'
        check('input ' .. port, excuse, { values = values, gradients = input_errors[port], is_input = true })
    end
    for _, param in ipairs(params) do
        local subject = { values = { param.trans }, gradients = { gradients[param] } }
        subject.is_diagonal = roles[param] == 'diagonal'
        local remark = is_from_update[param] and '. The gradient is the step of its update, with gconf.lrate = 1'
        check('parameter ' .. tostring(param.id), excuses[param], subject, remark)
    end
    if checked == 0 or #flat.outputs + #trial.losses == 0 then
        errors.raise('%s: it has no gradient to check', flat.name)
    end
    local result = #wrong == 0 and 'all gradients are right' or 'wrong: ' .. table.concat(wrong, ', ')
    table.insert(lines, 1, ('%s, in %s: %s'):format(flat.name, precision.name, result))
    return { is_right = #wrong == 0, report = table.concat(lines, '\n') }
end

--- Prints what it finds, unless `quiet` is set, and leaves the layer as it was.
---@param layer nerv.Layer|nerv.Network
---@param options? {inputs: nerv.Matrix[][]?, entries: integer?, tolerance: number?, quiet: boolean?}
---@return boolean is_right
---@return string report
function nerv.gradcheck(layer, options)
    local root = nerv.is_type(layer, 'nerv.Network') and layer.network or layer
    ---@cast root nerv.Layer
    base.expect_layer(root, 'nerv.gradcheck: the first argument')
    options = options or {}
    check_options(options)
    local function body() return examine(root, options) end
    -- A layer that makes matrices of a class that it names itself fails in f64.
    local ok, result = borrow(root, true, body)
    if not ok then ok, result = borrow(root, false, body) end
    if not ok then error(result, 0) end
    if not options.quiet then print(result.report) end
    return result.is_right, result.report
end
