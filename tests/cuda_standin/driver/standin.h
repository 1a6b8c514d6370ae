// A stand-in for NVIDIA's driver, cuBLAS, NVRTC and NCCL, which runs the CUDA back end on the CPU, on one thread.
//
// Work is queued and runs only when the program waits, as late as a GPU could run it. What a real driver refuses, or
// would fault on, is refused and reported on standard error. Each allocation has a guard page and starts as NaN, and
// a block's threads run in either order, which shows stray accesses and missing barriers. It cannot show speed, a race
// between blocks that both orders hide, a GPU's rounding, or a rule of the real libraries that it does not model.
// With NERV_TEST_GPU=1, the tests named kernels/ and scripts/ run on the real GPU instead. These variables steer it:
//
//   STANDIN_HOME      holds prelude.h, and takes each kernel's source and build
//   STANDIN_LOG       a file that gets a line for each launch, copy, allocation, wait and compilation
//   STANDIN_GPUS      how many there are (1)             STANDIN_BUSY      one that another program holds
//   STANDIN_MIB       the memory of each (4096)          STANDIN_POOLS     whether they have memory pools (1)
//   STANDIN_ARCH      their architecture (90)            STANDIN_VERSION   the driver's version of CUDA (13000)
//   STANDIN_MIRRORED  1 runs blocks and threads in falling order, and guards the start of allocations, not the end
//   STANDIN_CAPTURE   makes every graph fail: 1 as its capture begins, 2 in the middle, 3 when it is instantiated
//   STANDIN_NCCL      what goes wrong in NCCL, as nccl.cpp lists
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "kernel.h"

#define API extern "C" __attribute__((visibility("default"))) int
#define REQUIRE(condition, status, why) \
    if (!(condition)) return refuse(status, __func__, why)
#define PASS_ON(call) \
    if (int status_ = (call)) return status_

enum Status {
    OK = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    DEVICE_UNAVAILABLE = 46,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    INVALID_IMAGE = 200,
    INVALID_CONTEXT = 201,
    NO_BINARY_FOR_GPU = 209,
    INVALID_HANDLE = 400,
    ILLEGAL_STATE = 401,
    NOT_READY = 600,
    NOT_SUPPORTED = 801,
    CAPTURE_UNSUPPORTED = 900,
    CAPTURE_INVALIDATED = 901,
};

typedef uint64_t Address;
typedef std::function<void()> Work;

struct Context {
    int number;
    size_t allocated;
};

struct Stream {
    Context* context;
    std::vector<Work> queued, captured;
    // How much work it has been given, and how much of that has run.
    size_t given, done;
    bool capturing, invalidated;
};

extern Context* current;

long setting(const char* name, long otherwise);
void note(const std::string& line);
int refuse(int status, const char* function, const char* why);
// Ends the process, as the work that went wrong has no caller any more.
[[noreturn]] void fault(const char* why);

int check_stream(const Stream* stream, const char* function);
// Refuses the call while a stream is captured, and spoils that capture.
int forbid_in_capture(const char* function);
bool any_capture();
// `kind` goes to the log unless the work is captured.
int enqueue(Stream* stream, const std::string& kind, Work work);
void finish(Stream* stream, size_t given);
void finish_all();

// Whether the bytes lie in one allocation of that GPU.
bool on_device(const Context* context, Address first, size_t bytes);
// Makes all other GPUs' memory fault.
void expose_only(const Context* context);

void run_grid(const KernelImage& kernel, unsigned blocks, unsigned threads, const void* argument);
