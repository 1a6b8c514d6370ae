// What the stand-in driver and a kernel that it has compiled know of each other.
#pragma once

struct Dim3 {
    unsigned x, y, z;
};

// One lane's registers in a product on the tensor cores.
struct Fragments {
    float sums[4];
    unsigned a[4], b[2];
};

// To the nearest number with 10 bits of mantissa, and away from zero at a tie. NaN and infinity stay.
static inline unsigned round_to_tf32(float x) {
    unsigned bits = __builtin_bit_cast(unsigned, x);
    return ((bits & 0x7f800000) == 0x7f800000 ? bits : bits + 0x1000) & 0xffffe000;
}

struct Scheduler {
    void (*barrier)();
    unsigned (*ballot)(bool);
    bool (*all)(bool);
    void (*multiply)(Fragments*);
};

struct KernelImage {
    // As the C++ compiler sees the kernel's one argument.
    unsigned long argument_bytes;
    void (*run_thread)(const void* argument);
    Dim3 *thread, *block;
    const unsigned* most_threads;
    Scheduler* scheduler;
};
