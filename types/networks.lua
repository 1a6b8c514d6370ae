---@meta
-- Graphs and networks (docs/networks.md, docs/sequences.md, docs/streams.md, docs/onnx.md).

--- `{from, to, shift}`, with ports such as `'layer[1]'`, `'<input>[1]'` and `'<output>[1]'`.
---@alias nerv.Connection [string, string, integer?]

--- The conf of a GraphLayer.
---@class nerv.GraphConf
---@field dim_in integer[] # The width of each input port.
---@field dim_out integer[] # The width of each output port.
---@field layer_repo? nerv.LayerRepo # The layers that the connections name.
---@field lrepo? nerv.LayerRepo # Another name for `layer_repo`.
---@field connections nerv.Connection[] # `to` at step t reads `from` at step t - shift.
---@field reversed? boolean # Negates the shifts.
---@field clocks? string[] # The clock of each input port. `'sequence'` has one row for each sequence.
---@field pr? nerv.ParamRepo # For the layers that a subclass builds.
---@field no_update_all? boolean # Freezes all parameters of its layers.
---@field no_update_ltp? boolean # Freezes their weights.
---@field no_update_bp? boolean # Freezes their biases.
---@field loss_outputs? integer[] # The output ports that a config's training minimises.

--- Layers that are wired together, perhaps across steps.
---@class nerv.GraphLayer: nerv.Layer
---@field layers table<string, {layer: nerv.Layer}> # By id.
---@overload fun(id: string, gconf: nerv.GConf, conf: nerv.GraphConf): nerv.GraphLayer
nerv.GraphLayer = {}

--- For a subclass, after `nerv.Layer.__init`: renames the layers in both to `<graph id>.<id>`.
---@param spec nerv.LayerSpec
---@param connections nerv.Connection[]
function nerv.GraphLayer:add_prefix(spec, connections) end

--- For a subclass: wires the graph.
---@param layer_repo nerv.LayerRepo
---@param connections nerv.Connection[]
function nerv.GraphLayer:graph_init(layer_repo, connections) end

--- The outputs of a layer inside it after a direct call, or one of them. A Network keeps none.
---@param id string
---@param port? integer
---@return any
function nerv.GraphLayer:get_intermediate(id, port) end

--- The conf of a DAGLayer.
---@class nerv.DAGConf
---@field dim_in integer[] # The width of each input port.
---@field dim_out integer[] # The width of each output port.
---@field sub_layers nerv.LayerRepo # The layers that the connections name.
---@field connections table<string, string> # `[from] = to`.
---@field clocks? string[] # The clock of each input port. `'sequence'` has one row for each sequence.
---@field pr? nerv.ParamRepo # Is not used.
---@field no_update_all? boolean # Freezes all parameters of its layers.
---@field no_update_ltp? boolean # Freezes their weights.
---@field no_update_bp? boolean # Freezes their biases.
---@field loss_outputs? integer[] # The output ports that a config's training minimises.

--- A graph without shifts, which is called as any layer is. Entries of the error lists may be nil, and the number of
--- rows may change between calls. `update` with arguments runs in forward order, so a shared parameter moves twice.
--- `propagate` returns what the last layer returns. A port of width -1 passes any Lua value, which a layer gives by
--- assigning `output[port]`; a Network refuses such ports.
---@class nerv.DAGLayer: nerv.Layer
---@field layers table<string, nerv.DAGNode> # By id.
---@field queue nerv.DAGNode[] # In the order of the forward pass, breadth first. It may be reordered or shortened.
---@field inputs [nerv.DAGNode, integer][] # The layer and the port that each input feeds.
---@field outputs [nerv.DAGNode, integer][] # The same for where each output comes from.
---@field parsed_conn [nerv.DAGNode, integer][][] # Both ends of each inner connection. These three cannot be rewired.
---@overload fun(id: string, gconf: nerv.GConf, conf: nerv.DAGConf): nerv.DAGLayer
nerv.DAGLayer = {}

--- Gives its layers the caller's inputs. Each pass starts with these four methods.
---@param input nerv.Matrix[]
function nerv.DAGLayer:set_inputs(input) end

--- Gives its layers the caller's outputs.
---@param output nerv.Matrix[]
function nerv.DAGLayer:set_outputs(output) end

--- Gives its layers the caller's errors of the outputs.
---@param bp_err nerv.Matrix[]
function nerv.DAGLayer:set_err_inputs(bp_err) end

--- Gives its layers the caller's matrices for the errors of the inputs.
---@param next_bp_err nerv.Matrix[]
function nerv.DAGLayer:set_err_outputs(next_bp_err) end

--- The outputs of a layer inside it after a direct call, or one of them.
---@param id string
---@param port? integer
---@return any
function nerv.DAGLayer:get_intermediate(id, port) end

--- A layer of a DAGLayer, with the matrices on its edges after `init`. Both ends of an edge share one matrix, and the
--- graph's own ports are the caller's. As in NERV, `in_deg` is 0 and `visited` is true.
---@class nerv.DAGNode
---@field layer nerv.Layer # The layer. It may be replaced by one of the same widths.
---@field inputs nerv.Matrix[] # By port.
---@field outputs nerv.Matrix[] # By port.
---@field err_inputs nerv.Matrix[] # The errors of the outputs.
---@field err_outputs nerv.Matrix[] # The errors of the inputs.
---@field next_layers nerv.DAGNode[] # Those that it feeds.
---@field input_len integer # Its input ports.
---@field output_len integer # Its output ports.

--- The conf of a Network. `clip` applies at each step to the error of each layer's inputs, and of a recurrent layer's
--- state. It does not apply inside a cell, to `err_input`, at the ports of nested graphs, or to the sum at a fan-out.
---@class nerv.NetworkConf
---@field network nerv.Layer # What it runs.
---@field clip? number # Limits each element of the error that a layer writes.
---@field nn_act_default? number # What is read in holes and beyond a sequence's ends: 0.
---@field forward_only? boolean # Compiles no backward pass, which takes less time and memory. It never trains.
---@field no_softmax? boolean # If the first output comes from a `SoftmaxLayer`, it is that layer's input instead.

--- Matrices by `[port][t]`, or in step style by `[t][port]`. A port may be one matrix, with all its steps in turn.
---@alias nerv.Steps (nerv.Matrix[]|nerv.Matrix)[]

--- Runs a layer over chunks of sequences, or over whole ones.
---@class nerv.Network
---@field id string # Its name.
---@field gconf nerv.GConf # The recipe's settings.
---@field network nerv.Layer # What it runs.
---@field dim_in integer[] # The width of each input port.
---@field dim_out integer[] # The width of each output port.
---@field batch_size integer # As given to `init`.
---@field chunk_size integer # As given to `init`.
---@overload fun(id: string, gconf: nerv.GConf, conf: nerv.NetworkConf): nerv.Network
nerv.Network = {}

--- Compiles, sets `gconf.mask`, and starts an epoch.
---@param batch_size integer
---@param chunk_size? integer
function nerv.Network:init(batch_size, chunk_size) end

--- Calls each layer's `init`, and forgets the carried state.
function nerv.Network:epoch_init() end

--- Takes the next chunk, or the next whole sequences.
---@param info nerv.Info
function nerv.Network:mini_batch_init(info) end

--- Writes `info.output`. Only an earlier form has the arguments.
---@param input? nerv.Steps
---@param output? nerv.Steps
function nerv.Network:propagate(input, output) end

--- Writes `info.err_output`, and adds to the gradients.
---@param err_input? nerv.Steps
---@param err_output? nerv.Steps
---@param input? nerv.Steps
---@param output? nerv.Steps
function nerv.Network:back_propagate(err_input, err_output, input, output) end

--- Applies each parameter's summed gradient once. A number divides the gradients in place of `gconf.batch_size`.
---@param divisor? number|nerv.Steps
---@param input? nerv.Steps
---@param output? nerv.Steps
function nerv.Network:update(divisor, input, output) end

--- Says what is batched over time and what is fused.
---@return string
function nerv.Network:explain() end

--- Says what kind of mini-batches suit it. It needs no `init`.
---@return nerv.Traits
function nerv.Network:traits() end

--- The losses and other figures that its layers declare, summed since the epoch began. The built-in losses give `ce`,
--- `correct` and `mse`.
---@return nerv.Figure[]
function nerv.Network:figures() end

--- The sequences of the latest forward pass whose ids could not fit their frames in a `g:ctc`, from 1.
---@return integer[]
function nerv.Network:unfit() end

--- The columns that are `gconf.mask` for each chunk.
---@return nerv.Matrix[]
function nerv.Network:masks() end

--- Ends the mini-batch, and gives views of the state that the next chunk continues from.
---@return nerv.Matrix[]
function nerv.Network:carried_state() end

--- Runs the last forward pass again, and gives the first layer whose results hold NaN or an infinity.
---@return nerv.Layer|nil
function nerv.Network:find_fault() end

--- Makes each update sum the gradients of all ranks. This rank has the rows after `first_row` of `all_rows`.
---@param first_row? integer
---@param all_rows? integer
function nerv.Network:share_rows(first_row, all_rows) end

--- The parameters of all its layers.
---@return nerv.ParamRepo
function nerv.Network:get_params() end

--- One of its layers.
---@param id string
---@return nerv.Layer
function nerv.Network:get_sublayer(id) end

--- Sets a field in all its layers.
---@param key string
---@param value any
function nerv.Network:set_attr(key, value) end

--- A mini-batch, which may be used again. Without `layout`, the tables' lengths and then the matrices' widths decide
--- the order of the indices. If both orders fit, it is `[port][t]` after a call of `epoch_init`, and before that an
--- error. With `lengths`, `seq_length` and `new_seq` are not read, and `propagate` makes `output` if it is left out. A
--- port on the clock `'sequence'` has one step and the lengths 1. A row with the length 0 in all ports is padding.
--- `gconf.mask` is then the first clock's if the first input is a list of steps, and otherwise nil. Chunks need ports
--- with one clock besides `'sequence'`.
---@class nerv.Info
---@field input? nerv.Steps # Each has `batch_size` rows, or perhaps fewer if a chunk has one step.
---@field output? nerv.Steps # Gets the results.
---@field err_input? nerv.Steps # The error at each output; for a loss, the weight of each row.
---@field err_output? nerv.Steps # Gets the error at each input, except ids and labels. Any port may be left out.
---@field seq_length? integer[] # The real steps of each row. By default all are.
---@field new_seq? integer[] # The rows, from 1, that begin a sequence.
---@field do_train? boolean # False turns dropout off, and needs no errors.
---@field layout? 'port'|'step' # The order of the tables' indices, where their sizes leave it open.
---@field lengths? integer[][] # For whole sequences: by input port, the length of each.
---@field output_lengths? integer[][] # The same by output port, which `propagate` sets.
---@field sequences? integer # With `lengths`, how many rows hold a sequence. The later ones are padding.
---@field defers_totals? boolean # Leaves the totals and the check of the ids to `back_propagate`.

--- What `traits` says of a network.
---@class nerv.Traits
---@field has_state boolean # Whether a state or a shifted edge reads an earlier frame.
---@field looks_ahead boolean # Whether a result depends on a later frame.
---@field needs_whole boolean # Whether it has an operation across time, or ports on other clocks.
---@field has_lua_layers boolean # Whether it calls a layer written in Lua.
---@field input_clocks string[] # By port. A clock without a name is `'frames'`.
---@field output_clocks string[] # By port, such as `'audio/2'` after a stride of 2.
---@field input_widths integer[] # By port. Labels are one column, however they are declared.
---@field output_needs integer[][] # By output port, the input ports that it is computed from.

--- A loss, or another number that a layer adds up.
---@class nerv.Figure
---@field layer string # The layer's id.
---@field name string # As it was declared.
---@field is_loss boolean # Whether it is a loss.
---@field by_sequence boolean # Whether it has a row for each sequence, rather than for each frame.
---@field sum number # Over its real rows.
---@field count integer # How many those are.

--- The options of `nerv.export_onnx`.
---@class nerv.ExportOptions
---@field outputs? (integer|string)[] # As for a stream. By default all, or if there are none, what the losses take.
---@field step? boolean # Whether a causal model is written as one step, with its state.
---@field clock? string # With `step`, as for a stream.
---@field metadata? table<string, any> # Strings are stored as they are, and the rest as JSON. A stray byte is `<0xE9>`.
---@field external_data? boolean # Whether the weights go into `PATH.data` even below 2 GB.

--- The options of `nerv.stream`.
---@class nerv.StreamOptions
---@field outputs? (integer|string)[] # Output ports, or ports of inner layers such as `'scores[1]'`.
---@field clock? string # The streamed clock. By default, the first of the outputs' that does not look ahead.

--- Runs a causal model a step or a chunk at a time. Its rows count from 1. A call that fails changes nothing. It sees
--- parameters that change between calls. The rows times the keys of an attention may be up to 2²⁴.
---@class nerv.Stream
---@overload fun(layer: nerv.Layer, options?: nerv.StreamOptions): nerv.Stream
nerv.Stream = {}

--- Gives each row one frame, with an argument for each port. After a stride of n, a row's output is due at its frames
--- 0, n, 2n, ... and is otherwise 0. An output is nil if no row is due.
---@param ... nerv.Matrix|number[]|number|nil
---@return nerv.Matrix ...
function nerv.Stream:step(...) end

--- Gives each row any number of frames, by `[port][row]`. `{}` gives none.
---@param inputs (nerv.Matrix|number[])[][]
---@return nerv.Matrix[][] outputs
function nerv.Stream:feed(inputs) end

--- Takes the ports that are not streamed, for new rows or in place of those rows. It returns the outputs that are not
--- streamed.
---@param inputs (nerv.Matrix|number[])[][]
---@param rows? integer|integer[]
---@return nerv.Matrix[][] outputs
function nerv.Stream:start(inputs, rows) end

--- Row k goes on from where the row `rows[k]` is.
---@param rows integer[]
function nerv.Stream:reorder(rows) end

--- Starts those rows again, or all. What `start` computed stays. Without that, the next call after a full reset may
--- have any number of rows.
---@param rows? integer|integer[]
function nerv.Stream:reset(rows) end

--- The frames that each row has been fed, or has given at that output.
---@param output? integer
---@return integer[]
function nerv.Stream:lengths(output) end

--- The options of `nerv.draw`, which apply in this order.
---@class nerv.DrawOptions
---@field barred? integer[] # Ids that are never drawn.
---@field temperature? number # Divides the scores. 0 takes the largest.
---@field top_k? integer # Keeps that many of the likeliest ids.
---@field top_p? number # Keeps the fewest of the likeliest ids that have this share.
