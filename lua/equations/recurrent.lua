-- The short forms g:lstm, g:blstm, g:gru and g:bgru, which stack the built-in recurrent layers (docs/equations.md).
local errors, tables, sessions = require('basics.errors'), require('basics.tables'), require('equations.session')

local Builder = sessions.Builder

local MAX_LAYERS = 1000

--- Each makes one layer in one direction. `conf` holds what all kinds take.
local CELLS = {
    lstm = function(g, name, conf, options, inputs)
        conf.peephole = options.peephole or false
        if not options.projection then return g:layer('nerv.LSTMLayer', name, conf, unpack(inputs)) end
        conf.cell_dim, conf.dim_out = conf.dim_out[1], { options.projection }
        return g:layer('nerv.LSTMPLayer', name, conf, unpack(inputs))
    end,
    gru = function(g, name, conf, options, inputs)
        conf.pytorch = options.pytorch
        -- A GRULayer would take a second input for its state.
        return g:layer('nerv.GRULayer', name, conf, g:concat(unpack(inputs)))
    end,
}

local function add(operation, cell, is_both_ways)
    local known = { layers = true, dropout = true, weight_dropout = true, state_dropout = true }
    known.reversed = not is_both_ways or nil
    if cell == CELLS.lstm then known.peephole, known.projection = true, true else known.pytorch = true end

    Builder[operation] = function(g, name, width, ...)
        local session = sessions.of(g)
        local function whole(value, most, what)
            return errors.expect_whole(value, 1, most, ('%s: the %s of %s'):format(session.name, what, operation))
        end
        session:expect_name(operation, name)
        local shared = { dim_out = { whole(width, sessions.MAX_FRAMES, 'width') } }
        local inputs, options = session:values_and_options(operation, known, ...)
        if #inputs == 0 then session:raise('%s has no input', operation) end
        if options.projection then whole(options.projection, sessions.MAX_FRAMES, 'projection') end
        shared.weight_dropout, shared.state_dropout = options.weight_dropout, options.state_dropout
        local function run(id, reversed)
            local conf = tables.copy(shared)
            conf.reversed = reversed
            return cell(g, id, conf, options, inputs)
        end

        local levels = {}
        for k = 1, whole(options.layers or 1, MAX_LAYERS, 'layers') do levels[k] = tostring(k) end
        if options.layers then session:note_part('group', name, { members = levels }) end
        for k = 1, #levels do
            local id = options.layers and name .. k or name
            if k > 1 and options.dropout then inputs = { g:dropout(inputs[1], options.dropout) } end
            if is_both_ways then
                session:note_part('group', id, { members = { '.forward', '.backward' } })
                inputs = { g:concat(run(id .. '.forward', false), run(id .. '.backward', true)) }
            else
                inputs = { run(id, options.reversed) }
            end
        end
        if options.dropout and not options.layers then
            session:raise('the dropout of %s lies between its layers, so it needs `layers`; use g:dropout', operation)
        end
        return inputs[1]
    end
end

for name, cell in pairs(CELLS) do
    add(name, cell, false)
    add('b' .. name, cell, true)
end
