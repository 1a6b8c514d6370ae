---@meta
-- Layers (docs/layers.md, docs/own-layers.md).

--- What every layer's conf has. A parameter may also be given under its name.
---@class nerv.LayerConf
---@field dim_in integer[] # The width of each input port, from 1 to 2²⁴.
---@field dim_out integer[] # The width of each output port.
---@field pr? nerv.ParamRepo # Where parameters are looked for.
---@field params? table<string, string> # By a parameter's name, its id in `pr`.
---@field param_init? 'uniform'|'scaled' # As in `gconf`, for this layer.
---@field no_update_all? boolean # Freezes all its parameters.
---@field no_update_ltp? boolean # Freezes its weights.
---@field no_update_bp? boolean # Freezes its biases.
---@field loss_outputs? integer[] # If it is a config's whole network, the output ports that training minimises.

--- The conf of a layer from `nerv.define`. Inside a graph, the inputs bring their own clocks, and `clocks` only says
--- which ports belong together.
---@class nerv.DefinedConf: nerv.LayerConf
---@field dim_out? integer[] # By default, the widths of what its equations return.
---@field clocks? string[] # The clock of each input port. `'sequence'` has one row for each sequence.
---@field reversed? boolean # Its states come from the next step.

--- The parent of all layers. Their passes take lists of matrices by port, and the step t from 1. Widths are read at
--- `init`. Parameters, rates and overridden methods are read at each call.
---@class nerv.Layer
---@field id string # Its name.
---@field gconf nerv.GConf # The recipe's settings.
---@field lconf table # Its conf.
---@field dim_in integer[] # The width of each input port.
---@field dim_out integer[] # The width of each output port.
---@field mat_type nerv.Matrix # The class of the matrices that it computes with.
---@field loc_type table # One of `nerv.ParamRepo.LOC_TYPES`.
---@field do_train? boolean # Set by a Network. False turns dropout off.
---@field [string] any # Its parameters, by name.
---@overload fun(id: string, gconf: nerv.GConf, conf: nerv.LayerConf): nerv.Layer
nerv.Layer = {}

--- The constructor, which that of a subclass may call. One that does not must set `id`, `gconf`, `dim_in` and
--- `dim_out`.
---@param id string
---@param gconf nerv.GConf
---@param conf nerv.LayerConf
function nerv.Layer:__init(id, gconf, conf) end

--- Runs before each pass over the data. It zeroes the totals and the training state.
---@param batch_size? integer
---@param chunk_size? integer
function nerv.Layer:init(batch_size, chunk_size) end

--- Runs when the number of rows changes. It keeps the totals and the training state.
---@param batch_size integer
---@param chunk_size? integer
function nerv.Layer:batch_resize(batch_size, chunk_size) end

--- Writes the outputs.
---@param input nerv.Matrix[]
---@param output nerv.Matrix[]
---@param t? integer
function nerv.Layer:propagate(input, output, t) end

--- Writes the inputs' errors from the outputs', and adds to the pending sums.
---@param bp_err nerv.Matrix[]
---@param next_bp_err nerv.Matrix[]
---@param input nerv.Matrix[]
---@param output nerv.Matrix[]
---@param t? integer
function nerv.Layer:back_propagate(bp_err, next_bp_err, input, output, t) end

--- Applies the gradient of the arguments, or else the pending sums. After a call with arguments, the layer keeps no
--- pending sums until `init`. A Network calls a recipe's `update` for each step if it names arguments, as it would call
--- the parent's if it takes only `...`, and otherwise once.
---@param bp_err? nerv.Matrix[]
---@param input? nerv.Matrix[]
---@param output? nerv.Matrix[]
---@param t? integer
function nerv.Layer:update(bp_err, input, output, t) end

--- Its parameters. By default they are those among its fields. An override may return a plain list.
---@return nerv.ParamRepo
function nerv.Layer:get_params() end

--- Takes the parameters from `lconf.pr` again. Those that the repo lacks stay.
function nerv.Layer:bind_params() end

--- Finds a parameter in the conf or its repo, or makes it. `names` may list aliases.
---@param names string|string[]
---@param conf table
---@param gconf nerv.GConf
---@param Class table
---@param shape integer[]
---@param gen? nerv.Generator
---@return nerv.MatrixParam
function nerv.Layer:find_param(names, conf, gconf, Class, shape, gen) end

--- The widths of its ports.
---@return integer[] dim_in
---@return integer[] dim_out
function nerv.Layer:get_dim() end

--- Raises unless it has that many ports. Below 1, any number will do.
---@param inputs integer
---@param outputs integer
function nerv.Layer:check_dim_len(inputs, outputs) end

--- Sets a field, in all sublayers too.
---@param name string
---@param value any
function nerv.Layer:set_attr(name, value) end

--- A layer inside it, or a recurrent layer's gate such as `'forgetGate'`. A gate has only `get_params` and its
--- parameters, as fields that may be replaced.
---@param id string
---@return nerv.Layer
function nerv.Layer:get_sublayer(id) end

--- For a defined layer, a value of `g:watch` in its latest forward pass, and its error if a backward pass has followed.
--- Read them before the next `mini_batch_init`. A chunk's row counts as a sequence, and so does a whole direct call. A
--- layer that is used twice shows its first use.
---@param name string
---@return nerv.Matrix[] values by sequence, with a row for each frame
---@return nerv.Matrix[]? errors
function nerv.Layer:watched(name) end

--- Layers by id, built in the order of class and id. Each gets a copy of its conf, whose `pr` defaults to `param_repo`.
---@class nerv.LayerRepo
---@field layers table<string, nerv.Layer> # By id.
---@overload fun(spec: nerv.LayerSpec, param_repo?: nerv.ParamRepo, gconf: nerv.GConf): nerv.LayerRepo
nerv.LayerRepo = {}

--- Builds more.
---@param spec nerv.LayerSpec
---@param param_repo? nerv.ParamRepo
---@param gconf nerv.GConf
function nerv.LayerRepo:add_layers(spec, param_repo, gconf) end

--- An unknown id is an error. Graphs call it.
---@param id string
---@return nerv.Layer
function nerv.LayerRepo:get_layer(id) end

--- The parameters of all layers.
---@return nerv.ParamRepo
function nerv.LayerRepo:get_params() end

--- Makes all layers take their parameters from that repo.
---@param param_repo nerv.ParamRepo
function nerv.LayerRepo:rebind(param_repo) end

--- Confs by class name and layer id. In DAG style an entry is `{{name = parameter id, ...}, conf}`.
---@class nerv.LayerSpec
---@field ['nerv.AffineLayer']? table<string, nerv.AffineConf|table[]>
---@field ['nerv.ProjectionLayer']? table<string, nerv.LayerConf|table[]>
---@field ['nerv.LSTMGateLayer']? table<string, nerv.LSTMGateConf|table[]>
---@field ['nerv.AffineRecurrentLayer']? table<string, nerv.AffineRecurrentConf|table[]>
---@field ['nerv.BiasLayer']? table<string, nerv.LayerConf|table[]>
---@field ['nerv.WindowLayer']? table<string, nerv.LayerConf|table[]>
---@field ['nerv.SelectLinearLayer']? table<string, nerv.SelectLinearConf|table[]>
---@field ['nerv.SigmoidLayer']? table<string, nerv.LayerConf|table[]>
---@field ['nerv.TanhLayer']? table<string, nerv.LayerConf|table[]>
---@field ['nerv.ReluLayer']? table<string, nerv.LayerConf|table[]>
---@field ['nerv.SoftmaxLayer']? table<string, nerv.LayerConf|table[]>
---@field ['nerv.IdentityLayer']? table<string, nerv.LayerConf|table[]>
---@field ['nerv.CombinerLayer']? table<string, nerv.CombinerConf|table[]>
---@field ['nerv.DuplicateLayer']? table<string, nerv.LayerConf|table[]>
---@field ['nerv.ElemMulLayer']? table<string, nerv.LayerConf|table[]>
---@field ['nerv.DropoutLayer']? table<string, nerv.DropoutConf|table[]>
---@field ['nerv.SoftmaxCELayer']? table<string, nerv.SoftmaxCEConf|table[]>
---@field ['nerv.MSELayer']? table<string, nerv.LayerConf|table[]>
---@field ['nerv.MaxPool2DLayer']? table<string, nerv.PoolConf|table[]>
---@field ['nerv.Conv2DLayer']? table<string, nerv.Conv2DConf|table[]>
---@field ['nerv.GRULayer']? table<string, nerv.GRUConf|table[]>
---@field ['nerv.RNNLayer']? table<string, nerv.RNNConf|table[]>
---@field ['nerv.LSTMLayer']? table<string, nerv.LSTMConf|table[]>
---@field ['nerv.LSTMPLayer']? table<string, nerv.LSTMPConf|table[]>
---@field ['nerv.GraphLayer']? table<string, nerv.GraphConf|table[]>
---@field ['nerv.DAGLayer']? table<string, nerv.DAGConf|table[]>
---@field [string] table<string, table> # A recipe's own classes.
