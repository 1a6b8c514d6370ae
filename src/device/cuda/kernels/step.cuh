// A recurrent step of few rows: some products of one shape, and the Map that takes their sums as its first inputs.
//
// Such a step is bound by latency, so no factor passes through shared memory. A block takes ROWS x 8 outputs. Each warp
// takes one product, or a share of its terms, and reads the factors straight into registers. The first weights are on
// their way before the launch before this one has finished.

// The columns of a block, and the terms that a warp takes at a time.
constexpr u32 STRIP = 8, RUN = 64;

// How the factors lie. Unless it is `Any`, four neighbours come in one load, and a row's terms are neighbours.
enum class Lie { Any, WeightsByTerms, WeightsByColumns };

template <class T> struct alignas(16) Four {
    T v[4];
};

// A factor as lines of terms, with zeros all around it.
template <class T> struct Lines {
    View<T> view;
    u32 count, terms;

    INLINE T at(u32 line, u32 term) const { return line < count && term < terms ? view.at(line, term) : 0; }

    // Those of a line, from a multiple of four on.
    template <bool AT_ONCE> INLINE Four<T> four_terms(u32 line, u32 term) const {
        if constexpr (AT_ONCE) return four(line < count && term < terms, (u64)line * view.row_stride + term);
        else return {{at(line, term), at(line, term + 1), at(line, term + 2), at(line, term + 3)}};
    }

    INLINE Four<T> four_lines(u32 line, u32 term) const {
        return four(line < count && term < terms, (u64)term * view.column_stride + line);
    }

    INLINE Four<T> four(bool is_inside, u64 offset) const {
        Four<T> values = {};
        if (is_inside) values = *(const Four<T>*)__cvta_global_to_generic(view.address + offset * sizeof(T));
        return values;
    }
};

// A warp's 8 x 8 sums. Each lane has four of the columns, and four of the terms of a run.
template <class T, Lie LIE, bool = TF32> struct WarpTile {
    static constexpr u32 ROWS = 8;
    T sums[ROWS * 4] = {};

    static INLINE void read_weights(const Lines<T>& b, u32 left, u32 run, Four<T> (&to)[4]) {
        u32 column = left + threadIdx.x % 2 * 4, term = run + threadIdx.x % 32 / 2 * 4;
#pragma unroll
        for (u32 u = 0; u < 4; u++) {
            if constexpr (LIE == Lie::WeightsByColumns) to[u] = b.four_lines(column, term + u);
            else to[u] = b.template four_terms<LIE != Lie::Any>(column + u, term);
        }
    }

    static INLINE void read_rows(const Lines<T>& a, u32 top, u32 run, Four<T> (&to)[8]) {
#pragma unroll
        for (u32 i = 0; i < 8; i++) to[i] = a.template four_terms<LIE != Lie::Any>(top + i, run + threadIdx.x % 32 / 2 * 4);
    }

    INLINE void multiply(const Four<T> (&rows)[8], const Four<T> (&weights)[4]) {
#pragma unroll
        for (u32 cell = 0; cell < ROWS * 4; cell++) {
#pragma unroll
            for (u32 k = 0; k < 4; k++) {
                T weight = LIE == Lie::WeightsByColumns ? weights[k].v[cell % 4] : weights[cell % 4].v[k];
                sums[cell] += rows[cell / 4].v[k] * weight;
            }
        }
    }

    // Two lanes each hand one half of their sums to the other, until each is left with two totals.
    template <u32 HALF = 16> INLINE void store(T* cells) {
        u32 lane = threadIdx.x % 32;
#pragma unroll
        for (u32 u = 0; u < HALF; u++) {
            T kept = lane & HALF ? sums[HALF + u] : sums[u], given = lane & HALF ? sums[u] : sums[HALF + u];
            sums[u] = kept + __shfl_xor_sync(0xffffffff, given, HALF);
        }
        if constexpr (HALF > 2) return store<HALF / 2>(cells);
        T* own = cells + lane / 4 * STRIP + lane % 2 * 4 + (lane & 2);
        own[0] = sums[0], own[1] = sums[1];
    }
};

// The same on tensor cores, for 16 x 8. Lane 4g + t has rows g and g + 8, column g, and four terms of every 16.
template <Lie LIE> struct WarpTile<float, LIE, true> {
    static constexpr u32 ROWS = 16;
    // Two sets, so that one product need not wait for the one before it.
    float sums[2][4] = {};

    static INLINE void read_weights(const Lines<float>& b, u32 left, u32 run, Four<float> (&to)[4]) {
        u32 column = left + threadIdx.x % 32 / 4, term = run + threadIdx.x % 4 * 4;
#pragma unroll
        for (u32 u = 0; u < 4; u++) to[u] = b.four_terms<LIE == Lie::WeightsByTerms>(column, term + 16 * u);
    }

    static INLINE void read_rows(const Lines<float>& a, u32 top, u32 run, Four<float> (&to)[8]) {
        u32 row = top + threadIdx.x % 32 / 4, term = run + threadIdx.x % 4 * 4;
#pragma unroll
        for (u32 u = 0; u < 8; u++) to[u] = a.four_terms<LIE != Lie::Any>(row + u % 2 * 8, term + u / 2 * 16);
    }

    INLINE void multiply(const Four<float> (&rows)[8], const Four<float> (&weights)[4]) {
        auto bits = [](float x) { return __float_as_uint(as_factor(x)); };
#pragma unroll
        for (u32 step = 0; step < 8; step++) {
            u32 u = step / 2, k = step % 2 * 2;
            const float *upper = rows[2 * u].v + k, *lower = rows[2 * u + 1].v + k, *own = weights[u].v + k;
            float(&to)[4] = sums[step % 2];
            multiply_fragments(to[0], to[1], to[2], to[3], {bits(upper[0]), bits(lower[0]), bits(upper[1]), bits(lower[1])},
                               {bits(own[0]), bits(own[1])});
        }
    }

    INLINE void store(float* cells) {
#pragma unroll
        for (u32 u = 0; u < 4; u++) cells[u / 2 * 8 * STRIP + threadIdx.x % 32 * 2 + u % 2] = sums[0][u] + sums[1][u];
    }
};

template <class T, u32 COUNT, u32 CELLS, u32 OPERANDS> struct StepMemory {
    // For each share of each product.
    T sums[COUNT][CELLS];
    // A read from the kernel's argument that misses its cache would hold up the end of the step.
    View<T> operands[OPERANDS];
};

// Nothing in the recording writes `b`, which is transposed.
template <class P, u32 PRODUCTS, u32 ROWS, Lie LIE> INLINE void step(const u64* words, u32 block) {
    typedef typename P::T T;
    typedef WarpTile<T, LIE> Tile;
    constexpr u32 CELLS = ROWS * STRIP, OPERANDS = P::INPUTS - PRODUCTS + P::RESULTS;
    // The warps that have the same rows, and the shares into which those split the terms of each product.
    constexpr u32 TEAM = THREADS / 32 / (ROWS / Tile::ROWS), SHARES = TEAM > PRODUCTS ? TEAM / PRODUCTS : 1;
    struct Job {
        u32 nrow, ncol;
        u64 strips;
        struct {
            u64 terms;
            View<T> a, b;
        } products[PRODUCTS];
        View<T> operands[OPERANDS];
    };
    const Job& job = *(const Job*)words;
    auto& memory = shared<StepMemory<T, PRODUCTS * SHARES, CELLS, OPERANDS>>();
    u32 t = threadIdx.x, top = block / (u32)job.strips * ROWS, left = block % (u32)job.strips * STRIP;
    u32 share = t / 32 % TEAM, first_row = t / 32 / TEAM * Tile::ROWS;

    Lines<T> a, b;
    Four<T> weights[4], rows[8];
    auto begin_share = [&] {
        const auto& own = job.products[share / SHARES];
        a = {own.a, job.nrow, (u32)own.terms}, b = {own.b, job.ncol, (u32)own.terms};
        Tile::read_weights(b, left, share % SHARES * RUN, weights);
    };
    if (share < PRODUCTS * SHARES) begin_share();
    for (u32 k = t / 32 * 4 + t % 32; t % 32 < 4 && k < OPERANDS; k += THREADS / 32 * 4) memory.operands[k] = job.operands[k];
    __syncthreads();
    await_earlier();

    u32 i = top + t / STRIP, j = left + t % STRIP;
    bool has_output = t < CELLS && i < job.nrow && j < job.ncol;
    T inputs[P::INPUTS];
    if (has_output) {
#pragma unroll
        for (u32 k = PRODUCTS; k < P::INPUTS; k++) {
            View<T> input = memory.operands[k - PRODUCTS];
            inputs[k] = P::HAS_SCALARS && !input.address ? input.scalar() : input.at(i, j);
        }
    }
    while (share < PRODUCTS * SHARES) {
        Tile tile;
        for (u32 run = share % SHARES * RUN; run < a.terms; run += SHARES * RUN) {
            Tile::read_rows(a, top + first_row, run, rows);
            tile.multiply(rows, weights);
            Tile::read_weights(b, left, run + SHARES * RUN, weights);
        }
        tile.store(&memory.sums[share][first_row * STRIP]);
        share += TEAM;
        if (TEAM >= PRODUCTS || share >= PRODUCTS) break;
        begin_share();
    }
    __syncthreads();
    if (!has_output) return;

    T results[P::RESULTS];
#pragma unroll
    for (u32 k = 0; k < PRODUCTS * SHARES; k++) {
        inputs[k / SHARES] = k % SHARES == 0 ? memory.sums[k][t] : inputs[k / SHARES] + memory.sums[k][t];
    }
    P::run(inputs, j, results);
#pragma unroll
    for (u32 k = 0; k < P::RESULTS; k++) memory.operands[P::INPUTS - PRODUCTS + k].at(i, j) = results[k];
}
