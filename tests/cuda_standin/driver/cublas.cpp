// The products of cuBLAS, in column order.
#include <cstring>

#include "standin.h"

enum { BLAS_INVALID_VALUE = 7, BLAS_EXECUTION_FAILED = 13, TF32_MODE = 3 };

struct Handle {
    Context* context;
    Stream* stream;
    bool has_workspace;
    int mode;
};

API cublasGetProperty(int, int* value) { return *value = 0, OK; }
extern "C" __attribute__((visibility("default"))) const char* cublasGetStatusString(int) { return "refused by the stand-in"; }

API cublasCreate_v2(Handle** handle) {
    REQUIRE(current, BLAS_INVALID_VALUE, "no context is current");
    PASS_ON(forbid_in_capture(__func__));
    return *handle = new Handle{current, nullptr, false, 0}, OK;
}

API cublasSetStream_v2(Handle* handle, Stream* stream) { return handle->stream = stream, handle->has_workspace = false, OK; }
API cublasSetMathMode(Handle* handle, int mode) { return handle->mode = mode, OK; }

API cublasSetWorkspace_v2(Handle* handle, Address workspace, size_t bytes) {
    REQUIRE(workspace % 256 == 0 && on_device(handle->context, workspace, bytes), BLAS_INVALID_VALUE, "a bad workspace");
    return handle->has_workspace = true, OK;
}

struct Operand {
    int transposed, rows, columns, leading;

    int stored_rows() const { return transposed ? columns : rows; }
    size_t span() const { return size_t(leading) * ((transposed ? rows : columns) - 1) + stored_rows(); }
    size_t at(size_t i, size_t j) const { return transposed ? j + i * leading : i + j * leading; }
};

static double rounded(double x, bool) { return x; }

static float rounded(float x, bool tf32) {
    return tf32 ? __builtin_bit_cast(float, round_to_tf32(x)) : x;
}

template <class T> struct Product {
    Operand a, b, c;
    T alpha, beta;

    __attribute__((optimize("O3"))) void run(const Handle& handle, Address a_at, Address b_at, Address c_at) const {
        auto fits = [&](Address at, const Operand& operand) { return on_device(handle.context, at, operand.span() * sizeof(T)); };
        if (!fits(a_at, a) || !fits(b_at, b) || !fits(c_at, c)) fault("an operand of cuBLAS is outside an allocation");
        bool tf32 = handle.mode == TF32_MODE;
        size_t m = c.rows, n = c.columns, terms = a.columns;
        std::vector<T> packed(m * terms), sums(m);
        for (size_t k = 0; k < terms; k++) {
            for (size_t i = 0; i < m; i++) packed[k * m + i] = rounded(((const T*)a_at)[a.at(i, k)], tf32);
        }
        for (size_t j = 0; j < n; j++) {
            T* __restrict sum = sums.data();
            memset(sum, 0, m * sizeof(T));
            for (size_t k = 0; k < terms; k++) {
                T factor = rounded(((const T*)b_at)[b.at(k, j)], tf32);
                const T* __restrict column = packed.data() + k * m;
                for (size_t i = 0; i < m; i++) sum[i] += column[i] * factor;
            }
            T* out = (T*)c_at + c.at(0, j);
            for (size_t i = 0; i < m; i++) out[i] = alpha * sum[i] + (beta == 0 ? 0 : beta * out[i]);
        }
    }
};

// A negative count stands for one product, whose operands are given directly.
template <class T>
static int gemm(Handle* handle, int ta, int tb, int m, int n, int k, const T* alpha, Address a, int lda, Address b, int ldb,
                const T* beta, Address c, int ldc, int count) {
    Product<T> product{{ta, m, k, lda}, {tb, k, n, ldb}, {0, m, n, ldc}, *alpha, *beta};
    REQUIRE(handle->context == current && check_stream(handle->stream, __func__) == OK, BLAS_EXECUTION_FAILED, "a wrong context");
    REQUIRE(m > 0 && n > 0 && k > 0, BLAS_INVALID_VALUE, "a wrong size");
    for (const Operand& operand : {product.a, product.b, product.c}) {
        REQUIRE(operand.leading >= operand.stored_rows(), BLAS_INVALID_VALUE, "a leading dimension is too small");
    }
    REQUIRE(handle->has_workspace || !any_capture(), BLAS_EXECUTION_FAILED, "without a workspace, it allocates in the capture");
    std::string kind = "gemm";
    for (int extent : {m, n, k, count < 0 ? 1 : count}) kind += " " + std::to_string(extent);
    return enqueue(handle->stream, kind, [=, state = *handle] {
        if (count < 0) return product.run(state, a, b, c);
        auto entry = [&](Address array, int k) {
            if (!on_device(state.context, array, count * sizeof(Address))) fault("a batch's array is outside an allocation");
            if (((Address*)array)[k] % 16) fault("an operand of a batch is misaligned");
            return ((Address*)array)[k];
        };
        for (int k = 0; k < count; k++) product.run(state, entry(a, k), entry(b, k), entry(c, k));
    });
}

#define PRODUCTS(single, batched, T)                                                                                     \
    API batched(Handle* handle, int ta, int tb, int m, int n, int k, const T* alpha, Address a, int lda, Address b,      \
                int ldb, const T* beta, Address c, int ldc, int count) {                                                 \
        REQUIRE(count >= 0, BLAS_INVALID_VALUE, "a negative count");                                                     \
        return gemm(handle, ta, tb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc, count);                                \
    }                                                                                                                    \
    API single(Handle* handle, int ta, int tb, int m, int n, int k, const T* alpha, Address a, int lda, Address b,       \
               int ldb, const T* beta, Address c, int ldc) {                                                             \
        return gemm(handle, ta, tb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc, -1);                                   \
    }
PRODUCTS(cublasSgemm_v2, cublasSgemmBatched, float)
PRODUCTS(cublasDgemm_v2, cublasDgemmBatched, double)
