---@meta
-- Equations (docs/equations.md).

--- Gets a value for each input port, and returns one for each output port.
---@alias nerv.Equations fun(g: nerv.Builder, ...: nerv.Value): ...

--- A number is the same in all frames and columns.
---@alias nerv.Operand nerv.Value|number

--- All frames of one quantity. `+`, `-`, `*`, `/` and `^` work element by element. One side of `^` is a number: a
--- positive base, or an exponent, which must be whole for a negative value.
---@class nerv.Value
---@field width integer # Its columns.
---@field table nerv.Weight # Only in the result of `g:embed`: the weight that its rows come from.
---@operator add(nerv.Operand): nerv.Value
---@operator sub(nerv.Operand): nerv.Value
---@operator mul(nerv.Operand): nerv.Value
---@operator div(nerv.Operand): nerv.Value
---@operator pow(number): nerv.Value
---@operator unm: nerv.Value

--- A trained matrix, for `matmul` and `lookup`.
---@class nerv.Weight

--- The options of `g:lstm`, `g:blstm`, `g:gru` and `g:bgru`.
---@class nerv.RecurrentOptions
---@field layers? integer # Stacks that many, named `<name>1`, `<name>2`, ...
---@field dropout? number # The rate between the layers of a stack.
---@field weight_dropout? number # The rate on the weights that read the previous output.
---@field state_dropout? number # The rate on the previous output, with one mask for each sequence.
---@field reversed? boolean # For one direction: runs from the last frame to the first.
---@field peephole? boolean # For an LSTM: true gives the gates weights on the cells.
---@field pytorch? boolean # For a GRU: true gives PyTorch's equation.
---@field projection? integer # For an LSTM: the width that its cells are projected to.

--- The options of `g:multihead`. The first four go to `g:attention`.
---@class nerv.MultiheadOptions
---@field heads? integer # 1 by default.
---@field causal? boolean # True hides later frames.
---@field window? integer[] # How many frames before and after each one it sees.
---@field dropout? number # The rate on the attention's weights.
---@field memory? nerv.Value # What the keys and values are made from, in place of x.
---@field rotary? boolean # True gives the queries and keys rotary positions.

--- The `g` of `nerv.define`.
---@class nerv.Builder
---@field id string # The layer's id.
---@field conf table # The layer's conf.
---@field gconf nerv.GConf # The recipe's settings.
local Builder = {}

--- By element.
---@param x nerv.Operand
---@return nerv.Value
function Builder:sigmoid(x) end

--- By element.
---@param x nerv.Operand
---@return nerv.Value
function Builder:tanh(x) end

--- By element. Its slope at 0 is 0.
---@param x nerv.Operand
---@return nerv.Value
function Builder:relu(x) end

--- By element.
---@param x nerv.Operand
---@return nerv.Value
function Builder:exp(x) end

--- By element. `g:log(g:softmax(x))` is computed as `g:log_softmax(x)`.
---@param x nerv.Operand
---@return nerv.Value
function Builder:log(x) end

--- By element.
---@param x nerv.Operand
---@return nerv.Value
function Builder:sqrt(x) end

--- Across each frame.
---@param x nerv.Operand
---@return nerv.Value
function Builder:softmax(x) end

--- Across each frame.
---@param x nerv.Operand
---@return nerv.Value
function Builder:rowsum(x) end

--- Across each frame.
---@param x nerv.Operand
---@return nerv.Value
function Builder:rowmean(x) end

--- No error passes where it clips.
---@param x nerv.Operand
---@param low number
---@param high number
---@return nerv.Value
function Builder:clip(x, low, high) end

--- As a DropoutLayer. A value's mask is by 'frame' or by 'sequence', and a weight's by 'element' or by 'row'. In direct
--- calls, the masks of sequences and weights are new at step 1.
---@param x nerv.Operand|nerv.Weight
---@param rate? number
---@param options? {by: string?}
---@return nerv.Value|nerv.Weight
function Builder:dropout(x, rate, options) end

--- Columns [first, last), from 0.
---@param x nerv.Operand
---@param first integer
---@param last integer
---@return nerv.Value
function Builder:columns(x, first, last) end

--- Side by side.
---@param ... nerv.Operand
---@return nerv.Value
function Builder:concat(...) end

--- The parameter `<layer id>_<name>`. It is also the field `layer[name]`, so the name must not be that of another
--- member.
---@param name string
---@param nrow integer
---@param ncol integer
---@param gen? nerv.Generator
---@return nerv.Weight
function Builder:weight(name, nrow, ncol, gen) end

--- The same for a trained row.
---@param name string
---@param width integer
---@param gen? nerv.Generator
---@return nerv.Value
function Builder:bias(name, width, gen) end

--- x W, or x Wᵀ.
---@param x nerv.Operand
---@param weight nerv.Weight
---@param form? nerv.Orientation
---@return nerv.Value
function Builder:matmul(x, weight, form) end

--- An AffineLayer with the id `<layer id>.<name>`.
---@param name string
---@param width integer
---@param ... nerv.Operand
---@return nerv.Value
function Builder:affine(name, width, ...) end

--- By element. Its slope at 0 is 0.
---@param x nerv.Operand
---@return nerv.Value
function Builder:abs(x) end

--- By element.
---@param x nerv.Operand
---@return nerv.Value
function Builder:sin(x) end

--- By element.
---@param x nerv.Operand
---@return nerv.Value
function Builder:cos(x) end

--- By element.
---@param x nerv.Operand
---@return nerv.Value
function Builder:softplus(x) end

--- By element.
---@param x nerv.Operand
---@return nerv.Value
function Builder:silu(x) end

--- By element. With 'tanh', it is GPT-2's approximation.
---@param x nerv.Operand
---@param form? 'none'|'tanh'
---@return nerv.Value
function Builder:gelu(x, form) end

--- By element. At a tie, `a` gets the error. A NaN in either comes through.
---@param a nerv.Operand
---@param b nerv.Operand
---@return nerv.Value
function Builder:max(a, b) end

--- The same for the smaller.
---@param a nerv.Operand
---@param b nerv.Operand
---@return nerv.Value
function Builder:min(a, b) end

--- 1 where a < b, and otherwise 0.
---@param a nerv.Operand
---@param b nerv.Operand
---@return nerv.Value
function Builder:less(a, b) end

--- 1 where a = b, and otherwise 0.
---@param a nerv.Operand
---@param b nerv.Operand
---@return nerv.Value
function Builder:equal(a, b) end

--- `a` where the test is not 0, and otherwise `b`. NaN in the other branch spoils no gradient, unless that branch has a
--- matrix product or a sum over the row.
---@param test nerv.Operand
---@param a nerv.Operand
---@param b nerv.Operand
---@return nerv.Value
function Builder:where(test, a, b) end

--- x, but no error passes.
---@param x nerv.Operand
---@return nerv.Value
function Builder:detach(x) end

--- A fixed row.
---@param numbers number[]|number
---@return nerv.Value
function Builder:constant(numbers) end

--- Across each frame.
---@param x nerv.Operand
---@return nerv.Value
function Builder:log_softmax(x) end

--- Across each frame. The first maximum gets the error.
---@param x nerv.Operand
---@return nerv.Value
function Builder:rowmax(x) end

--- The column of each frame's first maximum, from 0.
---@param x nerv.Operand
---@return nerv.Value
function Builder:argmax(x) end

--- 1 where the highest score is that of the id, and otherwise 0.
---@param scores nerv.Value
---@param ids nerv.Operand
---@return nerv.Value
function Builder:correct(scores, ids) end

--- (x - mean) / √(variance + epsilon) in each frame, times `<layer id>.<name>_gain`, plus `_bp`. `epsilon` is 1e-5.
---@param name string
---@param x nerv.Operand
---@param options? {epsilon: number?}
---@return nerv.Value
function Builder:layer_norm(name, x, options) end

--- The same without the mean and the bias.
---@param name string
---@param x nerv.Operand
---@param options? {epsilon: number?}
---@return nerv.Value
function Builder:rms_norm(name, x, options) end

--- That many equal parts, or parts of those widths.
---@param x nerv.Operand
---@param parts integer|integer[]
---@return nerv.Value ...
function Builder:split(x, parts) end

--- The weight's row for each id.
---@param weight nerv.Weight
---@param ids nerv.Operand
---@return nerv.Value
function Builder:lookup(weight, ids) end

--- The same in the table `<layer id>.<name>_ltp`.
---@param name string
---@param count integer
---@param width integer
---@param ids nerv.Operand
---@return nerv.Value
function Builder:embed(name, count, width, ids) end

--- As `affine`, but it starts at a scale that suits its width. The options come last.
---@param name string
---@param width integer
---@param ... nerv.Operand|{bias: boolean?}
---@return nerv.Value
function Builder:linear(name, width, ...) end

--- Any built-in or defined layer, with the id `<layer id>.<name>`. `dim_in` comes from the values, and `pr` from the
--- outer layer unless the conf has one. Only a built-in layer that changes the width needs `dim_out`. Its losses are
--- minimised, and its figure `ce` becomes `<name>_ce`. Layers nest up to 50 deep.
---@param class string|table
---@param name string
---@param conf? table
---@param ... nerv.Operand
---@return nerv.Value ...
function Builder:layer(class, name, conf, ...) end

--- An LSTM, or a stack of them. The options come last. Several inputs count as one.
---@param name string
---@param width integer
---@param ... nerv.Operand|nerv.RecurrentOptions
---@return nerv.Value
function Builder:lstm(name, width, ...) end

--- The same in both directions, side by side. Their ids are `<name>.forward` and `<name>.backward`.
---@param name string
---@param width integer
---@param ... nerv.Operand|nerv.RecurrentOptions
---@return nerv.Value
function Builder:blstm(name, width, ...) end

--- A GRU, or a stack of them.
---@param name string
---@param width integer
---@param ... nerv.Operand|nerv.RecurrentOptions
---@return nerv.Value
function Builder:gru(name, width, ...) end

--- The same in both directions, side by side.
---@param name string
---@param width integer
---@param ... nerv.Operand|nerv.RecurrentOptions
---@return nerv.Value
function Builder:bgru(name, width, ...) end

--- As wide as x. At frame t, columns 2i and 2i + 1 are the sine and cosine of t / base^(2i / width). `base` is 10000.
---@param x nerv.Operand
---@param options? {base: number?}
---@return nerv.Value
function Builder:sinusoids(x, options) end

--- x with rotary positions. In each head of width n, columns i and i + n / 2 turn by t / base^(2i / n). `base` is
--- 10000.
---@param x nerv.Operand
---@param options? {heads: integer?, base: number?}
---@return nerv.Value
function Builder:rotary(x, options) end

--- Attention between linear maps, as wide as x. The maps are `<name>.qkv`, or with `memory` `<name>.q` and `<name>.kv`,
--- and then `<name>.out`.
---@param name string
---@param x nerv.Operand
---@param options? nerv.MultiheadOptions
---@return nerv.Value
function Builder:multihead(name, x, options) end

--- What `next` got for it at the previous step. With `reversed` in the layer's conf it comes from the next step, but no
--- other operation turns round. It is on the clock of its next value.
---@param width integer
---@return nerv.Value
function Builder:state(width) end

--- Sets a state for the next step. Each state needs exactly one.
---@param state nerv.Value
---@param value nerv.Operand
---@return nerv.Value value
function Builder:next(state, value) end

--- The number of each frame of its clock, from 0.
---@param x nerv.Operand
---@return nerv.Value
function Builder:position(x) end

--- x at frame t - k, or 0 outside the sequence.
---@param x nerv.Operand
---@param k integer
---@return nerv.Value
function Builder:shift(x, k) end

--- Frames 0, n, 2n, ..., on a clock of their own.
---@param x nerv.Operand
---@param n integer
---@return nerv.Value
function Builder:subsample(x, n) end

--- A convolution over the frames of each sequence, with the parameters `_ltp` and `_bp`. PyTorch's weight `w` is
--- `w.permute(2, 1, 0).flatten(0, 1)` here.
---@param name string
---@param width integer
---@param x nerv.Operand
---@param options nerv.ConvolutionOptions
---@return nerv.Value
function Builder:conv(name, width, x, options) end

--- The same for each column by itself. Its `_ltp` has a row for each tap.
---@param name string
---@param x nerv.Operand
---@param options nerv.ConvolutionOptions
---@return nerv.Value
function Builder:depthwise(name, x, options) end

--- Normalises each column over the real rows of the mini-batch, or outside training by `_mean` and `_variance`. Each
--- training pass moves those a tenth of the way to the mini-batch's mean and unbiased variance, except with fewer than
--- two rows or NaN. Epsilon is 1e-5, and `_gain` and `_bp` are trained. It refuses direct calls.
---@param name string
---@param x nerv.Operand
---@param options? table # It has none, and refuses any.
---@return nerv.Value
function Builder:batch_norm(name, x, options) end

--- Scaled dot-product attention. A head is a run of columns, and k and v may be on another clock than q. A frame that
--- sees no key gives 0. `causal` and `window` compare frame numbers and ignore strides. A q without frames, such as a
--- `g:bias`, pools each sequence into a row, unless one of those two is set.
---@param q nerv.Operand
---@param k nerv.Operand
---@param v nerv.Operand
---@param options? nerv.AttentionOptions
---@return nerv.Value
function Builder:attention(q, k, v, options) end

--- A row for each sequence: the sum of its frames.
---@param x nerv.Operand
---@return nerv.Value
function Builder:time_sum(x) end

--- The mean of its frames, or 0 if it has none.
---@param x nerv.Operand
---@return nerv.Value
function Builder:time_mean(x) end

--- Each column's maximum, or 0 if it has no frames.
---@param x nerv.Operand
---@return nerv.Value
function Builder:time_max(x) end

--- Its last frame, or 0 if it has none.
---@param x nerv.Operand
---@return nerv.Value
function Builder:last(x) end

--- -log softmax(scores) at each id, and 0 at the id -1. The share `smoothing` of each label goes to all classes alike.
---@param scores nerv.Value
---@param ids nerv.Operand
---@param options? {smoothing: number?}
---@return nerv.Value
function Builder:cross_entropy(scores, ids, options) end

--- The cross-entropy of x Wᵀ + bias. Training estimates it from a sample of the classes. Each mini-batch draws
--- `samples` (1024) of them, by their `counts` to the `power` 0.75, or else log-uniformly.
---@param x nerv.Value
---@param weight nerv.Weight with a row for each class
---@param ids nerv.Operand
---@param options? {samples: integer?, bias: nerv.Value?, counts: number[]?, power: number?}
---@return nerv.Value
function Builder:sampled_cross_entropy(x, weight, ids, options) end

--- For each sequence, -log of the probability of its ids, summed over their alignments. The blank is class 0. A score
--- of -∞ bars its class in that frame, and if no alignment is left the loss is +∞ and sends no error. NaN or +∞ gives
--- NaN for that sequence only.
---@param scores nerv.Value before the softmax
---@param ids nerv.Value one column, usually on another clock
---@return nerv.Value
function Builder:ctc(scores, ids) end

--- Returns `value`. After a pass, the layer's `watched(name)` gives it and its error. Inside `g:layer` its name becomes
--- `<inner name>.<name>`. Of `g:log(g:softmax(x))`, watch the logarithm.
---@param name string
---@param value nerv.Value
---@return nerv.Value
function Builder:watch(name, value) end

--- Declares a loss of one column: training lowers its sum over the real rows.
---@param name string
---@param value nerv.Value
function Builder:minimize(name, value) end

--- Declares a figure that is summed like a loss, and sends no error.
---@param name string
---@param value nerv.Value
function Builder:report(name, value) end

--- The last argument of `g:conv` and `g:depthwise`.
---@class nerv.ConvolutionOptions
---@field kernel integer # The number of taps, up to 65,536.
---@field stride? integer # Computes only frames 0, stride, 2 stride, ...: 1.
---@field dilation? integer # The distance between taps: 1. They may span up to 2²⁴ frames.
---@field causal? boolean # Puts all the padding in front.
---@field bias? boolean # False leaves out `_bp`.

--- The last argument of `g:attention`.
---@class nerv.AttentionOptions
---@field heads? integer # 1 by default.
---@field causal? boolean # Frame t sees no key after t.
---@field window? number[] # `{before, after}`, of which either may be `math.huge`.
---@field dropout? number|boolean # A rate on the weights, or true for the layer's setting.
---@field scale? number # By default 1 / √(a head's width).
