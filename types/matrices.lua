---@meta
-- Matrices (docs/matrices.md).

--- Gives the element of row i and column j, from 0.
---@alias nerv.Generator fun(i: integer, j: integer): number

--- `'T'` transposes an operand.
---@alias nerv.Orientation 'N'|'T'|'n'|'t'

--- A matrix in row order, indexed from 0. A method without a result writes `self`, which may also be an operand. An
--- operand whose factor is 0 is ignored, even if it holds NaN. Sizes and indices may be numeric strings, and lose any
--- fraction. † marks what is [reconstructed](porting.md#what-is-reconstructed).
---@class nerv.Matrix
---@field [integer] any # `m[i]` is a view of row i, and `m[i][j]` an element.
---@field fmt string # How `tostring` shows an element: `'%.8f '`, or `'%d '`.
---@operator add(nerv.Matrix): nerv.Matrix
---@operator sub(nerv.Matrix): nerv.Matrix
---@operator mul(nerv.Matrix): nerv.Matrix
nerv.Matrix = {}

--- The number of rows.
---@return integer
function nerv.Matrix:nrow() end

--- The number of columns.
---@return integer
function nerv.Matrix:ncol() end

--- 1 for a row view, else 2.
---@return integer
function nerv.Matrix:dim() end

--- Zeros of the same class. The sizes † default to this matrix's.
---@param nrow? integer
---@param ncol? integer
---@return nerv.Matrix
function nerv.Matrix:create(nrow, ncol) end

--- Element k, counted through the rows.
---@param k integer
---@return number
function nerv.Matrix:get_elem(k) end

--- Assigns element k.
---@param k integer
---@param x number
function nerv.Matrix:set_elem(k, x) end

--- Assigns `f(i, j)` row after row; in a row view, `f(j)`.
---@param f nerv.Generator
function nerv.Matrix:generate(f) end

--- How many matrices and views share the storage, including those not yet collected.
---@return integer
function nerv.Matrix:get_dataref_value() end

--- x everywhere.
---@param x number
function nerv.Matrix:fill(x) end

--- Random numbers in [0, 1). †
function nerv.Matrix:rand_uniform() end

--- alpha a + beta b.
---@param a nerv.Matrix
---@param b nerv.Matrix
---@param alpha number
---@param beta number
function nerv.Matrix:add(a, b, alpha, beta) end

--- alpha a b + beta self.
---@param a nerv.Matrix
---@param b nerv.Matrix
---@param alpha number
---@param beta number
---@param ta? nerv.Orientation
---@param tb? nerv.Orientation
function nerv.Matrix:mul(a, b, alpha, beta, ta, tb) end

--- a b, element by element.
---@param a nerv.Matrix
---@param b nerv.Matrix
function nerv.Matrix:mul_elem(a, b) end

--- Adds beta v to each row.
---@param v nerv.Matrix
---@param beta number
function nerv.Matrix:add_row(v, beta) end

--- Multiplies column j by `v[0][j]`.
---@param v nerv.Matrix
function nerv.Matrix:scale_rows_by_row(v) end

--- Another name for `scale_rows_by_row`.
---@param v nerv.Matrix
function nerv.Matrix:scale_row(v) end

--- Multiplies row i by `v[i][0]`.
---@param v nerv.Matrix
function nerv.Matrix:scale_rows_by_col(v) end

--- Limits each element.
---@param low number
---@param high number
function nerv.Matrix:clip(low, high) end

--- The logistic function of a.
---@param a nerv.Matrix
function nerv.Matrix:sigmoid(a) end

--- err out (1 - out).
---@param err nerv.Matrix
---@param out nerv.Matrix
function nerv.Matrix:sigmoid_grad(err, out) end

--- tanh a. †
---@param a nerv.Matrix
function nerv.Matrix:tanh(a) end

--- err (1 - out²). †
---@param err nerv.Matrix
---@param out nerv.Matrix
function nerv.Matrix:tanh_grad(err, out) end

--- a, with 0 where it is negative. †
---@param a nerv.Matrix
function nerv.Matrix:relu(a) end

--- err, with 0 where out is not positive. †
---@param err nerv.Matrix
---@param out nerv.Matrix
function nerv.Matrix:relu_grad(err, out) end

--- log a, but no less than -87.3.
---@param a nerv.Matrix
function nerv.Matrix:log_elem(a) end

--- Writes the softmax of each row, and returns a column with the place of each maximum.
---@param a nerv.Matrix
---@return nerv.Matrix positions
function nerv.Matrix:softmax(a) end

--- The running sum along each row. †
---@param a nerv.Matrix
function nerv.Matrix:prefixsum_row(a) end

--- low where a is below the threshold, else high. †
---@param a nerv.Matrix
---@param threshold number
---@param low number
---@param high number
function nerv.Matrix:thres_mask(a, threshold, low, high) end

--- x in each row whose entry in the column `mask` is 0. †
---@param mask nerv.Matrix
---@param x number
function nerv.Matrix:set_values_by_mask(mask, x) end

--- Zeroes all but the diagonal. †
function nerv.Matrix:diagonalize() end

--- `self[k] += alpha (err[r] - beta self[k])` for each r, with k from the column idx. †
---@param err nerv.Matrix
---@param idx nerv.Matrix
---@param alpha number
---@param beta number
function nerv.Matrix:update_select_rows_by_colidx(err, idx, alpha, beta) end

--- The same, with idx as a row. †
---@param err nerv.Matrix
---@param idx nerv.Matrix
---@param alpha number
---@param beta number
function nerv.Matrix:update_select_rows_by_rowidx(err, idx, alpha, beta) end

--- Copies rows [first, last) of a matrix of this class to the rows from `at` on. By default it copies all rows, to row
--- 0.
---@param src nerv.Matrix
---@param first? integer
---@param last? integer
---@param at? integer
function nerv.Matrix:copy_from(src, first, last, at) end

--- The same from a host matrix.
---@param src nerv.Matrix
---@param first? integer
---@param last? integer
---@param at? integer
function nerv.Matrix:copy_fromh(src, first, last, at) end

--- The same from a device matrix. If `self` is on the host, this and `copy_tod` also accept host matrices.
---@param src nerv.Matrix
---@param first? integer
---@param last? integer
---@param at? integer
function nerv.Matrix:copy_fromd(src, first, last, at) end

--- Copies its own rows to a host matrix.
---@param dst nerv.Matrix
---@param first? integer
---@param last? integer
---@param at? integer
function nerv.Matrix:copy_toh(dst, first, last, at) end

--- Copies its own rows to a device matrix. The range is †.
---@param dst nerv.Matrix
---@param first? integer
---@param last? integer
---@param at? integer
function nerv.Matrix:copy_tod(dst, first, last, at) end

--- Row i becomes `src[idx[0][offset + i]]`, from host matrices. idx may have any element type.
---@param src nerv.Matrix
---@param idx nerv.Matrix
---@param offset? integer
function nerv.Matrix:copy_rows_fromh_by_idx(src, idx, offset) end

--- The same from matrices on its own side.
---@param src nerv.Matrix
---@param idx nerv.Matrix
---@param offset? integer
function nerv.Matrix:copy_rows_fromd_by_idx(src, idx, offset) end

--- The same, with idx as a column. †
---@param src nerv.Matrix
---@param idx nerv.Matrix
---@param offset? integer
function nerv.Matrix:copy_rows_fromd_by_colidx(src, idx, offset) end

--- Joins each row of src with `context` rows on either side. The first and last rows stand in for those outside.
---@param src nerv.Matrix
---@param context integer
function nerv.Matrix:expand_frm(src, context) end

--- Interleaves the `step` equal blocks of each row: `a1 a2 b1 b2` becomes `a1 b1 a2 b2`.
---@param src nerv.Matrix
---@param step integer
function nerv.Matrix:rearrange_frm(src, step) end

--- A copy on the host.
---@return nerv.Matrix
function nerv.Matrix:new_to_host() end

--- A list of rows, or for a row view a list of numbers. An integer beyond ±2^53 stays exact, as an `int64_t`.
---@return table
function nerv.Matrix:to_table() end

--- A transposed copy.
---@return nerv.Matrix
function nerv.Matrix:trans() end

--- A row of the columns' sums.
---@return nerv.Matrix
function nerv.Matrix:colsum() end

--- A column of the rows' sums.
---@return nerv.Matrix
function nerv.Matrix:rowsum() end

--- A column of the rows' maxima. A row with a NaN gives NaN.
---@return nerv.Matrix
function nerv.Matrix:rowmax() end

--- Two columns. Of equal maxima, this and `softmax` take the leftmost.
---@return nerv.Matrix maxima
---@return nerv.Matrix positions
function nerv.Matrix:rowmax_idx() end

--- A row that counts, for each column, the equal elements.
---@param other nerv.Matrix
---@return nerv.Matrix
function nerv.Matrix:colsame(other) end

--- From a column of ids, one-hot rows of width n.
---@param n integer
---@return nerv.Matrix
function nerv.Matrix:decompress(n) end

--- Writes it into a chunk.
---@param handle nerv.ChunkFileHandle
function nerv.Matrix:save(handle) end

--- Writes it as a `.npy` file of `float32`, `float64` or `int64`.
---@param path string
function nerv.Matrix:save_npy(path) end

--- On each of the five classes that have elements: a copy of a matrix from the host or the device.
---@param m nerv.Matrix
---@return nerv.Matrix
function nerv.Matrix.new_from_host(m) end

--- Likewise: a row of 0 to n - 1 in a random order, which follows `--seed`.
---@param n integer
---@return nerv.Matrix
function nerv.Matrix.perm_gen(n) end

--- Likewise: a copy of a list of equally long rows. A list of numbers gives one row. `MMatrixInt` refuses fractions.
---@param rows table
---@return nerv.Matrix
function nerv.Matrix.from_table(rows) end

--- Likewise: the next matrix of a chunk.
---@param handle nerv.ChunkFileHandle
---@return nerv.Matrix
function nerv.Matrix.load(handle) end

--- Likewise: the array of a `.npy` file, with up to two dimensions. A vector becomes a row. `.npz` is not read.
---@param path string
---@return nerv.Matrix
function nerv.Matrix.load_npy(path) end

--- Prints the time of each operation to standard error.
function nerv.Matrix.print_profile() end

--- Zeroes those times.
function nerv.Matrix.clear_profile() end

--- The bytes of all matrices not yet collected, a Network's included, and of the scratch space of the CPU's threads.
---@return integer
function nerv.Matrix.held_bytes() end

--- A matrix on the host.
---@class nerv.MMatrix: nerv.Matrix
---@field _default_context nerv.MContext # A context to pass to matrix calls.
nerv.MMatrix = {}

--- Zeros of f32.
---@class nerv.MMatrixFloat: nerv.MMatrix
---@overload fun(nrow: integer, ncol: integer): nerv.MMatrixFloat
nerv.MMatrixFloat = {}

--- Zeros of f64.
---@class nerv.MMatrixDouble: nerv.MMatrix
---@overload fun(nrow: integer, ncol: integer): nerv.MMatrixDouble
nerv.MMatrixDouble = {}

--- Zeros of i64. It has no arithmetic.
---@class nerv.MMatrixInt: nerv.MMatrix
---@overload fun(nrow: integer, ncol: integer): nerv.MMatrixInt
nerv.MMatrixInt = {}

--- A matrix on the GPU, or on the host if there is none.
---@class nerv.CuMatrix: nerv.Matrix
---@field _default_context nerv.CuContext # A context to pass to matrix calls.
nerv.CuMatrix = {}

--- Makes new matrices on that GPU.
---@param n integer
function nerv.CuMatrix.select_gpu(n) end

--- Zeros of f32.
---@class nerv.CuMatrixFloat: nerv.CuMatrix
---@overload fun(nrow: integer, ncol: integer): nerv.CuMatrixFloat
nerv.CuMatrixFloat = {}

--- Zeros of f64.
---@class nerv.CuMatrixDouble: nerv.CuMatrix
---@overload fun(nrow: integer, ncol: integer): nerv.CuMatrixDouble
nerv.CuMatrixDouble = {}

--- Selects GPU n. A matrix call accepts one as its last argument, and ignores it.
---@class nerv.CuContext
---@overload fun(n?: integer): nerv.CuContext
nerv.CuContext = {}

--- As `nerv.CuMatrix.select_gpu`.
---@param n integer
function nerv.CuContext:select_gpu(n) end

--- As `nerv.Matrix.print_profile`.
function nerv.CuContext:print_profile() end

--- As `nerv.Matrix.clear_profile`.
function nerv.CuContext:clear_profile() end

--- The same for the host.
---@class nerv.MContext
---@overload fun(): nerv.MContext
nerv.MContext = {}

--- As `nerv.CuMatrix.select_gpu`.
---@param n integer
function nerv.MContext:select_gpu(n) end

--- As `nerv.Matrix.print_profile`.
function nerv.MContext:print_profile() end

--- As `nerv.Matrix.clear_profile`.
function nerv.MContext:clear_profile() end
