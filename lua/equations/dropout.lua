-- Dropout (docs/equations.md).
--
-- A weight has the same mask on all ranks, and while it trains it needs three more matrices of its size.
local errors, sessions = require('basics.errors'), require('equations.session')

local Builder = sessions.Builder

--- For a value and for a weight, what a mask may be drawn by. The first is the default.
local MASKS = { [sessions.Value] = { 'frame', 'sequence' }, [sessions.Weight] = { 'element', 'row' } }

--- Without a rate, it is found at each call as a DropoutLayer's is.
---@generic T: nerv.Value|nerv.Weight
---@param x T
---@param rate? number
---@param options? {by: string?}
---@return T
function Builder:dropout(x, rate, options)
    local session = sessions.of(self)
    if type(rate) == 'table' and not getmetatable(rate) and options == nil then rate, options = nil, rate end
    if rate ~= nil and not (type(rate) == 'number' and rate >= 0 and rate <= 1) then
        session:raise('the dropout rate must be from 0 to 1, not %s', errors.show(rate))
    end
    local kind = getmetatable(x) == sessions.Weight and sessions.Weight or sessions.Value
    local usual, other = unpack(MASKS[kind])
    local by = session:options('dropout', options, { by = true }).by or usual
    if by ~= usual and by ~= other then
        session:raise("the dropout of a %s is by '%s' or by '%s', not by %s", kind.__typename, usual, other,
            errors.show(by))
    end
    if kind == sessions.Value then return session:apply('dropout', session:node(x), rate, by == other) end
    local w = session:own(x, sessions.Weight)
    return session:weight(session:call('dropped_weight', w.slot, w.nrow, w.ncol, rate, by == other), w.nrow, w.ncol)
end
