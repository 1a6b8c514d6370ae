// What every kernel starts with. NVRTC has no headers, so nothing is included.
//
// A routine does one block's share of one job. The layout of each job's struct is written out as a `Task`
// (table.rs), in words of 64 bits.

typedef unsigned int u32;
typedef unsigned long long u64;
#define INLINE __device__ __forceinline__

constexpr u32 THREADS = 256;

// One instance for each type, however many routines of a kernel ask for it.
template <class Storage> INLINE Storage& shared() {
    __shared__ Storage storage;
    return storage;
}

template <class T> INLINE T from_bits(u64 bits);
template <> INLINE float from_bits<float>(u64 bits) { return __uint_as_float((u32)bits); }
template <> INLINE double from_bits<double>(u64 bits) { return __longlong_as_double((long long)bits); }
template <> INLINE long long from_bits<long long>(u64 bits) { return (long long)bits; }

template <class T> struct View {
    // Without an address, the two strides together are the value of every element.
    u64 address;
    u32 row_stride, column_stride;

    INLINE T& at(u32 i, u32 j) const {
        return ((T*)__cvta_global_to_generic(address))[(u64)i * row_stride + (u64)j * column_stride];
    }

    INLINE T scalar() const { return from_bits<T>((u64)column_stride << 32 | row_stride); }
};

// One that is not inside still names an element, so that loads need no branch. Only stores ask.
struct Position {
    u32 i, j;
    bool inside;
};

// Numbers the positions of a matrix in the order of its memory, so that a warp's accesses are neighbours.
struct Area {
    u32 nrow;
    // The top bit says that memory runs down the columns.
    u32 ncol_and_order;

    template <int COUNT> INLINE void locate(u32 block, Position (&at)[COUNT]) const {
        bool down = ncol_and_order >> 31;
        u32 ncol = ncol_and_order & 0x7fffffff, length = down ? nrow : ncol, lines = down ? ncol : nrow;
        u64 first = (u64)block * (THREADS * COUNT) + threadIdx.x;
        u32 line = first / length, place = (u32)first - line * length;
#pragma unroll
        for (int u = 0; u < COUNT; u++) {
            u32 valid = line < lines ? line : 0;
            at[u] = Position{down ? place : valid, down ? valid : place, line < lines};
            line += THREADS / length, place += THREADS % length;
            if (place >= length) line++, place -= length;
        }
    }
};

// A NaN in `a` comes through, and one in `low` sets no limit.
template <class T> INLINE T at_least(T low, T a) { return low > a ? low : a; }

// The functions of an Expr, under the names of `Func`.
template <class T> INLINE T Copy(T a) { return a; }
template <class T> INLINE T Add(T a, T b) { return a + b; }
template <class T> INLINE T Sub(T a, T b) { return a - b; }
template <class T> INLINE T Mul(T a, T b) { return a * b; }
template <class T> INLINE T Div(T a, T b) { return a / b; }
template <class T> INLINE T MulAdd(T a, T b, T c) { return a * b + c; }
template <class T> INLINE T Max(T a, T b) { return a > b || a != a ? a : b; }
template <class T> INLINE T Clamp(T a, T low, T high) { return high < at_least(low, a) ? high : at_least(low, a); }
template <class T> INLINE T Exp(T a) { return exp(a); }
template <class T> INLINE T Log(T a) { return log(a); }
template <class T> INLINE T Sqrt(T a) { return sqrt(a); }
template <class T> INLINE T Sigmoid(T a) { return T(1) / (T(1) + exp(-a)); }
template <class T> INLINE T Tanh(T a) { return tanh(a); }
template <class T> INLINE T Relu(T a) { return at_least(T(0), a); }
template <class T> INLINE T SigmoidGrad(T err, T y) { return err * y * (T(1) - y); }
template <class T> INLINE T TanhGrad(T err, T y) { return err * (T(1) - y * y); }
template <class T> INLINE T Less(T a, T b) { return a < b; }
template <class T> INLINE T Equal(T a, T b) { return a == b; }
template <class T> INLINE T Select(T test, T a, T b) { return test == T(0) ? b : a; }
template <class T> INLINE T Abs(T a) { return fabs(a); }
template <class T> INLINE T Sin(T a) { return sin(a); }
template <class T> INLINE T Cos(T a) { return cos(a); }
template <class T> INLINE T Pow(T a, T b) { return pow(a, b); }
template <class T> INLINE T Softplus(T a) { return a > T(20) ? a : log1p(exp(a)); }
template <class T> INLINE T Silu(T a) { return a * Sigmoid(a); }
template <class T> INLINE T SiluGrad(T err, T x) {
    T gate = Sigmoid(x);
    return err * gate * (T(1) + x * (T(1) - gate));
}

// cpu/functions.rs explains these.
constexpr double PEAK = 0.3989422804014327, LINEAR = 4 * PEAK, CUBIC = 0.044715 * LINEAR;
template <class T> INLINE T normal_below(T x) { return T(0.5) * erfc(x * T(-0.7071067811865476)); }
template <class T> INLINE T tanh_gate(T x) { return Sigmoid(x * (T(LINEAR) + T(CUBIC) * x * x)); }
template <class T> INLINE T Gelu(T a) { return a * normal_below(a); }
template <class T> INLINE T GeluTanh(T a) { return a * tanh_gate(a); }
template <class T> INLINE T GeluGrad(T err, T x) {
    return err * (normal_below(x) + x * T(PEAK) * exp(T(-0.5) * x * x));
}
template <class T> INLINE T GeluTanhGrad(T err, T x) {
    x = Clamp(x, T(-100), T(100));
    T gate = tanh_gate(x);
    return err * (gate + gate * (T(1) - gate) * x * (T(LINEAR) + T(3 * CUBIC) * x * x));
}

INLINE u32 mix(u32 x) {
    x = (x ^ x >> 16) * 0x7feb352du;
    x = (x ^ x >> 15) * 0x846ca68bu;
    return x ^ x >> 16;
}

template <class T> INLINE T Random(T a, T b, T c) {
    u32 bits = mix(mix(mix(__float_as_uint(a)) + __float_as_uint(b)) + __float_as_uint(c));
    return (float)(bits >> 8) / (1 << 24);
}

// Runs the program P at several positions. All loads come first, so that they are in flight together.
template <class P, int COUNT>
INLINE void evaluate(const View<typename P::T>* inputs, const Position* at, typename P::T (&results)[COUNT][P::RESULTS]) {
    typename P::T values[COUNT][P::INPUTS + 1];
#pragma unroll
    for (int k = 0; k < P::INPUTS; k++) {
        View<typename P::T> input = inputs[k];
        if (P::HAS_SCALARS && !input.address) {
#pragma unroll
            for (int u = 0; u < COUNT; u++) values[u][k] = input.scalar();
        } else {
#pragma unroll
            for (int u = 0; u < COUNT; u++) values[u][k] = input.at(at[u].i, at[u].j);
        }
    }
#pragma unroll
    for (int u = 0; u < COUNT; u++) P::run(values[u], at[u].j, results[u]);
}

// `operands` are the inputs and then the outputs.
template <class P, int COUNT> INLINE void apply(const View<typename P::T>* operands, const Position* at) {
    typename P::T results[COUNT][P::RESULTS];
    View<typename P::T> outputs[P::RESULTS];
#pragma unroll
    for (int k = 0; k < P::RESULTS; k++) outputs[k] = operands[P::INPUTS + k];
    evaluate<P, COUNT>(operands, at, results);
#pragma unroll
    for (int u = 0; u < COUNT; u++) {
        if (!at[u].inside) continue;
#pragma unroll
        for (int k = 0; k < P::RESULTS; k++) outputs[k].at(at[u].i, at[u].j) = results[u][k];
    }
}

template <class P, int COUNT> INLINE void map(const u64* words, u32 block) {
    struct Job {
        Area area;
        View<typename P::T> operands[P::INPUTS + P::RESULTS];
    };
    const Job& job = *(const Job*)words;
    Position at[COUNT];
    job.area.locate(block, at);
    apply<P, COUNT>(job.operands, at);
}

struct Share {
    u32 routine, block;
    const u64* job;
};

// A table is the number of jobs, a word for each in the order of their blocks, and the jobs (table.rs).
INLINE Share find_share(const u64* table) {
    u32 low = 1, high = table[0];
    while (low < high) {
        u32 middle = (low + high + 1) / 2;
        if ((u32)table[middle] <= blockIdx.x) low = middle;
        else high = middle - 1;
    }
    u64 entry = table[low];
    return {(u32)(entry >> 32) & 0xff, blockIdx.x - (u32)entry, table + (u32)(entry >> 40)};
}
