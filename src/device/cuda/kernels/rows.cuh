// Gather, Scatter and Scan.

struct Index {
    u64 address;
    // `type` counts through f32, f64 and i64.
    u32 stride, type;

    template <class Id, int COUNT> INLINE void read_as(const u32 (&entries)[COUNT], u32 limit, int (&rows)[COUNT]) const {
        Id ids[COUNT];
#pragma unroll
        for (int u = 0; u < COUNT; u++) ids[u] = ((const Id*)__cvta_global_to_generic(address))[(u64)entries[u] * stride];
#pragma unroll
        for (int u = 0; u < COUNT; u++) {
            int row = ids[u] >= 0 && ids[u] < (Id)0x80000000u ? (int)ids[u] : -1;
            rows[u] = (u32)row < limit ? row : -1;
        }
    }

    // The rows that those entries name, with -1 for any that is not below `limit`.
    template <int COUNT> INLINE void read(const u32 (&entries)[COUNT], u32 limit, int (&rows)[COUNT]) const {
        if (type == 0) read_as<float>(entries, limit, rows);
        else if (type == 1) read_as<double>(entries, limit, rows);
        else read_as<long long>(entries, limit, rows);
    }
};

template <class T, int COUNT> INLINE void copy(const u64* words, u32 block) {
    struct Job {
        Area area;
        View<T> dst, src;
    };
    const Job& job = *(const Job*)words;
    Position at[COUNT];
    job.area.locate(block, at);
    T values[COUNT];
#pragma unroll
    for (int u = 0; u < COUNT; u++) values[u] = job.src.at(at[u].i, at[u].j);
#pragma unroll
    for (int u = 0; u < COUNT; u++) {
        if (at[u].inside) job.dst.at(at[u].i, at[u].j) = values[u];
    }
}

template <class T, int COUNT> INLINE void pick(const u64* words, u32 block) {
    struct Job {
        Area area;
        View<T> dst, src;
        Index index;
        u64 src_rows, fill;
    };
    const Job& job = *(const Job*)words;
    Position at[COUNT];
    job.area.locate(block, at);
    u32 entries[COUNT];
    int rows[COUNT];
    T values[COUNT];
#pragma unroll
    for (int u = 0; u < COUNT; u++) entries[u] = at[u].i;
    job.index.read(entries, job.src_rows, rows);
#pragma unroll
    for (int u = 0; u < COUNT; u++) values[u] = rows[u] < 0 ? from_bits<T>(job.fill) : job.src.at(rows[u], at[u].j);
#pragma unroll
    for (int u = 0; u < COUNT; u++) {
        if (at[u].inside) job.dst.at(at[u].i, at[u].j) = values[u];
    }
}

constexpr u32 WARPS = THREADS / 32;
// Entries of the index that a thread looks at in one round.
constexpr u32 ENTRIES = 4;

struct Matches {
    u32 counts[ENTRIES * WARPS], src_row[ENTRIES * THREADS], dst_row[ENTRIES * THREADS];
};

// Lists, in order, the entries of one round whose row is `bucket` modulo `buckets`. Returns how many there are.
INLINE u32 list_matches(const Index& index, u32 first, u32 src_rows, u32 dst_rows, u32 bucket, u32 buckets) {
    Matches& matches = shared<Matches>();
    u32 warp = threadIdx.x / 32, lane = threadIdx.x % 32, own = first + threadIdx.x;
    u32 entries[ENTRIES], places[ENTRIES], total = 0;
    int rows[ENTRIES];
#pragma unroll
    for (u32 u = 0; u < ENTRIES; u++) entries[u] = u * THREADS + own < src_rows ? u * THREADS + own : 0;
    index.read(entries, dst_rows, rows);
#pragma unroll
    for (u32 u = 0; u < ENTRIES; u++) {
        if (u * THREADS + own >= src_rows || (rows[u] & (buckets - 1)) != bucket) rows[u] = -1;
        u32 votes = __ballot_sync(0xffffffff, rows[u] >= 0);
        places[u] = __popc(votes & ((1u << lane) - 1));
        if (lane == 0) matches.counts[u * WARPS + warp] = __popc(votes);
    }
    __syncthreads();
#pragma unroll
    for (u32 u = 0; u < ENTRIES; u++) {
        for (u32 w = 0; w < WARPS; w++) {
            if (w == warp) places[u] += total;
            total += matches.counts[u * WARPS + w];
        }
        if (rows[u] >= 0) {
            matches.src_row[places[u]] = entries[u];
            matches.dst_row[places[u]] = rows[u];
        }
    }
    __syncthreads();
    return total;
}

// A block owns a bucket of the destination's rows, and each of its threads a column. So every element has one
// writer, which meets the source rows in order.
template <class T> INLINE void scatter(const u64* words, u32 block) {
    struct Job {
        // `buckets` is a power of two.
        u32 src_rows, dst_rows, ncol, buckets;
        View<T> dst, src;
        Index index;
        u64 alpha, keep;
    };
    constexpr u32 AHEAD = 8;
    const Job& job = *(const Job*)words;
    const Matches& matches = shared<Matches>();
    T alpha = from_bits<T>(job.alpha), keep = from_bits<T>(job.keep);
    u32 j = block / job.buckets * THREADS + threadIdx.x;
    // A row stays in a register until another comes, as a frequent word would otherwise wait for memory each time.
    int held = -1;
    T sum = 0;
    for (u32 first = 0; first < job.src_rows; first += ENTRIES * THREADS) {
        u32 total = list_matches(job.index, first, job.src_rows, job.dst_rows, block % job.buckets, job.buckets);
        for (u32 m = 0; j < job.ncol && m < total; m += AHEAD) {
            T terms[AHEAD];
#pragma unroll
            for (u32 u = 0; u < AHEAD; u++) {
                terms[u] = m + u < total && alpha != 0 ? job.src.at(matches.src_row[m + u], j) : 0;
            }
#pragma unroll
            for (u32 u = 0; u < AHEAD; u++) {
                if (m + u >= total) break;
                int row = matches.dst_row[m + u];
                if (row != held) {
                    if (held >= 0) job.dst.at(held, j) = sum;
                    sum = job.dst.at(held = row, j);
                }
                sum = (keep == 0 ? 0 : keep * sum) + alpha * terms[u];
            }
        }
    }
    if (held >= 0) job.dst.at(held, j) = sum;
}

// Scatter for an index whose inverse is known (`Scatter::invert`). A thread owns an element of the destination, and
// reads only the terms of that, in the order of their rows.
template <class T> INLINE void collect(const u64* words, u32 block) {
    struct Job {
        Area area;
        View<T> dst, src;
        View<long long> inverse;
        u64 alpha, keep;
    };
    const Job& job = *(const Job*)words;
    Position at[1];
    job.area.locate(block, at);
    if (!at[0].inside) return;
    u32 i = at[0].i, j = at[0].j, first = job.inverse.at(i, 0), end = job.inverse.at(i + 1, 0);
    T alpha = from_bits<T>(job.alpha), keep = from_bits<T>(job.keep), sum = job.dst.at(i, j);
    for (u32 entry = first; entry < end; entry++) {
        T term = alpha != 0 ? job.src.at(job.inverse.at(entry, 0), j) : 0;
        sum = (keep == 0 ? 0 : keep * sum) + alpha * term;
    }
    job.dst.at(i, j) = sum;
}

// A block a row.
template <class T> INLINE void scan(const u64* words, u32 row) {
    struct Job {
        u64 ncol;
        View<T> dst, src;
    };
    const Job& job = *(const Job*)words;
    double (&sums)[THREADS] = shared<double[THREADS]>();
    double before = 0;
    for (u32 first = 0; first < job.ncol; first += THREADS) {
        u32 j = first + threadIdx.x;
        double sum = j < job.ncol ? job.src.at(row, j) : 0;
        for (u32 gap = 1; gap < THREADS; gap *= 2) {
            sums[threadIdx.x] = sum;
            __syncthreads();
            if (threadIdx.x >= gap) sum += sums[threadIdx.x - gap];
            __syncthreads();
        }
        sums[threadIdx.x] = sum += before;
        if (j < job.ncol) job.dst.at(row, j) = sum;
        __syncthreads();
        before = sums[THREADS - 1];
        __syncthreads();
    }
}
