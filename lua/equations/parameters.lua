-- Parameters, and the products with them (docs/equations.md).
local nerv, errors, sessions = require('nerv'), require('basics.errors'), require('equations.session')

local Builder = sessions.Builder

local RESERVED = {}
for name in ([[id gconf lconf dim_in dim_out mat_type loc_type pr params
    do_train dropout_rate reversed]]):gmatch('%S+') do
    RESERVED[name] = true
end

local function param_name(session, name, gen)
    errors.expect(name, 'string', session.name .. ': the name of a parameter')
    if gen ~= nil then session.generators[name] = errors.expect(gen, 'function', session.name .. ': the generator') end
    if nerv.Layer[name] or RESERVED[name] or name:find('^_') then
        errors.raise('%s: a parameter cannot be named %s, as the layer has a field of that name', session.name, name)
    end
    return name
end

--- The parameter `<layer id>_<name>`, for `matmul`.
---@param name string
---@param nrow integer
---@param ncol integer
---@param gen? fun(i: integer, j: integer): number
---@return nerv.Weight
function Builder:weight(name, nrow, ncol, gen)
    local session = sessions.of(self)
    return session:weight(session:call('weight', param_name(session, name, gen), nrow, ncol), nrow, ncol)
end

--- The parameter `<layer id>_<name>`: one row, which is the same in all frames.
---@param name string
---@param width integer
---@param gen? fun(i: integer, j: integer): number
---@return nerv.Value
function Builder:bias(name, width, gen)
    return sessions.of(self):apply('bias', param_name(sessions.of(self), name, gen), width)
end

local TRANSPOSES = { N = false, n = false, T = true, t = true }

---@param x nerv.Value
---@param weight nerv.Weight
---@param form? 'N'|'T' with 'T', by the transpose
---@return nerv.Value
function Builder:matmul(x, weight, form)
    local session, transposed = sessions.of(self), TRANSPOSES[form or 'N']
    if transposed == nil then errors.raise("%s: matmul takes 'N' or 'T', not %s", session.name, errors.show(form)) end
    local w = session:own(weight, sessions.Weight)
    return session:apply('matmul', session:node(x), w.slot, w.nrow, w.ncol, transposed)
end

--- As an AffineLayer with the id `<layer id>.<name>`.
---@param name string
---@param width integer
---@param ... nerv.Value
---@return nerv.Value
function Builder:affine(name, width, ...)
    local session = sessions.of(self)
    errors.expect(name, 'string', session.name .. ': the name of an affine map')
    session:note_part('linear', name)
    return session:apply('affine', name, width, session:nodes(...))
end

--- As `affine`, but its weights start at a scale that suits their width, and its bias at 0.
---@param name string
---@param width integer
---@param ... nerv.Value|{bias: boolean?}
---@return nerv.Value
function Builder:linear(name, width, ...)
    local session = sessions.of(self)
    local inputs, options = session:values_and_options('linear', { bias = true }, ...)
    session:note_part('linear', session:expect_name('linear', name))
    return session:apply('linear', name, width, session:nodes(unpack(inputs)), options.bias ~= false)
end

--- The row of `weight` for each id.
---@param weight nerv.Weight
---@param ids nerv.Value one column
---@return nerv.Value
function Builder:lookup(weight, ids)
    local session = sessions.of(self)
    local w = session:own(weight, sessions.Weight)
    return session:apply_to_ids('lookup', session:node(ids), w.slot, w.nrow, w.ncol)
end

--- Looks the ids up in the table `<layer id>.<name>_ltp`. The result's field `table` is that weight.
---@param name string
---@param count integer of the ids that there are
---@param width integer
---@param ids nerv.Value
---@return nerv.Value
function Builder:embed(name, count, width, ids)
    local session = sessions.of(self)
    local weight = session:weight(session:call('table', session:expect_name('embed', name), count, width), count, width)
    local rows = self:lookup(weight, ids)
    rows.table = weight
    session:note_part('embedding', name)
    return rows
end

for operation, centres in pairs({ layer_norm = true, rms_norm = false }) do
    Builder[operation] = function(g, name, x, options)
        local session = sessions.of(g)
        session:note_part('norm', session:expect_name(operation, name))
        local epsilon = session:options(operation, options, { epsilon = true }).epsilon or 1e-5
        return session:apply('normalise', name, session:node(x), centres, epsilon)
    end
end
