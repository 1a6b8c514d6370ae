-- nerv.summary: a table of a model's layers, shapes and parameters (docs/own-layers.md).
local nerv, base, matrices = require('nerv'), require('layers.base'), require('matrix.classes')
local flatten, native, roles_of = require('network.flatten'), require('native.network'), require('debugging.roles')
local params_of, runs, tables = require('layers.members'), require('network.runs'), require('basics.tables')

local summary = {}

local function grouped(n) return (('%d'):format(n):reverse():gsub('%d%d%d', '%0,'):gsub(',$', ''):reverse()) end

local function size_of(param, role)
    if not matrices.is_matrix(param.trans) then return 0 end
    return (role == 'diagonal' and 1 or param.trans:nrow()) * param.trans:ncol()
end

local function status_of(param, role, scales)
    return role == 'untrained' and 'untrained' or (param.no_update or scales[param] == 0) and 'frozen' or 'trained'
end

local function name_of(layer) return 'nerv.summary of ' .. base.name(layer) end

--- The one line of totals.
---@param layer nerv.Layer
---@param scales table<nerv.Param, number> the factors on the rates that patterns give
---@return string
function summary.totals(layer, scales)
    local sums, count = { trained = 0, frozen = 0, untrained = 0 }, 0
    for param, role in pairs(roles_of(flatten(layer, name_of(layer), true).leaves)) do
        local status = status_of(param, role, scales)
        sums[status], count = sums[status] + size_of(param, role), count + 1
    end
    local all, parts = sums.trained + sums.frozen + sums.untrained, {}
    for _, status in ipairs({ 'trained', 'frozen', 'untrained' }) do
        parts[#parts + 1] = sums[status] > 0 and ('%s %s'):format(grouped(sums[status]), status) or nil
    end
    local detail = sums.trained == all and '' or ': ' .. table.concat(parts, ', ')
    return ('%s numbers in %d parameter%s%s'):format(grouped(all), count, count == 1 and '' or 's', detail)
end

local function ports(widths, clocks)
    local parts = {}
    for port, width in ipairs(widths) do
        parts[port] = ('%s x %s'):format(clocks[port] or 'frames', width == base.ANY and 'any' or width)
    end
    return #parts > 0 and table.concat(parts, ', ') or 'nothing'
end

--- The clocks of the network's inputs, and by layer those of each of its uses' outputs. They come from the compiler,
--- for a network that has all those as its outputs.
local function clocks_of(root, open)
    for _, leaf in ipairs(open.leaves) do
        for _, width in ipairs(table.connect(leaf.dim_in, leaf.dim_out)) do
            -- Only direct calls can run this, and they know of one clock.
            if width == base.ANY then return {}, {}, {} end
        end
    end
    local flat, of_layer = runs.flatten(root, name_of(root)), {}
    local at = #flat.outputs
    for position, leaf in ipairs(flat.leaves) do
        for port = 1, #leaf.dim_out do
            table.insert(flat.outputs, { from = leaf, leaf = position, port = port, shifts = {}, through = '' })
        end
    end
    local traits = native.traits(flat)
    for _, leaf in ipairs(flat.leaves) do
        of_layer[leaf.layer] = of_layer[leaf.layer] or {}
        table.insert(of_layer[leaf.layer], table.move(traits.output_clocks, at + 1, at + #leaf.dim_out, 1, {}))
        at = at + #leaf.dim_out
    end
    return traits.input_clocks, traits.output_clocks, of_layer
end

--- A layer's parameters in the order in which its equations make them, and any others by id.
local function in_order(layer)
    local definition, ordered, seen = layer._definitions and layer._definitions[layer._kind], {}, {}
    for k, declared in ipairs(definition and definition.params or {}) do
        ordered[k] = require('layers.derived').bound(layer, declared)
    end
    local params = {}
    for _, param in ipairs(table.extend(ordered, params_of(layer))) do
        params[#params + 1], seen[param] = not seen[param] and param or nil, true
    end
    return params
end

local function param_row(param, role, scales, first_user)
    local trans, status, notes = param.trans, status_of(param, role, scales), {}
    notes[#notes + 1] = first_user and 'shared with ' .. first_user
    notes[#notes + 1] = role == 'diagonal' and 'diagonal' or nil
    notes[#notes + 1] = status ~= 'trained' and status or scales[param] and ('rate x %g'):format(scales[param]) or nil
    local shape = matrices.is_matrix(trans) and ('%d x %d'):format(trans:nrow(), trans:ncol()) or ''
    local size = first_user and '' or grouped(size_of(param, role))
    return { '  ' .. tostring(param.id), '', shape, size, table.concat(notes, ', ') }
end

local NUMBERS_COLUMN = 4

local function laid_out(rows)
    local widths, lines = {}, {}
    for _, row in ipairs(rows) do
        for k, cell in ipairs(row) do widths[k] = math.max(widths[k] or 0, #cell) end
    end
    for n, row in ipairs(rows) do
        local cells = tables.copy(row)
        for k, cell in ipairs(row) do
            local room = (' '):rep(widths[k] - #cell)
            cells[k] = k == NUMBERS_COLUMN and room .. cell or cell .. room
        end
        lines[n] = table.concat(cells, '  '):gsub(' +$', '')
    end
    return table.concat(lines, '\n')
end

---@param root nerv.Layer
---@param scales table<nerv.Param, number> the factors on the rates that patterns give
---@return string
function summary.text(root, scales)
    local flat = flatten(root, name_of(root), true)
    local roles, users = roles_of(flat.leaves), {}
    local input_clocks, output_clocks, clocks_by_layer = clocks_of(root, flat)
    local rows = { { 'layer, parameter', 'class', 'shape', 'numbers' } }
    for _, leaf in ipairs(flat.leaves) do
        local clocks = table.remove(clocks_by_layer[leaf.layer] or {}, 1) or {}
        local class = (nerv.typename(leaf.layer) or ''):gsub('^nerv%.', '')
        rows[#rows + 1] = { leaf.id, class, ports(leaf.dim_out, clocks) }
        for _, param in ipairs(in_order(leaf.layer)) do
            rows[#rows + 1] = param_row(param, roles[param], scales, users[param])
            users[param] = users[param] or leaf.id
        end
    end
    local takes, gives = ports(flat.inputs, input_clocks), ports(select(2, base.dims(root)), output_clocks)
    local heading = ('%s takes %s and gives %s'):format(tostring(root.id), takes, gives)
    return ('%s\n\n%s\n\n%s'):format(heading, laid_out(rows), summary.totals(root, scales))
end

--- Describes a layer, a graph or a Network, which needs no `init`.
---@param model nerv.Layer|nerv.Network
---@return string
function nerv.summary(model)
    local root = nerv.is_type(model, 'nerv.Network') and model.network or model
    ---@cast root nerv.Layer
    return summary.text(base.expect_layer(root, 'nerv.summary: its argument'), {})
end

return summary
