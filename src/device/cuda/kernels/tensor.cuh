// Products on tensor cores, for `--tf32`. Their factors are rounded to 10 bits of mantissa, and their sums are f32.
//
// TF32 holds for a whole kernel. Only one of f32 can want it (source.rs), and GPUs before sm_80 lack the instructions.

#if __CUDA_ARCH__ >= 800
constexpr bool TF32 = WANTS_TF32;
#else
constexpr bool TF32 = false;
#endif

// A factor as this kernel multiplies it. A tensor core would cut the spare bits off, and so shrink every product.
template <class T> INLINE T as_factor(T x) {
    if constexpr (TF32) {
        u32 bits;
        asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
        return __uint_as_float(bits);
    } else {
        return x;
    }
}

template <u32 COUNT> struct alignas(4 * COUNT) Neighbours {
    float v[COUNT];
};

// Adds eight terms to a warp's product of 8 ROWS rows and 16 columns. All 32 lanes must call this together.
// `a` and `b` hold a line of `pitch` numbers for each term: in `a` the rows' factors, and in `b` the columns'.
// Lane 4g + t has the sums of the rows from ROWS g on and the columns from 4t on, as `sums[row].v[column]`.
//
// In one instruction that lane gives A at rows g and g + 8 of terms t and t + 4, and B at those terms of column g.
// It gets columns 2t and 2t + 1 of its two rows (PTX ISA, "Matrix Fragments for mma.m16n8k8"). We are free to say which
// of our lines those are, and choose neighbours, which come in one load. With an odd number of quads in `pitch`, terms
// 2t and 2t + 1 also keep the lanes in different banks.
template <u32 ROWS, bool IS_ROUNDED, class Row>
INLINE void add_eight_terms(Row* sums, const float* a, const float* b, u32 pitch) {
    u32 g = threadIdx.x % 32 / 4, t = threadIdx.x % 4, rows[2][ROWS], columns[2][2];
#pragma unroll
    for (u32 k = 0; k < 2; k++) {
        Neighbours<ROWS> of_a = ((const Neighbours<ROWS>*)(a + (2 * t + k) * pitch))[g];
        Neighbours<2> of_b = ((const Neighbours<2>*)(b + (2 * t + k) * pitch))[g];
#pragma unroll
        for (u32 i = 0; i < ROWS; i++) rows[k][i] = __float_as_uint(IS_ROUNDED ? of_a.v[i] : as_factor(of_a.v[i]));
#pragma unroll
        for (u32 j = 0; j < 2; j++) columns[k][j] = __float_as_uint(IS_ROUNDED ? of_b.v[j] : as_factor(of_b.v[j]));
    }
#pragma unroll
    for (u32 i = 0; i < ROWS; i += 2) {
#pragma unroll
        for (u32 j = 0; j < 2; j++) {
            asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
                         "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                         : "+f"(sums[i].v[j]), "+f"(sums[i].v[j + 2]), "+f"(sums[i + 1].v[j]),
                           "+f"(sums[i + 1].v[j + 2])
                         : "r"(rows[0][i]), "r"(rows[0][i + 1]), "r"(rows[1][i]), "r"(rows[1][i + 1]),
                           "r"(columns[0][j]), "r"(columns[1][j]));
        }
    }
}

// A `Tiling` of product.cuh that multiplies on tensor cores if the kernel does. Its panels must hold zeros past their
// last term. A warp takes all rows and 16 columns of the square, and the warps with the same columns split the terms.
template <class Plain, bool = TF32> struct Fastest : Plain {};

template <class Plain> struct Fastest<Plain, true> : Plain {
    static constexpr u32 QUADS = Plain::QUADS, ROWS = QUADS / 2, ACROSS = QUADS / 4, GROUPS = THREADS / 32 / ACROSS;

    template <class Row> INLINE void multiply(u32 terms, Row (&sums)[4]) const {
        u32 warp = threadIdx.x / 32;
        for (u32 k = warp / ACROSS * 8; k < terms; k += GROUPS * 8) {
            const float *a = this->panels[0][k][0].v, *b = this->panels[1][k][warp % ACROSS * 4].v;
            add_eight_terms<ROWS, false>(sums, a, b, sizeof this->panels[0][0] / sizeof(float));
        }
    }

    template <class Row> INLINE void share(const Row (&sums)[4]) {
        u32 warp = threadIdx.x / 32, x = warp % ACROSS * 4 + threadIdx.x % 4, y = threadIdx.x % 32 / 4;
#pragma unroll
        for (u32 i = 0; i < ROWS; i++) this->partial[warp / ACROSS][(ROWS * y + i) * QUADS + x] = sums[i];
        __syncthreads();
    }

    INLINE float total(u32 element) const {
        float sum = 0;
#pragma unroll
        for (u32 g = 0; g < GROUPS; g++) sum += this->partial[g][element / 4].v[element % 4];
        return sum;
    }
};
