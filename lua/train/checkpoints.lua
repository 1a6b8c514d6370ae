-- The state of a run: how it is taken from the model and the config, stored, and put back (docs/runs.md).
local nerv, errors, dist, tables = require('nerv'), require('basics.errors'), require('dist'), require('basics.tables')
local files, packing, snapshots = require('native.files'), require('files.packing'), require('train.snapshots')

local checkpoints = {}

local CHUNK = '{id="state",type="nerv.RunState"}'

--- Replaces the file in one step. It is safetensors, with the plain data as the one object's info.
function checkpoints.write(path, state)
    local plain, list = packing.split(state)
    -- The header must be UTF-8, which a string need not be.
    local text = tables.literal(plain):gsub('[\128-\255]', function(byte) return '\\' .. byte:byte() end)
    local output = files.create(path)
    local ok, problem = pcall(function()
        files.begin(output, CHUNK, text)
        for _, m in ipairs(list) do
            files.save(output, m)
        end
        files.finish(output)
        files.commit(output)
    end)
    if ok then return end
    files.discard(output)
    error(problem, 0)
end

--- Such a state has the metrics of all epochs, where later ones have the last and the best.
local function from_version_1(state)
    local schedule = state.schedule
    state.lines, schedule.best_line = state.history, state.history[schedule.best_epoch + 1]
    for _, line in ipairs(state.lines) do
        schedule.fault = line.fault or schedule.fault
    end
    return state
end

--- Earlier states have `{_type, _values}` around each matrix of a snapshot.
local function unwrapped(value)
    if type(value) ~= 'table' then return value end
    if value._type and type(value._values) == 'table' and value._values._matrix then
        return rawset(value._values, 'original', value._type)
    end
    for key, item in pairs(value) do value[key] = unwrapped(item) end
    return value
end

---@return table|nil state nil if there is no such file
function checkpoints.read(path)
    if not require('basics.utilities').exists(path) then return nil end
    local reader, headers = files.open(path)
    if #headers ~= 1 or headers[1].type ~= 'nerv.RunState' or type(headers[1].info) ~= 'table' then
        errors.raise("%s does not hold a run's state", path)
    end
    local payload = files.payload(reader, 0)
    local state = packing.join(unwrapped(headers[1].info), function(m) return files.load(m.type, payload) end)
    files.release(payload)
    files.release(reader)
    return state.history and from_version_1(state) or state
end

---@param model Model
---@return table<string, Snapshot> by id
function checkpoints.take_params(model, with_momentum)
    local taken, params, ids = {}, model:params()
    for k, param in ipairs(params) do
        taken[ids[k]] = snapshots.take_param(param, with_momentum)
    end
    return taken
end

--- A parameter that has come since keeps its value.
local function restore_params(model, taken)
    local params, ids = model:params()
    for k, param in ipairs(params) do
        if taken[ids[k]] then snapshots.restore_param(param, taken[ids[k]]) end
    end
end

--- Like `restore_params`, but what the config has frozen or thawed since stays so.
function checkpoints.roll_back(model, taken)
    local params, ids = model:params()
    for k, param in ipairs(params) do
        if taken[ids[k]] then taken[ids[k]].fields.no_update = rawget(param, 'no_update') end
    end
    restore_params(model, taken)
end

local SCALAR = snapshots.SCALAR

--- What the schedule or the config's hooks have set since `gconf` was `initial`. An empty table stands for nil.
local function changed_settings(gconf, initial)
    local changed = {}
    for key, value in pairs(gconf) do
        if type(key) == 'string' and SCALAR[type(value)] and value ~= initial[key] then changed[key] = value end
    end
    for key, value in pairs(initial) do
        if type(key) == 'string' and SCALAR[type(value)] and gconf[key] == nil then changed[key] = {} end
    end
    return changed
end

--- All ranks must call it. The result is whole on rank 0.
---@param learner Learner
---@param params table<string, Snapshot>
---@param own {position: table|nil, variables: SavedVariables} this rank's place in a pass, and its variables
function checkpoints.take(learner, initial_gconf, params, own)
    own.holder, own.layers = snapshots.take(learner.holder), {}
    for k, layer in ipairs(learner.model:layers()) do
        own.layers[k] = snapshots.take(layer)
    end
    return {
        params = params,
        step = learner.model.step,
        progress = tables.copy(learner.model.progress),
        settings = changed_settings(learner.model.gconf, initial_gconf),
        ranks = dist.gather(own),
    }
end

local function expect_same_model(model, state)
    local params, ids = model:params()
    for k, param in ipairs(params) do
        local saved = state.params[ids[k]] or errors.raise('cannot resume: the run has no parameter %s', ids[k])
        local values, trans = saved.fields.trans, param.trans
        local are_matrices = nerv.is_type(values, 'nerv.Matrix') and nerv.is_type(trans, 'nerv.Matrix')
        if are_matrices and (values:nrow() ~= trans:nrow() or values:ncol() ~= trans:ncol()) then
            errors.raise(
                'cannot resume: the parameter %s was %dx%d, and is now %dx%d',
                ids[k],
                values:nrow(),
                values:ncol(),
                trans:nrow(),
                trans:ncol()
            )
        end
    end
end

--- This rank's part of a state. With another number of ranks than before, each gets what rank 0 had.
function checkpoints.own_part(state) return state.ranks[#state.ranks == dist.size() and dist.rank() + 1 or 1] end

---@param learner Learner
function checkpoints.restore(learner, initial_gconf, state)
    local model, own = learner.model, checkpoints.own_part(state)
    expect_same_model(model, state)
    snapshots.restore(learner.holder, own.holder)
    for k, layer in ipairs(model:layers()) do
        if own.layers[k] then snapshots.restore(layer, own.layers[k]) end
    end
    restore_params(model, state.params)
    for key, value in pairs(initial_gconf) do
        if SCALAR[type(value)] then model.gconf[key] = value end
    end
    for key, value in pairs(state.settings) do
        if type(value) == 'table' then value = nil end
        model.gconf[key] = value
    end
    -- A folder of version 2 has no progress.
    model.step, model.progress = state.step, tables.copy(state.progress or {})
end

return checkpoints
