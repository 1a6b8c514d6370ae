// Lets a C++ compiler read CUDA C++. It includes no system header, which would take longer than the kernel.
#include "kernel.h"

static Dim3 threadIdx, blockIdx;
static Scheduler scheduler;

#define __device__
#define __forceinline__ inline __attribute__((always_inline))
#define __grid_constant__
#define __shared__ static
// Together these make `extern "C" __global__ void __launch_bounds__(N) f(...)` two declarations.
#define __global__
#define __launch_bounds__(threads) \
    launch_bounds_follow();        \
    static const unsigned launch_bound = threads; \
    static void

static inline void __syncthreads() { scheduler.barrier(); }
static inline int __syncthreads_and(int vote) { return scheduler.all(vote); }
static inline unsigned __ballot_sync(unsigned, bool vote) { return scheduler.ballot(vote); }
static inline void* __cvta_global_to_generic(unsigned long long address) { return (void*)address; }
static inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
static inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
static inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }

static inline int __popc(unsigned x) {
    int count = 0;
    for (; x; x &= x - 1) count++;
    return count;
}

// The driver turns the `asm` statements that it knows into these calls, with their operands in order.
static inline void ptx_round(unsigned& bits, float x) { bits = round_to_tf32(x); }

static inline void ptx_multiply(float& d0, float& d1, float& d2, float& d3, unsigned a0, unsigned a1, unsigned a2,
                                unsigned a3, unsigned b0, unsigned b1) {
    Fragments own{{d0, d1, d2, d3}, {a0, a1, a2, a3}, {b0, b1}};
    scheduler.multiply(&own);
    d0 = own.sums[0], d1 = own.sums[1], d2 = own.sums[2], d3 = own.sums[3];
}

#define MATHS(name)                                                         \
    extern "C" float name##f(float) noexcept;                               \
    extern "C" double name(double) noexcept;                                \
    static inline float name(float x) { return name##f(x); }
MATHS(exp)
MATHS(log)
MATHS(sqrt)
MATHS(tanh)
MATHS(fabs)
MATHS(sin)
MATHS(cos)
MATHS(log1p)
MATHS(erfc)
extern "C" float powf(float, float) noexcept;
extern "C" double pow(double, double) noexcept;
static inline float pow(float a, float b) { return powf(a, b); }

template <class Argument> Argument argument_of(void (*)(Argument));

// The driver appends this, with the name that it is asked for.
#define EXPORT_KERNEL(name)                                                                  \
    typedef decltype(argument_of(name)) Argument;                                            \
    extern "C" __attribute__((visibility("default"))) const KernelImage kernel_image = {     \
        sizeof(Argument), [](const void* argument) { name(*(const Argument*)argument); },    \
        &threadIdx,       &blockIdx, &launch_bound, &scheduler};
