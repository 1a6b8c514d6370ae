// Attention, tile by tile with a running softmax, so that no matrix of frames x frames is stored.
//
// A block owns SIDE frames of one head of one sequence, and SIDE columns of their results. It passes over the tiles of
// frames on the other side that they meet. The output and the error of q own queries; the errors of k and v own keys,
// so nothing needs an atomic. Thread (x, y) holds the own frames 4y to 4y + 3 against the others 4x to 4x + 3, and
// those own frames of the columns 4x to 4x + 3. On tensor cores, a warp is 4 values of x by 8 of y (tensor.cuh).

constexpr u32 SIDE = 64, QUADS = SIDE / 4;

template <class T> struct alignas(16) Four {
    T v[4];
};

template <class T> struct AttentionJob {
    u32 heads, has_dropout;
    // The blocks that share a head: along the frames that a sequence has room for, and across the columns.
    u32 frame_tiles, column_tiles;
    u32 before, after;
    u64 scale;
    // Without an address, no keys lie before the first query.
    View<T> earlier;
    Frames<T> rate, gain, key;
    Frames<T> q, k, v, out, log_sums;
    // Only the backward pass has these.
    Frames<T> out_error, q_error, k_error, v_error;
};

template <class T> struct AttentionTiles {
    // The terms of a product that are in shared memory together.
    static constexpr u32 TERMS = sizeof(T) == 4 ? 32 : 8;
    // The spare quad spreads a frame's terms over the banks.
    Four<T> panels[2 * TERMS][QUADS + 1];
    // By the other frame, and then by the own one.
    Four<T> weights[SIDE][QUADS + 1];
    // For each query of the tile: its log-sum, and the product of its output with that output's error.
    T log_sums[SIDE], shifts[SIDE];
};

template <class T, bool OWNS_KEYS> struct Attender {
    typedef AttentionTiles<T> Tiles;
    static constexpr u32 TERMS = Tiles::TERMS, OWN = 0, OTHER = 1;
    static constexpr u32 QUERIES = OWNS_KEYS ? OTHER : OWN;

    const AttentionJob<T>& job;
    Tiles& tiles;
    u32 x, y, sequence, head, first_column;
    // Of the own tile and the present other one: the first frame, and the number of frames.
    u32 first[2], count[2];
    // Own frame a meets the others from a + low to a + high, and this tile meets none from `end` on.
    long long low, high, end;
    // Whether all pairs of the two tiles meet.
    bool is_whole;
    // Of dropout.
    T rate = 0, gain = 1;
    float seed = 0;

    INLINE Attender(const u64* words, u32 block) : job(*(const AttentionJob<T>*)words), tiles(shared<Tiles>()) {
        u32 t = threadIdx.x;
        x = TF32 ? t / 32 % 4 * 4 + t % 4 : t % QUADS, y = TF32 ? t / 128 * 8 + t % 32 / 4 : t / QUADS;
        first_column = block % job.column_tiles * SIDE, block /= job.column_tiles;
        head = block % job.heads, block /= job.heads;
        // Under a causal mask the last queries and the first keys have the most work, so they start first.
        u32 tile = block % job.frame_tiles;
        first[OWN] = (OWNS_KEYS ? tile : job.frame_tiles - 1 - tile) * SIDE;
        sequence = block / job.frame_tiles;
        count[OWN] = frames_from(first[OWN], side(OWN).length(sequence));

        long long earlier = job.earlier.address ? (long long)job.earlier.at(sequence, 0) : 0;
        low = OWNS_KEYS ? -earlier - job.after : earlier - job.before;
        high = OWNS_KEYS ? job.before - earlier : earlier + job.after;
        long long start = first[OWN] + low, others = side(OTHER).length(sequence);
        end = first[OWN] + count[OWN] + high < others ? first[OWN] + count[OWN] + high : others;
        first[OTHER] = start < 0 ? 0 : start < others ? start : others, count[OTHER] = 0;
        if (job.has_dropout && count[OWN] > 0) {
            rate = *job.rate.frame(sequence, 0), gain = *job.gain.frame(sequence, 0);
            seed = Random<float>(*job.key.frame(sequence, 0), head, 0);
        }
    }

    static INLINE u32 frames_from(long long start, long long end) {
        return end <= start ? 0 : end - start < SIDE ? end - start : SIDE;
    }

    INLINE const Frames<T>& side(u32 which) const { return which == QUERIES ? job.q : job.k; }
    INLINE u32 width(const Frames<T>& operand) const { return operand.width / job.heads; }

    // This head's columns of a frame of one of the two tiles. Past the tile's end it is the first frame.
    INLINE T* line(const Frames<T>& operand, u32 which, u32 place) const {
        return operand.frame(sequence, first[which] + (place < count[which] ? place : 0)) + head * width(operand);
    }

    // Moves on to the next tile of other frames, if there is one.
    INLINE bool advance() {
        first[OTHER] += count[OTHER];
        count[OTHER] = frames_from(first[OTHER], end);
        if (count[OTHER] == 0) return false;
        is_whole = count[OTHER] == SIDE && meets(SIDE - 1, 0) && meets(0, SIDE - 1);
        return true;
    }

    // Both are places in their tiles.
    INLINE bool meets(u32 own, u32 other) const {
        long long gap = (long long)(first[OTHER] + other) - (first[OWN] + own);
        return other < count[OTHER] && gap >= low && gap <= high;
    }

    // What dropout multiplies this thread's pair (i, j) by.
    INLINE T factor(u32 i, u32 j) const {
        if (rate == 0) return gain;
        u32 own = first[OWN] + 4 * y + i, other = first[OTHER] + 4 * x + j;
        u32 cell = (OWNS_KEYS ? other : own) * job.q.count + sequence;
        return Random<float>(seed, OWNS_KEYS ? own : other, cell) < rate ? 0 : gain;
    }

    // The dot products of this thread's own frames in `a` with its other frames in `b`.
    // Those of frames past a tile's end are any number.
    INLINE void dot(const Frames<T>& a, const Frames<T>& b, Four<T> (&sums)[4]) const {
        // Eight neighbouring threads read neighbouring terms of one frame, in each half of each tile.
        u32 place = threadIdx.x / 8, length = width(a);
        const T* lines[4] = {line(a, OWN, place), line(a, OWN, place + 32), line(b, OTHER, place),
                             line(b, OTHER, place + 32)};
#pragma unroll
        for (int i = 0; i < 4; i++) sums[i] = {};
        for (u32 done = 0; done < length; done += TERMS) {
#pragma unroll
            for (u32 u = 0; u < TERMS / 2; u++) {
                u32 term = threadIdx.x % 8 + u / 4 * 8, frame = place + u % 2 * 32;
                T value = done + term < length ? lines[u % 4][done + term] : 0;
                tiles.panels[u % 4 / 2 * TERMS + term][frame / 4].v[frame % 4] = as_factor(value);
            }
            __syncthreads();
            add_products(sums, tiles.panels, tiles.panels + TERMS, length - done < TERMS ? length - done : TERMS, SIDE);
            __syncthreads();
        }
    }

    // Adds the products of the own frames in `a` with the first `columns` of `b`. Both have a line for each term.
    // Tensor cores take eight terms at a time, so there the lines that follow the last must be zeros.
    typedef const Four<T> (*Lines)[QUADS + 1];
    INLINE void add_products(Four<T> (&sums)[4], Lines a, Lines b, u32 terms, u32 columns) const {
        if constexpr (TF32) {
            u32 top = y / 8 * 8, left = x / 4 * 4;
            if (4 * top >= count[OWN] || 4 * left >= columns) return;
#pragma unroll 4
            for (u32 k = 0; k < terms; k += 8) add_eight_terms<4, true>(sums, a[k][top].v, b[k][left].v, SIDE + 4);
        } else {
            if (4 * y >= count[OWN] || 4 * x >= columns) return;
#pragma unroll 4
            for (u32 k = 0; k < terms; k++) add_outer(sums, a[k][y], b[k][x]);
        }
    }

    static INLINE void add_outer(Four<T> (&sums)[4], Four<T> column, Four<T> row) {
#pragma unroll
        for (int i = 0; i < 4; i++) {
#pragma unroll
            for (int j = 0; j < 4; j++) sums[i].v[j] += column.v[i] * row.v[j];
        }
    }

    // Adds the other frames of `b` to each own frame, with the weights that the threads hold.
    INLINE void weigh(const Four<T> (&weights)[4], const Frames<T>& b, Four<T> (&sums)[4]) const {
        u32 columns = width(b);
#pragma unroll
        for (int j = 0; j < 4; j++) {
            Four<T> column;
#pragma unroll
            for (int i = 0; i < 4; i++) {
                column.v[i] = !TF32 || is_whole || meets(4 * y + i, 4 * x + j) ? as_factor(weights[i].v[j]) : 0;
            }
            tiles.weights[4 * x + j][y] = column;
        }
        for (u32 done = 0; done < count[OTHER]; done += 2 * TERMS) {
            bool is_finite = true;
#pragma unroll
            for (u32 u = 0; u < TERMS / 2; u++) {
                u32 k = threadIdx.x / SIDE + 4 * u, column = threadIdx.x % SIDE;
                bool inside = done + k < count[OTHER] && first_column + column < columns;
                T value = as_factor(inside ? line(b, OTHER, done + k)[first_column + column] : 0);
                tiles.panels[k][column / 4].v[column % 4] = value;
                is_finite &= value - value == 0;
            }
            // Tensor cores cannot leave a pair out. Its weight of 0 does as well, if all frames are finite.
            bool takes_all = is_whole;
            if constexpr (TF32) takes_all |= __syncthreads_and(is_finite) != 0;
            else __syncthreads();
            u32 left = count[OTHER] - done, terms = left < 2 * TERMS ? left : 2 * TERMS;
            if (takes_all) {
                u32 columns_here = first_column < columns ? columns - first_column : 0;
                add_products(sums, tiles.weights + done, tiles.panels, terms, columns_here);
            } else if (4 * y < count[OWN] && first_column + 4 * x < columns) {
                // A weight of 0 would not keep out a NaN, so pairs that do not meet are left out.
                for (u32 k = 0; k < terms; k++) {
                    Four<T> column = tiles.weights[done + k][y], row = tiles.panels[k][x];
#pragma unroll
                    for (int i = 0; i < 4; i++) {
                        if (!meets(4 * y + i, done + k)) continue;
#pragma unroll
                        for (int j = 0; j < 4; j++) sums[i].v[j] += column.v[i] * row.v[j];
                    }
                }
            }
            __syncthreads();
        }
    }

    // Gives each thread the maximum or the sum of `own` over the threads that share its own frames.
    template <bool MAXIMUM> INLINE Four<T> combine(Four<T> own) const {
        tiles.panels[x][y] = own;
        __syncthreads();
        Four<T> all = tiles.panels[0][y];
#pragma unroll
        for (u32 k = 1; k < QUADS; k++) {
            Four<T> next = tiles.panels[k][y];
#pragma unroll
            for (int i = 0; i < 4; i++) all.v[i] = MAXIMUM ? at_least(next.v[i], all.v[i]) : all.v[i] + next.v[i];
        }
        __syncthreads();
        return all;
    }

    INLINE void store(const Frames<T>& to, const Four<T> (&sums)[4]) const {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            T* row = line(to, OWN, 4 * y + i);
#pragma unroll
            for (int j = 0; j < 4; j++) {
                u32 column = first_column + 4 * x + j;
                if (4 * y + i < count[OWN] && column < width(to)) row[column] = sums[i].v[j];
            }
        }
    }

    // Fills `log_sums` and `shifts`, with four threads to a query. The barriers of `dot` publish them.
    INLINE void describe_queries() const {
        u32 frame = threadIdx.x / 4, lane = threadIdx.x % 4, columns = width(job.out);
        const T *out = line(job.out, QUERIES, frame), *error = line(job.out_error, QUERIES, frame);
        T sum = 0;
        for (u32 c = lane; c < columns; c += 4) sum += out[c] * error[c];
        tiles.weights[frame][0].v[lane] = sum;
        __syncthreads();
        if (lane == 0) {
            Four<T> parts = tiles.weights[frame][0];
            tiles.shifts[frame] = parts.v[0] + parts.v[1] + parts.v[2] + parts.v[3];
            tiles.log_sums[frame] = *line(job.log_sums, QUERIES, frame);
        }
    }

    // From the dot products of q with k and of the output's error with v, to the weights that the output gave the
    // values, and the errors of the first products. Pairs that do not meet get any number.
    INLINE void differentiate(Four<T> (&scores)[4], Four<T> (&slopes)[4]) const {
        T scale = from_bits<T>(job.scale);
#pragma unroll
        for (int i = 0; i < 4; i++) {
#pragma unroll
            for (int j = 0; j < 4; j++) {
                u32 query = OWNS_KEYS ? 4 * x + j : 4 * y + i;
                T share = exp(scale * scores[i].v[j] - tiles.log_sums[query]), kept = factor(i, j);
                scores[i].v[j] = share * kept;
                slopes[i].v[j] = scale * share * (slopes[i].v[j] * kept - tiles.shifts[query]);
            }
        }
    }
};

template <class T> INLINE void attention(const u64* words, u32 block) {
    Attender<T, false> own(words, block);
    if (own.count[own.OWN] == 0) return;
    const AttentionJob<T>& job = own.job;
    // The running maximum starts finite, so that a tile in which a query sees nothing subtracts no infinity.
    T scale = from_bits<T>(job.scale), lowest = sizeof(T) == 4 ? -3.4028234e38 : -1.7976931348623157e308;
    Four<T> sums[4] = {}, scores[4], tops = {{lowest, lowest, lowest, lowest}}, totals = {};
    while (own.advance()) {
        own.dot(job.q, job.k, scores);
        Four<T> higher = tops;
#pragma unroll
        for (int i = 0; i < 4; i++) {
#pragma unroll
            for (int j = 0; j < 4; j++) {
                bool is_seen = own.is_whole || own.meets(4 * own.y + i, 4 * own.x + j);
                scores[i].v[j] = is_seen ? scale * scores[i].v[j] : (T)from_bits<float>(0xff800000);
                higher.v[i] = at_least(scores[i].v[j], higher.v[i]);
            }
        }
        higher = own.template combine<true>(higher);
#pragma unroll
        for (int i = 0; i < 4; i++) {
            T fading = exp(tops.v[i] - higher.v[i]);
            totals.v[i] *= fading;
#pragma unroll
            for (int j = 0; j < 4; j++) {
                T weight = exp(scores[i].v[j] - higher.v[i]);
                totals.v[i] += weight;
                scores[i].v[j] = weight * own.factor(i, j);
                sums[i].v[j] *= fading;
            }
        }
        tops = higher;
        own.weigh(scores, job.v, sums);
    }
    totals = own.template combine<false>(totals);
#pragma unroll
    for (int i = 0; i < 4; i++) {
        u32 frame = 4 * own.y + i;
        bool sees_keys = own.end > 0 && own.first[own.OWN] + frame + own.low < own.end;
#pragma unroll
        for (int j = 0; j < 4; j++) sums[i].v[j] = sees_keys ? sums[i].v[j] / totals.v[i] : 0;
        if (frame < own.count[own.OWN] && own.x == 0 && own.first_column == 0) {
            *own.line(job.log_sums, own.OWN, frame) = sees_keys ? tops.v[i] + log(totals.v[i]) : 0;
        }
    }
    own.store(job.out, sums);
}

template <class T> INLINE void attention_to_queries(const u64* words, u32 block) {
    Attender<T, false> own(words, block);
    if (own.count[own.OWN] == 0) return;
    const AttentionJob<T>& job = own.job;
    Four<T> sums[4] = {}, scores[4], slopes[4];
    own.describe_queries();
    while (own.advance()) {
        own.dot(job.q, job.k, scores);
        own.dot(job.out_error, job.v, slopes);
        own.differentiate(scores, slopes);
        own.weigh(slopes, job.k, sums);
    }
    own.store(job.q_error, sums);
}

template <class T> INLINE void attention_to_keys(const u64* words, u32 block) {
    Attender<T, true> own(words, block);
    if (own.count[own.OWN] == 0) return;
    const AttentionJob<T>& job = own.job;
    Four<T> key_sums[4] = {}, value_sums[4] = {}, scores[4], slopes[4];
    while (own.advance()) {
        own.describe_queries();
        own.dot(job.k, job.q, scores);
        own.dot(job.v, job.out_error, slopes);
        own.differentiate(scores, slopes);
        own.weigh(scores, job.out_error, value_sums);
        own.weigh(slopes, job.q, key_sums);
    }
    own.store(job.k_error, key_sums);
    own.store(job.v_error, value_sums);
}
