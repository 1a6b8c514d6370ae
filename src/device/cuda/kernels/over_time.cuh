// The three products of a convolution over time (device/taps.rs). They read each window's frames where they lie.
//
// The rows of a product are cells of the grid. For the input's error they are taken one phase of the stride at a time,
// so that all rows of a block meet the same taps, and nothing is multiplied for frames that were dropped.

constexpr u32 NO_ROW = ~0u, SQUARE = 32;

template <class T> struct Convolution {
    u32 kernel, stride, dilation, before;
    // `cells` is the number in one phase.
    u32 is_backward, cells;
    u64 beta;
    // The weight or its gradient, the frames that the cells stand for, and those that their taps read.
    View<T> weight;
    Frames<T> own, read;

    INLINE u32 own_row(u32 phase, u32 cell) const {
        u32 sequence = cell % own.count;
        u64 step = (u64)(cell / own.count) * (is_backward ? stride : 1) + phase;
        return cell < cells && step < own.length(sequence) ? own.row(sequence, step) : NO_ROW;
    }

    // Whether the cells of a phase meet a tap, and how many steps on it then reads.
    INLINE bool meets(u32 phase, u32 tap, int& offset) const {
        offset = (int)(tap * dilation) - (int)before;
        if (!is_backward) return true;
        int distance = (int)phase - offset;
        offset = distance / (int)stride;
        return offset * (int)stride == distance;
    }

    INLINE u32 read_row(u32 cell, int offset) const {
        u32 sequence = cell % own.count;
        u64 step = (u64)(cell / own.count) * (is_backward ? 1 : stride) + offset;
        return step < read.length(sequence) ? read.row(sequence, step) : NO_ROW;
    }

    INLINE void add_to_gradient(u32 i, u32 j, T sum) const {
        T keep = from_bits<T>(beta), &out = weight.at(i, j);
        out = keep != 0 ? sum + keep * out : sum;
    }
};

template <class T> INLINE View<T> view_from(const View<T>& view, u32 i, u32 j, u32 row_stride, u32 column_stride) {
    u64 offset = (u64)i * view.row_stride + (u64)j * view.column_stride;
    return {view.address + offset * sizeof(T), row_stride, column_stride};
}

// The output, or the input's error. A block takes a square of cells and columns.
template <class T> INLINE void convolve(const u64* words, u32 block) {
    typedef Fastest<Tiling<T, SQUARE>> Tile;
    const Convolution<T>& job = *(const Convolution<T>*)words;
    Tile& tile = shared<Tile>();
    u32 across = (job.own.width + SQUARE - 1) / SQUARE, down = (job.cells + SQUARE - 1) / SQUARE, t = threadIdx.x;
    u32 left = block % across * SQUARE, top = block / across % down * SQUARE, phase = block / across / down;
    // The line that a Loader gives this thread where the terms are neighbours.
    u32 cell = top + t / 8, terms = job.read.width;
    bool is_real = job.own_row(phase, cell) != NO_ROW;

    Quad<T> sums[4] = {};
    for (u32 tap = 0; tap < job.kernel; tap++) {
        int offset;
        if (!job.meets(phase, tap, offset)) continue;
        u32 row = is_real ? job.read_row(cell, offset) : NO_ROW;
        Loader<T, SQUARE> a(view_from(job.read.values, row, 0, 0, 1), 0, row == NO_ROW ? 0 : SQUARE);
        const View<T>& w = job.weight;
        View<T> lines = job.is_backward ? view_from(w, tap * job.own.width, 0, w.row_stride, w.column_stride)
                                        : view_from(w, tap * terms, 0, w.column_stride, w.row_stride);
        Loader<T, SQUARE> b(lines, left, job.own.width);
        for (u32 done = 0; done < terms; done += Tile::TERMS) {
            a.fetch(terms - done);
            b.fetch(terms - done);
            a.store(tile.panels[0]);
            b.store(tile.panels[1]);
            __syncthreads();
            tile.multiply(terms - done < Tile::TERMS ? terms - done : Tile::TERMS, sums);
            __syncthreads();
        }
    }
    tile.share(sums);
    for (u32 element = t; element < SQUARE * SQUARE; element += THREADS) {
        u32 row = job.own_row(phase, top + element / SQUARE), column = left + element % SQUARE;
        if (row != NO_ROW && column < job.own.width) job.own.values.at(row, column) = tile.total(element);
    }
}

// The weight's gradient. A block takes a square of one tap's part of it, and its terms are the cells.
template <class T> INLINE void convolution_gradient(const u64* words, u32 block) {
    typedef Fastest<Tiling<T, SQUARE>> Tile;
    struct Rows {
        // By panel and term.
        u32 of[2][Tile::TERMS];
    };
    const Convolution<T>& job = *(const Convolution<T>*)words;
    Tile& tile = shared<Tile>();
    Rows& rows = shared<Rows>();
    u32 across = (job.own.width + SQUARE - 1) / SQUARE, down = (job.read.width + SQUARE - 1) / SQUARE, t = threadIdx.x;
    u32 left = block % across * SQUARE, top = block / across % down * SQUARE, tap = block / across / down;
    u32 line = t % SQUARE;
    int offset;
    job.meets(0, tap, offset);

    Quad<T> sums[4] = {};
    for (u32 done = 0; done < job.cells; done += Tile::TERMS) {
        if (t < Tile::TERMS) {
            rows.of[1][t] = job.own_row(0, done + t);
            rows.of[0][t] = rows.of[1][t] == NO_ROW ? NO_ROW : job.read_row(done + t, offset);
        }
        // This also waits until all threads have multiplied the last panels.
        __syncthreads();
#pragma unroll
        for (u32 u = 0; u < Tile::LOADS; u++) {
            u32 term = t / SQUARE + u * Tile::SPACING, input = rows.of[0][term], error = rows.of[1][term];
            bool has_input = input != NO_ROW && top + line < job.read.width;
            bool has_error = error != NO_ROW && left + line < job.own.width;
            tile.panels[0][term][line / 4].v[line % 4] = has_input ? job.read.values.at(input, top + line) : 0;
            tile.panels[1][term][line / 4].v[line % 4] = has_error ? job.own.values.at(error, left + line) : 0;
        }
        __syncthreads();
        tile.multiply(job.cells - done < Tile::TERMS ? job.cells - done : Tile::TERMS, sums);
    }
    __syncthreads();
    tile.share(sums);
    for (u32 element = t; element < SQUARE * SQUARE; element += THREADS) {
        u32 i = top + element / SQUARE, j = left + element % SQUARE;
        if (i >= job.read.width || j >= job.own.width) continue;
        job.add_to_gradient(tap * job.read.width + i, j, tile.total(element));
    }
}

// The output of a depthwise convolution, or its input's error. A warp takes up to 128 columns of one cell, so that
// finding a tap's frame serves four products in each thread.
template <class T> INLINE void convolve_columns(const u64* words, u32 block) {
    const Convolution<T>& job = *(const Convolution<T>*)words;
    constexpr u32 CELLS = THREADS / 32;
    u32 width = job.own.width, across = (width + 127) / 128, down = (job.cells + CELLS - 1) / CELLS;
    u32 first = block % across * 128 + threadIdx.x % 32, cell = block / across % down * CELLS + threadIdx.x / 32;
    u32 phase = block / across / down, row = job.own_row(phase, cell);
    if (row == NO_ROW) return;
    T sums[4] = {};
    for (u32 tap = 0; tap < job.kernel; tap++) {
        int offset;
        u32 source = job.meets(phase, tap, offset) ? job.read_row(cell, offset) : NO_ROW;
#pragma unroll
        for (u32 u = 0, j = first; u < 4; u++, j += 32) {
            if (source != NO_ROW && j < width) sums[u] += job.read.values.at(source, j) * job.weight.at(tap, j);
        }
    }
#pragma unroll
    for (u32 u = 0, j = first; u < 4; u++, j += 32) {
        if (j < width) job.own.values.at(row, j) = sums[u];
    }
}

// Its weight's gradient. A block takes 32 columns of one tap, and its threads split the cells.
template <class T> INLINE void columns_gradient(const u64* words, u32 block) {
    constexpr u32 LANES = THREADS / 8;
    struct Sums {
        T of[LANES][32];
    };
    const Convolution<T>& job = *(const Convolution<T>*)words;
    Sums& partial = shared<Sums>();
    u32 width = job.own.width, across = (width + 31) / 32, left = block % across * 32, tap = block / across;
    u32 t = threadIdx.x;
    int offset;
    job.meets(0, tap, offset);
    T sums[4] = {};
    for (u32 cell = t / 8; cell < job.cells; cell += LANES) {
        u32 error = job.own_row(0, cell), input = error == NO_ROW ? NO_ROW : job.read_row(cell, offset);
#pragma unroll
        for (u32 u = 0, j = left + t % 8; u < 4; u++, j += 8) {
            if (input != NO_ROW && j < width) sums[u] += job.read.values.at(input, j) * job.own.values.at(error, j);
        }
    }
#pragma unroll
    for (u32 u = 0; u < 4; u++) partial.of[t / 8][t % 8 + 8 * u] = sums[u];
    __syncthreads();
    if (t >= 32 || left + t >= width) return;
    T sum = 0;
    for (u32 lane = 0; lane < LANES; lane++) sum += partial.of[lane][t];
    job.add_to_gradient(tap, left + t, sum);
}
