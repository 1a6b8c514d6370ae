---@meta
-- Training (docs/training.md, docs/clusters.md).

--- The slot of each input port, and whether the transform comes first.
---@alias nerv.InputOrder (string|{id: string, global_transf: boolean?})[]

--- A config defines `get_network` and `get_readers`, and may define the others but `process`.
---@class nerv.Trainer
---@field gconf nerv.GConf # The config's own, with the defaults filled in.
---@field param_repo nerv.ParamRepo # The imported parameters.
---@field layer_repo nerv.LayerRepo # From `make_layer_repo`.
---@field network nerv.Network # Runs what `get_network` gave.
---@field input_order? nerv.InputOrder # From `get_input_order`.
---@field epoch integer # From 1, and 0 at the first validation.
---@overload fun(gconf: nerv.GConf, param_repo?: nerv.ParamRepo): nerv.Trainer
nerv.Trainer = {}

--- Builds the layers. Without it, `get_network` makes its own. Those still take the imported values, and the network is
--- put into the repo under its id.
---@param param_repo nerv.ParamRepo
---@return nerv.LayerRepo
function nerv.Trainer:make_layer_repo(param_repo) end

--- The layer to train.
---@param layer_repo nerv.LayerRepo
---@return nerv.Layer
function nerv.Trainer:get_network(layer_repo) end

--- New readers for a pass. A curve's count of the mini-batches calls it once more. Only whole utterances may come from
--- a bare reader.
---@param dataset 'train'|'validate'|'test'|string
---@return (nerv.ReaderSpec|nerv.DataReader)[]
function nerv.Trainer:get_readers(dataset) end

--- The slots, by input port. By default they are matched by name, or else by width. A global transform then applies to
--- the first.
---@return nerv.InputOrder
function nerv.Trainer:get_input_order() end

--- The result of a pass. Lower is better. By default it is the sum of the declared losses' means, or without any the
--- mean of the `total_ce` or `total_mse` of your own layers.
---@return number
function nerv.Trainer:get_error() end

--- The rate of each mini-batch, in place of halving and rolling back. `step` counts the whole run's from 1. In here,
--- `gconf.lrate` is the configured rate.
---@param epoch integer
---@param step integer
---@return number
function nerv.Trainer:get_lrate(epoch, step) end

--- Runs before each update, and may change the gradients. They are sums over all its frames and all ranks.
---@param gradients table<string, nerv.Matrix>
---@param divisor number
function nerv.Trainer:adjust_gradients(gradients, divisor) end

--- The transform of the features.
---@param layer_repo nerv.LayerRepo
---@return nerv.Layer
function nerv.Trainer:get_global_transf(layer_repo) end

--- What `nerv forward` runs. By default, the training network's first output that needs only the first input.
---@param layer_repo nerv.LayerRepo
---@return nerv.Layer
function nerv.Trainer:get_decode_network(layer_repo) end

--- By default the buffer that suits the network and `chunk_size`.
---@param readers nerv.ReaderSpec[]
---@return nerv.DataBuffer
function nerv.Trainer:make_buffer(readers) end

--- Runs before the first pass, also on resuming.
function nerv.Trainer:training_preprocess() end

--- Runs after the last pass.
function nerv.Trainer:training_afterprocess() end

--- Runs before each pass.
---@param dataset string
---@param do_train boolean
function nerv.Trainer:epoch_preprocess(dataset, do_train) end

--- Runs after each pass.
---@param dataset string
---@param do_train boolean
function nerv.Trainer:epoch_afterprocess(dataset, do_train) end

--- Runs before each mini-batch. `cnt` counts from 1 in each pass. `info` is by `[port][t]`, and its `err_input` is the
--- mask for a loss and 0 for other outputs. With whole utterances it also has `lengths` and `keys`, and
--- `gconf.batch_size` and `gconf.chunk_size` are that mini-batch's.
---@param cnt integer
---@param info nerv.Info
function nerv.Trainer:mini_batch_preprocess(cnt, info) end

--- Runs between the forward and the backward pass.
---@param cnt integer
---@param info nerv.Info
function nerv.Trainer:mini_batch_middleprocess(cnt, info) end

--- Another name for that.
---@param cnt integer
---@param info nerv.Info
function nerv.Trainer:mini_batch_inprocess(cnt, info) end

--- Runs after each mini-batch.
---@param cnt integer
---@param info nerv.Info
function nerv.Trainer:mini_batch_afterprocess(cnt, info) end

--- Runs one pass. For a curve, a script must set `gconf.max_iter`.
---@param dataset string
---@param do_train? boolean
---@return number error
function nerv.Trainer:process(dataset, do_train) end

--- Ends an epoch: keeps the model if `if_accept` agrees, or else rolls it back and calls `do_halving`. An override that
--- does not call its parent's keeps the epoch. One that ended in NaN is always rolled back. In a script, the file is
--- `<date>_iter_<cur_iter>_lr<lrate>_tr<error>_cv<error>.nerv`.
---@param train_err number
---@param cv_err number
function nerv.Trainer:save_params(train_err, cv_err) end

--- Whether the epoch is kept. By default, whether it beats `gconf.best_cv`. Rank 0's answer counts.
---@param cv_err number
---@return boolean
function nerv.Trainer:if_accept(cv_err) end

--- Runs after a rejected epoch. By default it multiplies `gconf.lrate` by `gconf.hfactor`.
function nerv.Trainer:do_halving() end

--- What the processes of one `mpirun` do together. Alone, a process is rank 0 of 1.
---@class nerv.dist
nerv.dist = {}

--- This process's number, from 0.
---@return integer
function nerv.dist.rank() end

--- The number of processes.
---@return integer
function nerv.dist.size() end

--- Waits until all have called it.
function nerv.dist.barrier() end

--- Combines a value over all ranks. Matrices change in place.
---@param value number|number[]|nerv.Matrix|nerv.Matrix[]
---@param operation? 'sum'|'mean'|'max'|'min'
---@return any result
function nerv.dist.allreduce(value, operation) end

--- Gives all ranks the value of `root`, by default 0.
---@param value any
---@param root? integer
---@return any value
function nerv.dist.broadcast(value, root) end

--- A config's layers with trained parameters.
---@class nerv.TrainedModel
---@field gconf nerv.GConf # With the settings that the model records.
---@field layer_repo nerv.LayerRepo # The layers.
---@field param_repo nerv.ParamRepo # The parameters.
---@field config any # What the config's file returned.
