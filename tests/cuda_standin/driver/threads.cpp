// Runs a block's threads as fibers, each up to its next barrier in turn. The lanes of a warp also meet at each
// product on the tensor cores.
#include <ucontext.h>

#include "standin.h"

constexpr unsigned MOST_THREADS = 1024, STACK_BYTES = 128 << 10;

struct Fiber {
    void* resume[5];
    bool made, finished, vote;
    // While it waits for its warp at a product.
    Fragments* fragments;
};

static Fiber fibers[MOST_THREADS];
static void* scheduler_resume[5];
static const KernelImage* kernel;
static const void* argument;
static unsigned running, block_threads;

// Far cheaper than swapcontext, which makes a system call. The jump has to be in a function of its own.
__attribute__((noinline)) static void jump(void** to) { __builtin_longjmp(to, 1); }

__attribute__((noinline)) static void transfer(void** from, void** to) {
    if (!__builtin_setjmp(from)) jump(to);
}

static void barrier() { transfer(fibers[running].resume, scheduler_resume); }

// A barrier of the whole block, so all of its threads must vote.
static unsigned ballot(bool vote) {
    fibers[running].vote = vote;
    barrier();
    unsigned votes = 0, first = running / 32 * 32;
    for (unsigned lane = 0; lane < 32 && first + lane < block_threads; lane++) votes |= unsigned(fibers[first + lane].vote) << lane;
    barrier();
    return votes;
}

static bool all(bool vote) {
    static unsigned objections;
    objections += !vote;
    barrier();
    bool agreed = objections == 0;
    barrier();
    objections = 0;
    barrier();
    return agreed;
}

static void multiply(Fragments* own) {
    fibers[running].fragments = own;
    barrier();
}

// mma.m16n8k8 for tf32, with the layouts of the PTX ISA's "Matrix Fragments for mma.m16n8k8". A tensor core does not
// read the low 13 bits of a factor. The order in which it adds is not documented.
static void multiply_in_warp(Fiber* lanes) {
    auto factor = [](unsigned bits) { return __builtin_bit_cast(float, bits & 0xffffe000); };
    float a[16][8], b[8][8];
    for (unsigned lane = 0; lane < 32; lane++) {
        const Fragments& own = *lanes[lane].fragments;
        for (unsigned i = 0; i < 4; i++) a[lane / 4 + i % 2 * 8][lane % 4 + i / 2 * 4] = factor(own.a[i]);
        for (unsigned i = 0; i < 2; i++) b[lane % 4 + i * 4][lane / 4] = factor(own.b[i]);
    }
    for (unsigned lane = 0; lane < 32; lane++) {
        for (unsigned i = 0; i < 4; i++) {
            float& sum = lanes[lane].fragments->sums[i];
            for (unsigned k = 0; k < 8; k++) sum += a[lane / 4 + i / 2 * 8][k] * b[k][lane % 4 * 2 + i % 2];
        }
        lanes[lane].fragments = nullptr;
    }
}

// Runs the warp that starts at thread `first` up to the block's next barrier. Returns the number of its products.
static size_t run_warp(unsigned first, bool falling) {
    unsigned lanes = block_threads - first < 32 ? block_threads - first : 32;
    for (size_t products = 0;; products++) {
        unsigned arrived = 0;
        for (unsigned k = 0; k < lanes; k++) {
            kernel->thread->x = running = first + (falling ? lanes - 1 - k : k);
            fibers[running].finished = false;
            transfer(scheduler_resume, fibers[running].resume);
            arrived += fibers[running].fragments != nullptr;
        }
        if (arrived == 0) return products;
        if (arrived < 32) fault("some lanes of a warp missed a product on the tensor cores");
        multiply_in_warp(fibers + first);
    }
}

static void live() {
    for (;;) {
        barrier();
        kernel->run_thread(argument);
        fibers[running].finished = true;
    }
}

__attribute__((noinline)) static void make_fiber() {
    static ucontext_t context;
    getcontext(&context);
    // The odd size keeps the stacks' tops out of each other's cache sets.
    context.uc_stack.ss_size = STACK_BYTES + 64 * running;
    context.uc_stack.ss_sp = new char[context.uc_stack.ss_size];
    makecontext(&context, live, 0);
    fibers[running].made = true;
    if (!__builtin_setjmp(scheduler_resume)) setcontext(&context);
}

// A missing barrier shows in only one of the two orders.
void run_grid(const KernelImage& image, unsigned blocks, unsigned threads, const void* given) {
    bool falling = setting("STANDIN_MIRRORED", 0);
    kernel = &image, argument = given, block_threads = threads;
    *image.scheduler = {barrier, ballot, all, multiply};
    unsigned warps = (threads + 31) / 32;
    size_t products = 0;
    for (running = 0; running < threads; running++) {
        if (!fibers[running].made) make_fiber();
    }
    for (unsigned block = 0; block < blocks; block++) {
        image.block->x = falling ? blocks - 1 - block : block;
        for (unsigned finished = 0; finished < threads;) {
            for (unsigned k = 0; k < warps; k++) products += run_warp(32 * (falling ? warps - 1 - k : k), falling);
            for (unsigned k = 0; k < threads; k++) finished += fibers[k].finished;
            if (finished > 0 && finished < threads) fault("some threads of a block missed a barrier");
        }
    }
    if (products > 0) note("mma " + std::to_string(products));
}
