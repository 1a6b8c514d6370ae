-- Recognises the parts of NERV that nerv does not have (docs/porting.md). None of them gets a stand-in, so tests such
-- as `if nerv.TNN` and recipes that bring their own go on working.
local base, matrices = require('layers.base'), require('matrix.classes')

local uncovered = {}

local SAMPLED = 'for a large vocabulary, use g:sampled_cross_entropy in nerv.define'

--- Patterns for a name in `nerv`, and what to say of it.
local NAMES = {
    { '^TNN', 'use a GraphLayer in a nerv.Network' },
    { 'LayerT$', 'it belongs to nerv.TNN; use the class without the T in a nerv.Network' },
    { '^utils$', 'its functions are in nerv itself, such as nerv.printf' },
    { '^Point$', "it demonstrates NERV's C interface" },
    { '^BetterPoint$', "it demonstrates NERV's C interface" },
    { 'CTC', 'use g:ctc in nerv.define' },
    { '^MMI', 'there is no sequence training' },
    { '^MPE', 'there is no sequence training' },
    { '^NCE', SAMPLED },
    { '^Sampled', SAMPLED },
    { '^Class.*Softmax', SAMPLED },
    { 'Decoder$', "`nerv forward` writes what Kaldi's decoders read" },
}

local BUILT_IN = "all of NERV's classes are built in, so leave the line out"
local MODULES = {
    { '^layer%.', BUILT_IN },
    { '^matrix%.', BUILT_IN },
    { '^nn%.', BUILT_IN },
    { '^io%.', BUILT_IN },
    { '^tnn', 'use a GraphLayer in a nerv.Network' },
    { '^kaldi_seq', 'there is no sequence training' },
}

--- The libraries that NERV installed along with itself, by the first part of a module's name.
local LIBRARIES = {
    lfs = { 'LuaFileSystem', 'lua-filesystem', 'luafilesystem' },
    pl = { 'Penlight', 'lua-penlight', 'penlight' },
}
local HOW_TO_INSTALL = '%s is not part of nerv: install it with `apt install %s`, or with '
    .. '`luarocks --lua-version 5.1 install %s` and `eval "$(luarocks --lua-version 5.1 path)"`'

local function hint(what, advice) return ('%s is not covered: %s. docs/porting.md says more'):format(what, advice) end

local function look_up(list, name, what)
    for _, entry in ipairs(list) do
        if name:find(entry[1]) then return hint(what, entry[2]) end
    end
end

--- What to say of a name that the table `nerv` lacks, or nil.
function uncovered.name(name) return look_up(NAMES, name, 'nerv.' .. name) end

--- Whether the matrices of `list` have those widths, and there is at least one.
local function fits(list, widths)
    local matches = false
    for port, m in pairs(type(list) == 'table' and list or {}) do
        if not (matrices.is_matrix(m) and m:ncol() == widths[port]) then return false end
        matches = true
    end
    return matches
end

--- Whether a layer on the stack was given errors that fit it only the other way round.
local function has_swapped_errors()
    for level = 3, 200 do
        if not debug.getinfo(level, 'l') then return false end
        local names, values = {}, {}
        for k = 1, 3 do names[k], values[k] = debug.getlocal(level, k) end
        if names[2] == 'bp_err' and names[3] == 'next_bp_err' and type(values[1]) == 'table' then
            local dim_in, dim_out = base.dims(values[1])
            local first, second = values[2], values[3]
            if not fits(first, dim_out) and fits(first, dim_in) and fits(second, dim_out) then return true end
        end
    end
end

uncovered.FILES_FOR_A_REPO = hint('ParamRepo({file names})', 'make an empty repo and call its import')
uncovered.ONE_INDEX = hint('m[j] for an element of a single row', 'write m[0][j], as rows count from 0')

--- What to say of an error that comes from an old name or form of a call, or nil. It must run in the message handler.
---@param subject Subject
function uncovered.call(subject)
    local module = subject.module
    local library = module and LIBRARIES[module:match('^[^.]*')]
    if library and not (module:find('.', 1, true) and package.searchpath('pl', package.path)) then
        return HOW_TO_INSTALL:format(unpack(library))
    end
    if module then return look_up(MODULES, module, ("NERV's module %s"):format(module)) end
    if not subject.name and has_swapped_errors() then
        return hint('back_propagate with its error lists swapped', "the outputs' errors come first")
    end
end

return uncovered
