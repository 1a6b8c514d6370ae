// Devices, streams, events and graphs.
#include <fcntl.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <memory>

#include "standin.h"

Context* current;
static Context contexts[8];
static std::vector<Stream*>& streams = *new std::vector<Stream*>;

long setting(const char* name, long otherwise) {
    const char* text = getenv(name);
    return text ? atol(text) : otherwise;
}

void note(const std::string& line) {
    static int log = getenv("STANDIN_LOG") ? open(getenv("STANDIN_LOG"), O_WRONLY | O_CREAT | O_APPEND, 0666) : -1;
    if (log >= 0) dprintf(log, "%s\n", line.c_str());
}

int refuse(int status, const char* function, const char* why) {
    fprintf(stderr, "stand-in: %s refused: %s\n", function, why);
    return status;
}

void fault(const char* why) {
    dprintf(2, "stand-in: fault: %s\n", why);
    _exit(70);
}

int check_stream(const Stream* stream, const char* function) {
    if (!current) return refuse(INVALID_CONTEXT, function, "no context is current");
    if (!stream) return refuse(INVALID_HANDLE, function, "the default stream is not provided");
    return stream->context == current ? OK : refuse(INVALID_HANDLE, function, "the stream is of another context");
}

bool any_capture() {
    for (Stream* stream : streams) {
        if (stream->capturing) return true;
    }
    return false;
}

int forbid_in_capture(const char* function) {
    for (Stream* stream : streams) stream->invalidated = stream->capturing;
    return any_capture() ? refuse(CAPTURE_UNSUPPORTED, function, "a stream is being captured") : OK;
}

int enqueue(Stream* stream, const std::string& kind, Work work) {
    if (stream->capturing) {
        if (setting("STANDIN_CAPTURE", 0) == 2 && !stream->captured.empty()) return stream->invalidated = true, CAPTURE_UNSUPPORTED;
        REQUIRE(!stream->invalidated, CAPTURE_INVALIDATED, "the capture has failed");
        stream->captured.push_back(work);
        return OK;
    }
    note(kind);
    stream->queued.push_back(work);
    stream->given++;
    return OK;
}

void finish(Stream* stream, size_t given) {
    if (given <= stream->done) return;
    expose_only(stream->context);
    size_t count = given - stream->done;
    for (size_t k = 0; k < count; k++) stream->queued[k]();
    stream->queued.erase(stream->queued.begin(), stream->queued.begin() + count);
    stream->done = given;
}

void finish_all() {
    for (Stream* stream : streams) finish(stream, stream->given);
}

API cuInit(unsigned) {
    note("init");
    return setting("STANDIN_GPUS", 1) > 0 ? OK : NO_DEVICE;
}

API cuGetErrorString(int status, const char** text) {
    *text = status == OUT_OF_MEMORY        ? "out of memory"
            : status == NO_DEVICE          ? "no device is detected"
            : status == DEVICE_UNAVAILABLE ? "the device is busy"
                                           : "refused by the stand-in";
    return OK;
}

API cuDriverGetVersion(int* version) { return *version = setting("STANDIN_VERSION", 13000), OK; }
API cuDeviceGetCount(int* count) { return *count = setting("STANDIN_GPUS", 1), OK; }
API cuDeviceTotalMem_v2(size_t* bytes, int) { return *bytes = setting("STANDIN_MIB", 4096) << 20, OK; }
API cuDeviceGetName(char* name, int size, int device) { return snprintf(name, size, "Stand-in %d", device), OK; }

API cuDeviceGetUuid_v2(char* uuid, int device) { return snprintf(uuid, 16, "stand-in %06d", device % 8), OK; }

API cuDeviceGet(int* device, int number) {
    REQUIRE(number >= 0 && number < setting("STANDIN_GPUS", 1) && number < 8, INVALID_DEVICE, "no such GPU");
    return *device = number, OK;
}

API cuDeviceGetAttribute(int* value, int attribute, int) {
    enum { MAJOR = 75, MINOR = 76, POOLS = 115 };
    REQUIRE(attribute == MAJOR || attribute == MINOR || attribute == POOLS, INVALID_VALUE, "unknown attribute");
    long architecture = setting("STANDIN_ARCH", 90);
    *value = attribute == MAJOR ? architecture / 10 : attribute == MINOR ? architecture % 10 : setting("STANDIN_POOLS", 1);
    return OK;
}

API cuDevicePrimaryCtxRetain(Context** context, int device) {
    if (device == setting("STANDIN_BUSY", -1)) return DEVICE_UNAVAILABLE;
    note("context " + std::to_string(device));
    contexts[device].number = device;
    return *context = &contexts[device], OK;
}

API cuCtxSetCurrent(Context* context) { return current = context, OK; }

API cuStreamCreate(Stream** stream, unsigned) {
    REQUIRE(current, INVALID_CONTEXT, "no context is current");
    streams.push_back(*stream = new Stream{current, {}, {}, 0, 0, false, false});
    return OK;
}

API cuStreamSynchronize(Stream* stream) {
    PASS_ON(check_stream(stream, __func__));
    PASS_ON(forbid_in_capture(__func__));
    note("wait");
    return finish(stream, stream->given), OK;
}

struct Event {
    Context* context;
    bool timing, destroyed;
    // The stream that last recorded it, and how much work that had been given then.
    Stream* stream;
    size_t given;
    std::chrono::steady_clock::time_point time;
};

struct Graph {
    Context* context;
    std::shared_ptr<std::vector<Work>> work;
    std::vector<Event*> events;
};

static std::vector<Event*>& captured_events = *new std::vector<Event*>;

API cuEventCreate(Event** event, unsigned flags) {
    REQUIRE(current, INVALID_CONTEXT, "no context is current");
    return *event = new Event{current, !(flags & 2), false, nullptr, 0, {}}, OK;
}

API cuEventDestroy_v2(Event* event) {
    REQUIRE(!event->destroyed, INVALID_HANDLE, "the event is already destroyed");
    return event->destroyed = true, OK;
}

API cuEventRecordWithFlags(Event* event, Stream* stream, unsigned external) {
    PASS_ON(check_stream(stream, __func__));
    REQUIRE(!event->destroyed && event->context == current, INVALID_HANDLE, "the event is not of this context");
    REQUIRE(!external || stream->capturing, ILLEGAL_STATE, "only a capture takes an external event");
    // In a capture, any other event only orders the nodes.
    if (stream->capturing && !external) return OK;
    PASS_ON(enqueue(stream, "event", [event] { event->time = std::chrono::steady_clock::now(); }));
    if (stream->capturing) captured_events.push_back(event);
    else event->stream = stream, event->given = stream->given;
    return OK;
}

API cuEventRecord(Event* event, Stream* stream) { return cuEventRecordWithFlags(event, stream, 0); }

API cuEventSynchronize(Event* event) {
    PASS_ON(forbid_in_capture(__func__));
    note("wait");
    if (event->stream) finish(event->stream, event->given);
    return OK;
}

// Runs nothing, as another thread may ask. An event counts as reached once the work before it has run.
API cuEventQuery(Event* event) { return event->stream && event->stream->done + 1 < event->given ? NOT_READY : OK; }

API cuEventElapsedTime(float* milliseconds, Event* start, Event* end) {
    PASS_ON(forbid_in_capture(__func__));
    for (Event* event : {start, end}) {
        REQUIRE(event->timing && event->stream && !event->destroyed, INVALID_HANDLE, "the event holds no time");
        if (event->stream->done < event->given) return NOT_READY;
    }
    return *milliseconds = std::chrono::duration<float, std::milli>(end->time - start->time).count(), OK;
}

API cuStreamBeginCapture_v2(Stream* stream, int) {
    PASS_ON(check_stream(stream, __func__));
    REQUIRE(!stream->capturing, ILLEGAL_STATE, "the stream is already being captured");
    note("capture");
    if (setting("STANDIN_CAPTURE", 0) == 1) return CAPTURE_UNSUPPORTED;
    stream->capturing = true, stream->invalidated = false;
    return OK;
}

API cuStreamEndCapture(Stream* stream, Graph** graph) {
    PASS_ON(check_stream(stream, __func__));
    REQUIRE(stream->capturing, ILLEGAL_STATE, "the stream is not being captured");
    Graph made{current, std::make_shared<std::vector<Work>>(), {}};
    made.work->swap(stream->captured);
    made.events.swap(captured_events);
    stream->capturing = false;
    *graph = nullptr;
    if (stream->invalidated && setting("STANDIN_CAPTURE", 0) == 2) return CAPTURE_INVALIDATED;
    REQUIRE(!stream->invalidated, CAPTURE_INVALIDATED, "the capture has failed");
    return *graph = new Graph(made), OK;
}

API cuGraphInstantiateWithFlags(Graph** instance, Graph* graph, uint64_t) {
    REQUIRE(graph, INVALID_VALUE, "there is no graph");
    if (setting("STANDIN_CAPTURE", 0) == 3) return OUT_OF_MEMORY;
    return *instance = new Graph(*graph), OK;
}

API cuGraphDestroy(Graph* graph) { return delete graph, OK; }
API cuGraphExecDestroy(Graph* instance) { return delete instance, OK; }

API cuGraphLaunch(Graph* instance, Stream* stream) {
    PASS_ON(check_stream(stream, __func__));
    PASS_ON(forbid_in_capture(__func__));
    REQUIRE(instance->context == current, INVALID_HANDLE, "the graph is of another context");
    for (Event* event : instance->events) {
        REQUIRE(!event->destroyed, INVALID_HANDLE, "an event of the graph is destroyed");
        event->stream = stream, event->given = stream->given + 1;
    }
    return enqueue(stream, "graph " + std::to_string(instance->work->size()), [work = instance->work] {
        for (const Work& node : *work) node();
    });
}
