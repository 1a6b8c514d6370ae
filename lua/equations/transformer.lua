-- The short forms for Transformers: positions, and attention with its projections (docs/equations.md).
local errors, sessions = require('basics.errors'), require('equations.session')

local Builder = sessions.Builder

--- The wavelengths of positions run from 2π to 2π times this.
local function base_of(session, operation, options)
    local base = options.base or 10000
    if not (type(base) == 'number' and base > 0) then
        session:raise('the base of %s must be a positive number, not %s', operation, errors.show(base))
    end
    return base
end

--- As wide as `x`. At frame t, columns 2i and 2i + 1 are the sine and the cosine of t / base^(2i / width).
---@param x nerv.Value
---@param options? {base: number?}
---@return nerv.Value
function Builder:sinusoids(x, options)
    local session, speeds, phases = sessions.of(self), {}, {}
    local base = base_of(session, 'sinusoids', session:options('sinusoids', options, { base = true }))
    local width = session:operand(x).width
    for j = 0, width - 1 do
        speeds[j + 1], phases[j + 1] = base ^ (-(j - j % 2) / width), j % 2 * math.pi / 2
    end
    return self:sin(self:position(x) * self:constant(speeds) + self:constant(phases))
end

--- Turns column i of each head's first half and of its second by the angle t / base^(2i / the head's width).
---@param x nerv.Value
---@param options? {heads: integer?, base: number?}
---@return nerv.Value
function Builder:rotary(x, options)
    local session, speeds = sessions.of(self), {}
    options = session:options('rotary', options, { heads = true, base = true })
    local base, width = base_of(session, 'rotary', options), session:operand(x).width
    local heads = errors.expect_whole(options.heads or 1, 1, width, session.name .. ': the heads of rotary')
    if width % (2 * heads) ~= 0 then
        session:raise('rotary needs heads of an even width, but %d heads share %d columns', heads, width)
    end
    local half, halves = width / heads / 2, { self:split(x, 2 * heads) }
    for k = 1, #halves, 2 do halves[k], halves[k + 1] = halves[k + 1], halves[k] end
    -- The first half of each head turns the other way, which gives its sine the minus sign.
    for j = 0, width - 1 do speeds[j + 1] = (j % (2 * half) < half and -1 or 1) * base ^ (-(j % half) / half) end
    local angles = self:position(x) * self:constant(speeds)
    return x * self:cos(angles) + self:concat(unpack(halves)) * self:sin(angles)
end

local MULTIHEAD = { heads = true, causal = true, window = true, dropout = true, memory = true, rotary = true }

--- Attention between linear maps, as wide as `x`. With `memory`, the keys and values come from that.
---@param name string
---@param x nerv.Value
---@param options? table
---@return nerv.Value
function Builder:multihead(name, x, options)
    local session = sessions.of(self)
    session:expect_name('multihead', name)
    options = session:options('multihead', options, MULTIHEAD)
    local width = session:operand(x).width
    local members = options.memory and { '.q', '.kv', '.out' } or { '.qkv', '.out' }
    session:note_part('group', name, { members = members, rotary = options.rotary })
    local q, k, v
    if options.memory then
        q = self:linear(name .. '.q', width, x)
        k, v = self:split(self:linear(name .. '.kv', 2 * width, options.memory), 2)
    else
        q, k, v = self:split(self:linear(name .. '.qkv', 3 * width, x), 3)
    end
    if options.rotary then
        q, k = self:rotary(q, { heads = options.heads }), self:rotary(k, { heads = options.heads })
    end
    local seen = { heads = options.heads, causal = options.causal, window = options.window, dropout = options.dropout }
    return self:linear(name .. '.out', width, self:attention(q, k, v, seen))
end
