// Connectionist temporal classification, by the recurrence of cpu/ctc.rs.
//
// One block sweeps each sequence from its start, and at the same time another from its end. A second launch joins the
// two in each frame. The sums are logarithms in double, but every exp and log is of the type T.

// Transcripts of up to this many labels, less two, are swept in shared memory.
constexpr u32 SHARED_ROOM = 1024;
constexpr u32 FRAMES_A_BLOCK = THREADS / 32;

INLINE double never() { return from_bits<double>(0xfff0000000000000ull); }

template <class T> INLINE double add_logs(double a, double b) {
    double larger = a > b ? a : b, smaller = a > b ? b : a;
    return smaller == never() ? larger : larger + log(T(1) + exp(T(smaller - larger)));
}

// Leads from a label to the next that has the same id, or to 0.
struct Link {
    u32 next, is_first;
};

template <class T> struct Ctc {
    u64 scratch;
    // `room` is the length of a row of the scratch: two more than the most labels.
    u32 room, wants_shares;
    Frames<T> scores, top, log_sum, ids, loss, is_unfit, shares;

    INLINE double* scratch_row(u64 k) const { return (double*)__cvta_global_to_generic(scratch) + k * room; }
    // Four rows for a sweep that does not fit into shared memory.
    INLINE double* states(u32 sequence, u32 backwards) const { return scratch_row(10ull * sequence + 4 * backwards); }
    INLINE Link* links(u32 sequence) const { return (Link*)scratch_row(10ull * sequence + 8); }
    INLINE double& total(u32 sequence) const { return *scratch_row(10ull * sequence + 9); }
    // A row for the blanks and one for the labels. From the start they include the frame's own emission.
    INLINE double* kept(u32 row, u32 backwards) const {
        return scratch_row(10ull * loss.count + 4ull * row + 2 * backwards);
    }

    // The plan refuses an id out of range after the pass. Until then, it must only do no harm.
    INLINE u32 label(u32 sequence, u32 i) const {
        T id = *ids.frame(sequence, i);
        return id >= T(1) && id < T(scores.width) ? (u32)id : 1;
    }

    // Whether a path must visit blank j, as it lies between two equal labels.
    INLINE bool is_needed(u32 sequence, u32 j, u32 count) const {
        return j > 0 && j < count && label(sequence, j - 1) == label(sequence, j);
    }
};

// Every thread of the block must call this.
INLINE u32 sum_of_block(u32 own) {
    u32 (&counts)[THREADS] = shared<u32[THREADS]>();
    counts[threadIdx.x] = own;
    __syncthreads();
    u32 sum = 0;
    for (u32 k = 0; k < THREADS; k++) sum += counts[k];
    return sum;
}

template <class T> INLINE void link_equal_labels(const Ctc<T>& job, u32 sequence, u32 count) {
    for (u32 i = threadIdx.x; i < count; i += THREADS) {
        u32 own = job.label(sequence, i), before = i, after = i + 1;
        while (before > 0 && job.label(sequence, before - 1) != own) before--;
        while (after < count && job.label(sequence, after) != own) after++;
        job.links(sequence)[i] = Link{after < count ? after : 0, before == 0};
    }
}

// What a thread knows of blank j and of the label that follows it in the direction of the sweep.
struct Place {
    bool is_needed, has_label;
    u32 label;
};

template <class T> INLINE void ctc_sweep(const u64* words, u32 block) {
    const Ctc<T>& job = *(const Ctc<T>*)words;
    u32 sequence = block % job.loss.count, backwards = block / job.loss.count, room = job.room;
    if (job.loss.length(sequence) == 0) return;
    u32 frames = job.scores.length(sequence), count = job.ids.length(sequence), needed = 0;
    for (u32 j = threadIdx.x; j < count; j += THREADS) needed += job.is_needed(sequence, j, count);
    bool fits = frames >= count + sum_of_block(needed), reports = threadIdx.x == 0 && !backwards;
    if (reports) *job.is_unfit.frame(sequence, 0) = !fits, *job.loss.frame(sequence, 0) = 0;
    if (!fits) return;
    if (backwards) link_equal_labels(job, sequence, count);

    // Two frames, each with a row for the blanks and one in which label i is at i + 1.
    u32 width = count + 2;
    double* states = width <= SHARED_ROOM ? shared<double[4 * SHARED_ROOM]>() : job.states(sequence, backwards);
    // They take turns. If two pointers are swapped in the loop instead, NVRTC 13.0 never finishes compiling.
    auto before_frame = [&](u32 k) { return states + k % 2 * 2 * width; };
    for (u32 k = threadIdx.x; k < 4 * width; k += THREADS) states[k] = k == backwards * count ? 0.0 : never();
    __syncthreads();

    auto place_of = [&](u32 j) {
        bool has_label = backwards ? j > 0 && j <= count : j < count;
        return Place{job.is_needed(sequence, j, count), has_label, has_label ? job.label(sequence, j - backwards) : 0};
    };
    Place first = place_of(threadIdx.x);
    bool has_nan = false;
    for (u32 k = 0; k < frames; k++) {
        u32 step = backwards ? frames - 1 - k : k;
        double *now = before_frame(k), *next = before_frame(k + 1);
        const T* scores = job.scores.frame(sequence, step);
        double top = *job.top.frame(sequence, step), log_sum = *job.log_sum.frame(sequence, step);
        double* kept = job.wants_shares ? job.kept(job.shares.row(sequence, step), backwards) : nullptr;
        for (u32 j = threadIdx.x; j <= count; j += THREADS) {
            Place place = j < THREADS ? first : place_of(j);
            T of_blank = scores[0], of_label = scores[place.label];
            double blank = add_logs<T>(now[j], now[width + j + backwards]);
            next[j] = blank + (of_blank - top - log_sum);
            if (kept) kept[j] = backwards ? blank : next[j];
            if (!place.has_label) continue;
            u32 i = j - backwards;
            double label = add_logs<T>(now[width + i + 1], place.is_needed ? now[j] : blank);
            next[width + i + 1] = label + (of_label - top - log_sum);
            if (kept) kept[room + i] = backwards ? label : next[width + i + 1];
        }
        has_nan |= log_sum != log_sum;
        __syncthreads();
    }
    if (!reports) return;
    const double* now = before_frame(frames);
    double total = has_nan ? from_bits<double>(0x7ff8000000000000ull) : add_logs<T>(now[count], now[width + count]);
    job.total(sequence) = total;
    *job.loss.frame(sequence, 0) = total >= 0 ? 0 : -total;
}

// A warp takes a frame. The thread of the first label with an id adds up all with that id, so the order is fixed.
template <class T> INLINE void ctc_shares(const u64* words, u32 block) {
    const Ctc<T>& job = *(const Ctc<T>*)words;
    u32 sequence = block % job.loss.count, first = block / job.loss.count * FRAMES_A_BLOCK;
    u32 frames = job.scores.length(sequence), count = job.ids.length(sequence);
    if (first >= frames || *job.is_unfit.frame(sequence, 0) != T(0)) return;
    u32 lane = threadIdx.x % 32, step = first + threadIdx.x / 32;
    bool inside = step < frames;
    u32 row = job.shares.row(sequence, inside ? step : first);
    const double *earlier = job.kept(row, 0), *later = job.kept(row, 1), total = job.total(sequence);
    auto share = [&](u32 state) { return exp(T(earlier[state] + later[state] - total)); };
    T* shares = &job.shares.values.at(row, 0);
    T (&of_blanks)[THREADS] = shared<T[THREADS]>();
    T sum = 0;
    if (inside) {
        for (u32 c = lane; c < job.shares.width; c += 32) shares[c] = 0;
        for (u32 j = lane; j <= count; j += 32) sum += share(j);
    }
    of_blanks[threadIdx.x] = sum;
    __syncthreads();
    if (!inside) return;
    if (lane == 0) {
        for (u32 k = 1; k < 32; k++) sum += of_blanks[threadIdx.x + k];
        shares[0] = sum;
    }
    const Link* links = job.links(sequence);
    for (u32 i = lane; i < count; i += 32) {
        if (!links[i].is_first) continue;
        sum = share(job.room + i);
        for (u32 k = links[i].next; k > 0; k = links[k].next) sum += share(job.room + k);
        shares[job.label(sequence, i)] = sum;
    }
}
