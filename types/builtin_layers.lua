---@meta
-- Built-in layers (docs/layers.md).

--- The conf of an AffineLayer.
---@class nerv.AffineConf: nerv.LayerConf
---@field transposed? boolean # The weights are outputs x inputs, so that an embedding can share them.
---@field activation? string|table # A layer class or its name, which is applied to the sum.
---@field no_bias? boolean # Leaves out b.
---@field param_type? ('N'|'D')[] # By input; `'D'` makes its weight diagonal.
---@field direct_update? boolean # `update` with arguments leaves out the decay.

--- Σ xᵢ Wᵢ + b. An `activation` other than the five built-in ones is made as the layer `<id>.activation`, whose
--- parameters count among this layer's.
---@class nerv.AffineLayer: nerv.Layer
---@field ltp nerv.MatrixParam # The first weight, also called `ltp1`. The others are `ltp2` and so on.
---@field ltp_grad nerv.Matrix # The first weight's last gradient. In a Network, that of the whole mini-batch.
---@field bp nerv.MatrixParam # The bias.
---@overload fun(id: string, gconf: nerv.GConf, conf: nerv.AffineConf): nerv.AffineLayer
nerv.AffineLayer = {}

--- Σ xᵢ Wᵢ.
---@class nerv.ProjectionLayer: nerv.Layer
---@field ltp nerv.MatrixParam # The first weight.
---@overload fun(id: string, gconf: nerv.GConf, conf: nerv.LayerConf): nerv.ProjectionLayer
nerv.ProjectionLayer = {}

--- The conf of an LSTMGateLayer.
---@class nerv.LSTMGateConf: nerv.LayerConf
---@field param_type? ('N'|'D')[] # By input; `'D'` makes its weight diagonal.

--- σ(Σ xᵢ Wᵢ + b).
---@class nerv.LSTMGateLayer: nerv.Layer
---@field ltp1 nerv.MatrixParam # The first weight.
---@field bp nerv.MatrixParam # The bias.
---@overload fun(id: string, gconf: nerv.GConf, conf: nerv.LSTMGateConf): nerv.LSTMGateLayer
nerv.LSTMGateLayer = {}

--- The conf of an AffineRecurrentLayer.
---@class nerv.AffineRecurrentConf: nerv.LayerConf
---@field clip? number # Limits the error of x₂.
---@field direct_update? boolean # `update` with arguments leaves out the decay.

--- x₁ + x₂ W + b.
---@class nerv.AffineRecurrentLayer: nerv.Layer
---@field ltp_hh nerv.MatrixParam # The weight.
---@field ltp_hh_grad nerv.Matrix # Its last gradient.
---@field bp nerv.MatrixParam # The bias.
---@overload fun(id: string, gconf: nerv.GConf, conf: nerv.AffineRecurrentConf): nerv.AffineRecurrentLayer
nerv.AffineRecurrentLayer = {}

--- Adds a row that is never trained.
---@class nerv.BiasLayer: nerv.Layer
---@field bias nerv.MatrixParam # That row.
---@overload fun(id: string, gconf: nerv.GConf, conf: nerv.LayerConf): nerv.BiasLayer
nerv.BiasLayer = {}

--- Multiplies by a row that is never trained.
---@class nerv.WindowLayer: nerv.Layer
---@field window nerv.MatrixParam # That row.
---@overload fun(id: string, gconf: nerv.GConf, conf: nerv.LayerConf): nerv.WindowLayer
nerv.WindowLayer = {}

--- The conf of a SelectLinearLayer.
---@class nerv.SelectLinearConf: nerv.LayerConf
---@field vocab? integer|table # The number of ids, or an object with `size()`. By default a given weight tells.

--- An embedding: row x of W, from 0.
---@class nerv.SelectLinearLayer: nerv.Layer
---@field ltp nerv.MatrixParam # The weight.
---@overload fun(id: string, gconf: nerv.GConf, conf: nerv.SelectLinearConf): nerv.SelectLinearLayer
nerv.SelectLinearLayer = {}

--- The logistic function.
---@class nerv.SigmoidLayer: nerv.Layer
---@overload fun(id: string, gconf: nerv.GConf, conf: nerv.LayerConf): nerv.SigmoidLayer
nerv.SigmoidLayer = {}

--- tanh x.
---@class nerv.TanhLayer: nerv.Layer
---@overload fun(id: string, gconf: nerv.GConf, conf: nerv.LayerConf): nerv.TanhLayer
nerv.TanhLayer = {}

--- max(x, 0).
---@class nerv.ReluLayer: nerv.Layer
---@overload fun(id: string, gconf: nerv.GConf, conf: nerv.LayerConf): nerv.ReluLayer
nerv.ReluLayer = {}

--- The softmax of each frame.
---@class nerv.SoftmaxLayer: nerv.Layer
---@overload fun(id: string, gconf: nerv.GConf, conf: nerv.LayerConf): nerv.SoftmaxLayer
nerv.SoftmaxLayer = {}

--- x.
---@class nerv.IdentityLayer: nerv.Layer
---@overload fun(id: string, gconf: nerv.GConf, conf: nerv.LayerConf): nerv.IdentityLayer
nerv.IdentityLayer = {}

--- The conf of a CombinerLayer.
---@class nerv.CombinerConf: nerv.LayerConf
---@field lambda number[] # A factor for each input.

--- Each output is Σ λᵢ xᵢ.
---@class nerv.CombinerLayer: nerv.Layer
---@field sum nerv.Matrix # The last sum of the outputs' errors. In a Network, read it once before the backward pass.
---@overload fun(id: string, gconf: nerv.GConf, conf: nerv.CombinerConf): nerv.CombinerLayer
nerv.CombinerLayer = {}

--- Each output is x.
---@class nerv.DuplicateLayer: nerv.Layer
---@overload fun(id: string, gconf: nerv.GConf, conf: nerv.LayerConf): nerv.DuplicateLayer
nerv.DuplicateLayer = {}

--- x₁ x₂, element by element.
---@class nerv.ElemMulLayer: nerv.Layer
---@overload fun(id: string, gconf: nerv.GConf, conf: nerv.LayerConf): nerv.ElemMulLayer
nerv.ElemMulLayer = {}

--- The conf of a DropoutLayer.
---@class nerv.DropoutConf: nerv.LayerConf
---@field dropout_rate? number # By default that of `gconf`.

--- Zeroes elements at random while training, and scales the others up. It is off while its field `do_train` is false or
--- `gconf.predicting` is true.
---@class nerv.DropoutLayer: nerv.Layer
---@overload fun(id: string, gconf: nerv.GConf, conf: nerv.DropoutConf): nerv.DropoutLayer
nerv.DropoutLayer = {}

--- The conf of a SoftmaxCELayer.
---@class nerv.SoftmaxCEConf: nerv.LayerConf
---@field compressed? boolean # The label is a column of ids from 0, even if its port is declared as wide as the scores.

--- The log-probability of the label (input 2) under the softmax of input 1. It sends back softmax Σ label - label, so a
--- label row of zeros has no gradient.
---@class nerv.SoftmaxCELayer: nerv.Layer
---@field total_ce number # The cross-entropy since `init`, in nats.
---@field total_frames integer # The frames since `init`.
---@field total_correct integer # With `compressed`, those whose best score was the label's.
---@field softmax nerv.Matrix # That of the last forward pass. `back_propagate` starts from it.
---@field ce nerv.Matrix # label x log softmax, by element.
---@overload fun(id: string, gconf: nerv.GConf, conf: nerv.SoftmaxCEConf): nerv.SoftmaxCELayer
nerv.SoftmaxCELayer = {}

--- The mean of (x - y)² in each frame.
---@class nerv.MSELayer: nerv.Layer
---@field total_mse number # Its sum since `init`.
---@field diff nerv.Matrix # x - y of the last forward pass. `back_propagate` starts from it.
---@field mse nerv.Matrix # Its squares.
---@field mse_sum nerv.Matrix # Each row's sum of those, times `scale`.
---@field scale number # 1 / width, after each `init`. A change holds for the loss and its gradient.
---@field total_frames integer # The frames since `init`.
---@overload fun(id: string, gconf: nerv.GConf, conf: nerv.LayerConf): nerv.MSELayer
nerv.MSELayer = {}

--- The conf of a MaxPool2DLayer, and part of a convolution's.
---@class nerv.PoolConf: nerv.LayerConf
---@field shape integer[] # The input's channels, rows and columns.
---@field kernel integer|integer[] # The window's rows and columns.
---@field stride? integer|integer[] # By default 1 in a convolution, and the kernel in pooling.
---@field padding? integer|integer[] # Zeros on each side, in a convolution: 0.

--- The maximum of each window of an image, or NaN if it holds one. A window may have 2¹⁶ elements.
---@class nerv.MaxPool2DLayer: nerv.Layer
---@overload fun(id: string, gconf: nerv.GConf, conf: nerv.PoolConf): nerv.MaxPool2DLayer
nerv.MaxPool2DLayer = {}

--- The conf of a Conv2DLayer.
---@class nerv.Conv2DConf: nerv.PoolConf
---@field channels integer # The output's channels.

--- A convolution. An image is one row, in channel, row, column order. The windows of one image may have 2²⁸ elements in
--- all.
---@class nerv.Conv2DLayer: nerv.Layer
---@field ltp nerv.MatrixParam # The weight, of C kh kw x channels.
---@field bp nerv.MatrixParam # The bias.
---@overload fun(id: string, gconf: nerv.GConf, conf: nerv.Conv2DConf): nerv.Conv2DLayer
nerv.Conv2DLayer = {}

--- What all layers take that are recurrent inside.
---@class nerv.RecurrentConf: nerv.LayerConf
---@field reversed? boolean # Runs from the last step to the first.
---@field weight_dropout? number # The rate of a dropout on the weights that read the previous output.
---@field state_dropout? number # The rate of a dropout on the previous output, with one mask for each sequence.

--- The conf of a GRULayer. With `pytorch`, h = z h' + (1 - z) tanh(x W + b + r (h' U + c)). The parameters then belong
--- to `resetGate`, `updateGate`, `inputAffine` and `stateAffine`, and saved ones of the other form are an error.
---@class nerv.GRUConf: nerv.RecurrentConf
---@field pytorch? boolean # True gives PyTorch's equation.

--- A GRU: x → h with the recurrence inside, or (x, h') → h. Its parameters' ids are `<id>.resetGateL_` and
--- `<id>.updateGateL_` with `ltp1` for x, `ltp2` for h and `bp`, and `<id>.mainAffineL_` with `ltp`, `ltp2` and `bp`.
---@class nerv.GRULayer: nerv.Layer
---@overload fun(id: string, gconf: nerv.GConf, conf: nerv.GRUConf): nerv.GRULayer
nerv.GRULayer = {}

--- The conf of an RNNLayer.
---@class nerv.RNNConf: nerv.RecurrentConf
---@field activation? string|table # A layer class or its name: `'nerv.SigmoidLayer'`.

--- h = act(h' W + Σ xᵢ Uᵢ + b). Its parameters' ids are `<id>.main_` with `ltp` for h, `ltp2`... for x, and `bp`.
---@class nerv.RNNLayer: nerv.Layer
---@overload fun(id: string, gconf: nerv.GConf, conf: nerv.RNNConf): nerv.RNNLayer
nerv.RNNLayer = {}

--- The conf of an LSTMLayer.
---@class nerv.LSTMConf: nerv.RecurrentConf
---@field peephole? boolean # False leaves out the weights on the cell.

--- An LSTM: (x₁ ... xₙ) → h with the recurrence inside, or (x, h', c') → (h, c). In the first form, its parameters' ids
--- are `<id>.inputGate_`, `<id>.forgetGate_` and `<id>.outputGate_` with `ltp1` for h, `ltp2` for c, `ltp3`... for x
--- and `bp`, and `<id>.mainAffine_` with `ltp` for h, `ltp2`... for x and `bp`. A weight on c is stored as a square, of
--- which only the diagonal counts. In the second form these weights are full, the four names end in `L`, as in
--- `inputGateL_`, and the weights are numbered in the order x, h, c.
---@class nerv.LSTMLayer: nerv.Layer
---@overload fun(id: string, gconf: nerv.GConf, conf: nerv.LSTMConf): nerv.LSTMLayer
nerv.LSTMLayer = {}

--- The conf of an LSTMPLayer.
---@class nerv.LSTMPConf: nerv.LSTMConf
---@field cell_dim integer # The number of cells.

--- An LSTM whose output is projected by the weight `<id>.projection_ltp`.
---@class nerv.LSTMPLayer: nerv.Layer
---@overload fun(id: string, gconf: nerv.GConf, conf: nerv.LSTMPConf): nerv.LSTMPLayer
nerv.LSTMPLayer = {}
