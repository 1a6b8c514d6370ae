-- Runs the program that arg[1] names with an absolute path, and reads what it writes.
local support = nerv.include('support.lua')
local get = support.get
local NERV, CONFIG = arg[1], support.shell('realpath "%s../speech/decode_config.lua"', check.dir)

--- Runs nerv in `dir`, and returns its status, its standard error and its standard output.
local function run(dir, words)
    local status = support.shell("cd '%s' && '%s' -c --threads 1 %s >stdout 2>stderr; echo $?", dir, NERV,
        (words:gsub('CONFIG', function() return "'" .. CONFIG .. "'" end)))
    return tonumber(status), get(dir .. 'stderr'), get(dir .. 'stdout')
end

local function ends_with(want, dir, words, ...)
    local status, log, output = run(dir, words)
    check.that(words, status == want and not log:find('panicked'), ('status %d: %s'):format(status, log))
    if ... then check.fails(words .. ' says why', function() error(log, 0) end, ...) end
    return output
end

local function succeeds(...) return ends_with(0, ...) end
local function fails(...) return ends_with(1, ...) end

local function load(path, settings)
    local repo = nerv.ParamRepo()
    repo:import({ path }, settings or { use_cpu = true })
    return repo.params, repo
end

local function archive(path)
    local reader = nerv.KaldiReader({}, { id = 'x', feature_rspecifier = 'ark:' .. path, need_key = true })
    local matrices, keys = {}, {}
    for data in reader.get_data, reader do matrices[#keys + 1], keys[#keys + 1] = data.x, data.key end
    return matrices, table.concat(keys, ' ')
end

local function distance(a, b)
    local worst = a:nrow() == b:nrow() and 0 or math.huge
    for _, x in ipairs(worst == 0 and check.flat(a - b) or {}) do
        if x ~= x then return x end
        worst = math.max(worst, math.abs(x))
    end
    return worst
end

return { ends_with = ends_with, succeeds = succeeds, fails = fails, load = load, archive = archive,
         distance = distance, CONFIG = CONFIG }
