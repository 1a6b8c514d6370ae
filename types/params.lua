---@meta
-- Parameters and model files (docs/layers.md, docs/files.md, docs/pytorch.md).

--- A list or a set of ids.
---@alias nerv.Ids string[]|table<string, boolean>

--- Anything that a model file stores.
---@class nerv.Param
---@field id string # Its name in repos and files.
---@field gconf nerv.GConf # The recipe's settings.
---@field info? table # What `set_info` was given.
---@overload fun(id: string, gconf?: nerv.GConf): nerv.Param
nerv.Param = {}

--- The constructor, which that of a subclass may call.
---@param id string
---@param gconf? nerv.GConf
function nerv.Param:__init(id, gconf) end

--- What a model file keeps beside the payload.
---@return table?
function nerv.Param:get_info() end

--- Sets that.
---@param info? table
function nerv.Param:set_info(info) end

--- Reads the payload. A subclass defines it.
---@param handle nerv.ChunkFileHandle
function nerv.Param:read(handle) end

--- Writes the payload. A subclass defines it.
---@param handle nerv.ChunkFileHandle
function nerv.Param:write(handle) end

--- Applies a gradient. A subclass defines it.
---@param gradient nerv.Matrix
function nerv.Param:update(gradient) end

--- A copy without training state, whose matrices `copier` makes. `ParamRepo:copy` calls it.
---@param copier? fun(m: nerv.Matrix): nerv.Matrix
---@return nerv.Param
function nerv.Param:copy(copier) end

--- A generator of zeros, for `find_param`.
---@return number
function nerv.Param.gen_zero() end

--- A matrix that is trained. Built-in layers call a recipe's overrides of its methods, at some cost in speed. In a
--- Network, an override gets all frames at once.
---@class nerv.MatrixParam: nerv.Param
---@field trans nerv.Matrix # The values. A recipe may write into it or replace it.
---@field correction nerv.Matrix # The momentum.
---@field correction_acc nerv.Matrix # The pending sum of gradients. Reading it costs speed, and changes the rounding.
---@field no_update? boolean # Freezes it, and leaves it out of `clip_norm`.
---@overload fun(id: string, gconf?: nerv.GConf): nerv.MatrixParam
nerv.MatrixParam = {}

--- Zeroes the momentum, the pending sum and AdamW's state.
function nerv.MatrixParam:train_init() end

--- Adds to the pending sum.
---@param gradient nerv.Matrix
function nerv.MatrixParam:back_propagate_by_gradient(gradient) end

--- Adds inputᵀ err to the pending sum.
---@param err nerv.Matrix
---@param input nerv.Matrix
function nerv.MatrixParam:back_propagate_by_err_input(err, input) end

--- Applies the gradient, or else the pending sum, without decay.
---@param gradient? nerv.Matrix
function nerv.MatrixParam:update_by_gradient(gradient) end

--- Applies inputᵀ err, or else the pending sum, with decay.
---@param err? nerv.Matrix
---@param input? nerv.Matrix
function nerv.MatrixParam:update_by_err_input(err, input) end

--- Applies a gradient at once. An override here also takes the step of a `LinearTransParam`, whose decay follows.
---@param gradient nerv.Matrix
function nerv.MatrixParam:update(gradient) end

--- A weight of inputs x outputs. Its `update` decays it.
---@class nerv.LinearTransParam: nerv.MatrixParam
---@overload fun(id: string, gconf?: nerv.GConf): nerv.LinearTransParam
nerv.LinearTransParam = {}

--- A bias of one row.
---@class nerv.BiasParam: nerv.MatrixParam
---@overload fun(id: string, gconf?: nerv.GConf): nerv.BiasParam
nerv.BiasParam = {}

--- Parameters by id.
---@class nerv.ParamRepo
---@field params table<string, nerv.MatrixParam> # By id.
---@field LOC_TYPES {ON_HOST: table, ON_DEVICE: table} # The places that `copy` knows.
---@overload fun(list?: nerv.Param[], loc_type?: table): nerv.ParamRepo
nerv.ParamRepo = {}

--- `add(param)` or `add(id, param)`. Two different parameters cannot have one id. `merge` and `import` call it.
---@param id string|nerv.Param
---@param param? nerv.Param
function nerv.ParamRepo:add(id, param) end

--- Takes one out.
---@param id string
function nerv.ParamRepo:remove(id) end

--- Whether it has that id.
---@param id string
---@return boolean
function nerv.ParamRepo:has_param(id) end

--- An unknown id is an error. Layer specs and `export` with ids call it.
---@param id string
---@return nerv.MatrixParam
function nerv.ParamRepo:get_param(id) end

--- A new repo with the parameters of all.
---@param list nerv.ParamRepo[]
---@param loc_type? table
---@return nerv.ParamRepo
function nerv.ParamRepo.merge(list, loc_type) end

--- Deep copies, without their training state.
---@param loc_type? table
---@param gconf? nerv.GConf
---@param ids? nerv.Ids
---@return nerv.ParamRepo
function nerv.ParamRepo:copy(loc_type, gconf, ids) end

--- Adds the parameters of model files. The last two arguments may change places.
---@param paths string|string[]
---@param gconf? nerv.GConf|nerv.Ids
---@param ids? nerv.Ids|nerv.GConf
function nerv.ParamRepo:import(paths, gconf, ids) end

--- Writes a chunk file, or safetensors if the name ends so. An unknown id is an error. Equal parameters give equal
--- bytes.
---@param path string
---@param ids? nerv.Ids
function nerv.ParamRepo:export(path, ids) end

--- A model file, in either format. As in NERV, it also has `handle`, `_write_chunkdata`, `_get_chunkdata`, `_close` and
--- `metadata[id]._chunk_info`.
---@class nerv.ChunkFile
---@field metadata table<string, {id: string, type: string, info: any}> # By id, in a file that is being read.
---@overload fun(path: string, mode: 'r'|'w', format?: 'chunks'|'safetensors'): nerv.ChunkFile
nerv.ChunkFile = {}

--- Stores an object that has `id`, `get_info()` and `write(handle)`. Its info may hold numbers, strings, booleans and
--- tables of those. If `write` raises, the object is dropped and `close` keeps the others. If an id is stored twice,
--- the later object counts.
---@param object table
function nerv.ChunkFile:write_chunk(object) end

--- Stores that table, and what `writer:write(handle)` gives. `write_chunk` calls it. A safetensors file keeps only
--- `id`, `type` and `info`.
---@param metadata {id: string, type: string, info: any}
---@param writer table
function nerv.ChunkFile:write_chunkdata(metadata, writer) end

--- Makes the object, and calls its `set_info` and `read`.
---@param id string
---@param gconf? nerv.GConf
---@return any object
function nerv.ChunkFile:read_chunk(id, gconf) end

--- Puts a written file in its place.
function nerv.ChunkFile:close() end

--- What `read` and `write` of an object get. It is good until they return.
---@class nerv.ChunkFileHandle
nerv.ChunkFileHandle = {}

--- Writes text.
---@param ... string|number
---@return nerv.ChunkFileHandle self
function nerv.ChunkFileHandle:write(...) end

--- As `read` of a Lua file that ends with the chunk.
---@param ... integer|'*l'|'*L'|'*n'|'*a'
---@return any ...
function nerv.ChunkFileHandle:read(...) end

--- How a model's parts go with a state_dict's tensors. A name also covers all that follows it after a dot, and `*`
--- stands for any text without a dot. Apart from the values of `names`, all names are PyTorch's, without the
--- `prefix`. A list in `names` makes one module of recurrent layers, each reversed one after its forward partner, or of
--- an attention's linear maps for q, k, v and the output. The name `''` is the whole model.
---@class nerv.TorchOptions
---@field names? table<string|integer, string|string[]> # Our name for a module or a tensor of PyTorch's.
---@field prefix? string # Such as `'module.'`. An import drops it where a name has it, and an export adds it.
---@field tied? table<string, string> # By a tensor's further name, which gets no prefix, the one that the model has.
---@field ignore? string|string[] # Tensors of either side that are passed over. Such parameters keep their values.
---@field transposed? string|string[] # Linear maps and plain parameters that are stored the other way round.

--- The further options of an export. It has the names and shapes of `like`, and copies of that file's ignored tensors.
---@class nerv.TorchExportOptions: nerv.TorchOptions
---@field like? string # A state_dict of the PyTorch model, which must fit as for an import.
---@field dtype? 'f64'|'f32'|'f16'|'bf16' # By default that of the parameters.
