// NCCL's sum, made with the MPICH that the program has loaded. Unlike NCCL it waits for the stream, as the ranks could
// otherwise each wait for work that the other has only queued.
//
// STANDIN_NCCL names a trouble. In "init-fails", "init-hangs", "sum-fails", "sum-fails-later" and "sum-hangs" it befalls
// rank 1, and rank 0 waits for that for ever. In "no-id" and "all-refuse" no rank waits.
#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <cstring>

#include "standin.h"

namespace nccl {
enum { SYSTEM_ERROR = 2, INVALID_ARGUMENT = 4, FLOAT32 = 7, FLOAT64 = 8, SUM = 0 };

struct UniqueId {
    char bytes[128];
};

struct Communicator {
    Context* context;
    int rank;
    std::atomic<int> error;
};

static bool trouble(const char* name) { return getenv("STANDIN_NCCL") && !strcmp(getenv("STANDIN_NCCL"), name); }

static void hang() {
    for (;;) pause();
}

const char ID[] = "made by rank 0";

static void sum(void* values, size_t count, bool is_double) {
    auto allreduce = (int (*)(void*, void*, int, int, int, int))dlsym(RTLD_DEFAULT, "MPI_Allreduce");
    allreduce((void*)-1, values, count, is_double ? 0x4c00080b : 0x4c00040a, 0x58000003, 0x44000000);
}
}  // namespace nccl

extern "C" __attribute__((visibility("default"))) const char* ncclGetErrorString(int status) {
    return status == nccl::SYSTEM_ERROR ? "unhandled system error" : "invalid argument";
}

API ncclGetUniqueId(nccl::UniqueId* id) {
    if (nccl::trouble("no-id")) return nccl::SYSTEM_ERROR;
    return strcpy(id->bytes, nccl::ID), OK;
}

API ncclCommGetAsyncError(nccl::Communicator* communicator, int* error) { return *error = communicator->error, OK; }

API ncclCommInitRank(nccl::Communicator** communicator, int ranks, nccl::UniqueId id, int rank) {
    REQUIRE(current && rank < ranks && !strcmp(id.bytes, nccl::ID), nccl::INVALID_ARGUMENT, "a bad context, rank or id");
    if (nccl::trouble("all-refuse") || (nccl::trouble("init-fails") && rank == 1)) return nccl::SYSTEM_ERROR;
    if (nccl::trouble("init-fails") || nccl::trouble("init-hangs")) nccl::hang();
    std::vector<float> users(setting("STANDIN_GPUS", 1));
    users[current->number] = 1;
    nccl::sum(users.data(), users.size(), false);
    for (float count : users)
        if (count > 1) fault("two ranks share a GPU, on which NCCL may hang");
    return *communicator = new nccl::Communicator{current, rank, {0}}, OK;
}

API ncclAllReduce(Address from, Address to, size_t count, int type, int operation, nccl::Communicator* communicator,
                  Stream* stream) {
    PASS_ON(check_stream(stream, __func__));
    bool is_double = type == nccl::FLOAT64;
    REQUIRE(from == to && operation == nccl::SUM && (is_double || type == nccl::FLOAT32), nccl::INVALID_ARGUMENT,
            "only sums of reals in place are stood in for");
    REQUIRE(stream->context == communicator->context && on_device(stream->context, to, count * (is_double ? 8 : 4)),
            nccl::INVALID_ARGUMENT, "the memory is not on the communicator's GPU");
    if (nccl::trouble("sum-fails") && communicator->rank == 1) return nccl::SYSTEM_ERROR;
    if (nccl::trouble("sum-fails-later") && communicator->rank == 1) communicator->error = nccl::SYSTEM_ERROR;
    if (nccl::trouble("sum-fails") || nccl::trouble("sum-fails-later") || nccl::trouble("sum-hangs"))
        return enqueue(stream, "allreduce", nccl::hang);
    PASS_ON(enqueue(stream, "allreduce", [=] { nccl::sum((void*)to, count, is_double); }));
    return finish(stream, stream->given), OK;
}
