-- Convolutions over time, and batch normalisation (docs/sequences.md).
local errors, sessions = require('basics.errors'), require('equations.session')

local Builder = sessions.Builder

local OPTIONS = { kernel = true, stride = true, dilation = true, causal = true, bias = true }

--- Without a `width`, the convolution is depthwise.
---@param g nerv.Builder
---@param operation string
---@param name string
---@param width integer?
---@param x nerv.Value
---@param options table?
---@return nerv.Value
local function convolve(g, operation, name, width, x, options)
    local session = sessions.of(g)
    local node, given = session:node(x), session:options(operation, options, OPTIONS)
    if given.kernel == nil then session:raise('%s %s needs a kernel, as in { kernel = 3 }', operation, name) end
    local function what(key) return ('%s: the %s of %s %s'):format(session.name, key, operation, name) end
    local function size(key)
        return given[key] == nil and 1 or errors.expect_whole(given[key], 1, sessions.MAX_FRAMES, what(key))
    end
    local function flag(key, default)
        if given[key] == nil then return default end
        return errors.expect(given[key], 'boolean', what('option ' .. key))
    end
    local sizes = { size('kernel'), size('stride'), size('dilation') }
    session:note_part('conv1d', name, { kernel = { sizes[1] } })
    return session:apply('convolution', name, node, width, sizes, flag('causal', false), flag('bias', true))
end

--- A convolution over the frames of each sequence, to `width` columns.
---@param name string
---@param width integer
---@param x nerv.Value
---@param options nerv.ConvolutionOptions
---@return nerv.Value
function Builder:conv(name, width, x, options)
    local session = sessions.of(self)
    session:expect_name('conv', name)
    width = errors.expect_whole(width, 1, sessions.MAX_FRAMES, ('%s: the width of conv %s'):format(session.name, name))
    return convolve(self, 'conv', name, width, x, options)
end

--- A convolution of each column by itself.
---@param name string
---@param x nerv.Value
---@param options nerv.ConvolutionOptions
---@return nerv.Value
function Builder:depthwise(name, x, options)
    sessions.of(self):expect_name('depthwise', name)
    return convolve(self, 'depthwise', name, nil, x, options)
end

--- Normalises each column over the real rows of the mini-batch, and outside training by the statistics that it keeps.
---@param name string
---@param x nerv.Value
---@param options? table of which there are none
---@return nerv.Value
function Builder:batch_norm(name, x, options)
    local session = sessions.of(self)
    session:note_part('batch_norm', session:expect_name('batch_norm', name))
    session:options('batch_norm', options, {})
    return session:apply('batch_norm', name, session:node(x))
end
