// Small products of any strides. A job is some products of one shape, and the Map that follows them.
//
// A recurrent step has too few outputs to fill a GPU, so a block takes a small square of them and its threads also
// split the terms: each group of threads holds the whole square, 4x4 to a thread, and the groups are added at the end.

template <class T> struct alignas(16) Quad {
    T v[4];
};

template <class T, u32 SIDE> struct Tiling {
    static constexpr u32 QUADS = SIDE / 4, GROUPS = THREADS / (QUADS * QUADS);
    // A panel is SIDE lines of TERMS terms, of which each thread loads LOADS, SPACING apart.
    static constexpr u32 LOADS = 64 / sizeof(T), SPACING = THREADS / SIDE, TERMS = LOADS * SPACING;

    union {
        // The spare quad spreads a line's terms over the banks.
        Quad<T> panels[2][TERMS][QUADS + 1];
        Quad<T> partial[GROUPS][SIDE * QUADS];
    };

    // Adds this thread's share of the products of the panels' first `terms` terms.
    INLINE void multiply(u32 terms, Quad<T> (&sums)[4]) const {
        u32 t = threadIdx.x, x = t % QUADS, y = t / QUADS % QUADS;
#pragma unroll 4
        for (u32 k = t / (QUADS * QUADS); k < terms; k += GROUPS) {
            Quad<T> column = panels[0][k][y], row = panels[1][k][x];
#pragma unroll
            for (int i = 0; i < 4; i++) {
#pragma unroll
                for (int j = 0; j < 4; j++) sums[i].v[j] += column.v[i] * row.v[j];
            }
        }
    }

    // All threads leave their sums, in place of the panels.
    INLINE void share(const Quad<T> (&sums)[4]) {
        u32 t = threadIdx.x, x = t % QUADS, y = t / QUADS % QUADS;
#pragma unroll
        for (int i = 0; i < 4; i++) partial[t / (QUADS * QUADS)][(4 * y + i) * QUADS + x] = sums[i];
        __syncthreads();
    }

    // Then this is an element of the square, counted row by row.
    INLINE T total(u32 element) const {
        T sum = 0;
#pragma unroll
        for (u32 g = 0; g < GROUPS; g++) sum += partial[g][element / 4].v[element % 4];
        return sum;
    }
};

// One thread's part in bringing the panels of an operand to shared memory. The operand is lines x terms.
template <class T, u32 SIDE> struct Loader {
    typedef Tiling<T, SIDE> Tile;
    // In bytes. With a pointer here, NVRTC 12.9 never finishes compiling.
    u64 next, step;
    u32 line, term;
    bool inside;
    T values[Tile::LOADS];

    INLINE Loader(const View<T>& operand, u32 first_line, u32 lines) {
        // Eight neighbouring threads read one 32-byte sector, whichever way memory runs.
        u32 term_stride = operand.column_stride, t = threadIdx.x;
        line = term_stride == 1 ? t / 8 % SIDE : t % SIDE;
        term = term_stride == 1 ? t % 8 + t / (8 * SIDE) * 8 : t / SIDE;
        inside = first_line + line < lines;
        next = operand.address + ((u64)(first_line + line) * operand.row_stride + (u64)term * term_stride) * sizeof(T);
        step = (u64)term_stride * Tile::SPACING * sizeof(T);
    }

    INLINE void fetch(u32 terms_left) {
#pragma unroll
        for (u32 u = 0; u < Tile::LOADS; u++, next += step) {
            values[u] = inside && term + u * Tile::SPACING < terms_left ? *(const T*)__cvta_global_to_generic(next) : 0;
        }
    }

    INLINE void store(Quad<T> (*panel)[Tile::QUADS + 1]) const {
#pragma unroll
        for (u32 u = 0; u < Tile::LOADS; u++) panel[term + u * Tile::SPACING][line / 4].v[line % 4] = values[u];
    }
};

// The program of a product that no Map follows.
template <class Real> struct Nothing {
    typedef Real T;
    static constexpr int INPUTS = 0, RESULTS = 0;
};

// One product of a job. `b` is transposed.
template <class T> struct Factors {
    u64 terms, alpha, beta;
    View<T> a, b, out;
};

// The words of a job are its head, its products, and the operands of its Map. A thread has the same positions in all of
// those, so the Map reads only results that its own thread has written.
template <class P, u32 SIDE> INLINE void product(const u64* words, u32 block) {
    typedef typename P::T T;
    typedef Fastest<Tiling<T, SIDE>> Tile;
    struct Head {
        u32 nrow, ncol, products, tiles_across;
    };
    const Head& job = *(const Head*)words;
    const Factors<T>* products = (const Factors<T>*)(&job + 1);
    Tile& tile = shared<Tile>();
    u32 top = block / job.tiles_across * SIDE, left = block % job.tiles_across * SIDE, t = threadIdx.x;

    constexpr int COUNT = SIDE * SIDE / THREADS;
    Position at[COUNT];
#pragma unroll
    for (int u = 0; u < COUNT; u++) {
        u32 i = top + (u * THREADS + t) / SIDE, j = left + t % SIDE;
        at[u] = Position{i < job.nrow ? i : top, j < job.ncol ? j : left, i < job.nrow && j < job.ncol};
    }

    Loader<T, SIDE> a(products[0].a, top, job.nrow), b(products[0].b, left, job.ncol);
    a.fetch(products[0].terms);
    b.fetch(products[0].terms);
    for (u32 k = 0; k < job.products; k++) {
        const Factors<T>& own = products[k];
        bool is_last = k + 1 == job.products;
        Quad<T> sums[4] = {};
        u32 terms_left = own.terms;
        do {
            u32 terms = terms_left < Tile::TERMS ? terms_left : Tile::TERMS, upcoming = terms_left - terms;
            terms_left = upcoming;
            a.store(tile.panels[0]);
            b.store(tile.panels[1]);
            __syncthreads();
            // The next panels travel while these are multiplied, even if they are the first of the next product.
            if (terms_left == 0 && !is_last) {
                a = Loader<T, SIDE>(products[k + 1].a, top, job.nrow);
                b = Loader<T, SIDE>(products[k + 1].b, left, job.ncol);
                upcoming = products[k + 1].terms;
            }
            if (terms_left > 0 || !is_last) {
                a.fetch(upcoming);
                b.fetch(upcoming);
            }
            tile.multiply(terms, sums);
            __syncthreads();
        } while (terms_left > 0);
        tile.share(sums);

        T alpha = from_bits<T>(own.alpha), beta = from_bits<T>(own.beta), kept[COUNT];
#pragma unroll
        for (int u = 0; u < COUNT; u++) kept[u] = beta != 0 ? own.out.at(at[u].i, at[u].j) : 0;
#pragma unroll
        for (int u = 0; u < COUNT; u++) {
            T sum = tile.total(u * THREADS + t);
            if (at[u].inside) own.out.at(at[u].i, at[u].j) = alpha * sum + beta * kept[u];
        }
        // The next panels take the place of the sums.
        if (!is_last) __syncthreads();
    }
    if constexpr (P::RESULTS > 0) {
        constexpr int TOGETHER = P::INPUTS + P::RESULTS <= 24 ? COUNT : 1;
#pragma unroll
        for (int u = 0; u < COUNT; u += TOGETHER) apply<P, TOGETHER>((const View<T>*)(products + job.products), at + u);
    }
}
