// A stand-in for CUPTI and the driver. It places fields by the offsets in NVIDIA's headers, without the
// recorder's declarations, and like CUPTI it keeps a buffer back while a record in it is unfinished.
#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <deque>
#include <mutex>
#include <set>

namespace {
constexpr size_t RECORD_BYTES = 216;
struct Buffer { uint8_t *data; size_t size, used; };
uint64_t own_clock_ns();
struct State {
    std::recursive_mutex lock;
    std::deque<Buffer> buffers;
    std::set<uint32_t> enabled;
    uint8_t *unfinished = nullptr;
    size_t dropped = 0;
    std::atomic<int64_t> clock_set_ns{0};
    uint64_t (*now_ns)() = own_clock_ns;
    void (*request)(uint8_t **, size_t *, size_t *);
    void (*complete)(void *, uint32_t, uint8_t *, size_t, size_t);
} &state = *new State;
using Lock = std::lock_guard<std::recursive_mutex>;

template <typename Value> void put(uint8_t *record, size_t offset, Value value) { memcpy(record + offset, &value, sizeof value); }
int result_of(const char *variable) { return getenv(variable) ? atoi(getenv(variable)) : 0; }

// The wall clock, as in CUPTI on Linux. CLOCK_AHEAD_S makes it another clock, as under WSL.
uint64_t own_clock_ns() {
    timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (now.tv_sec + result_of("CLOCK_AHEAD_S")) * 1'000'000'000ull + now.tv_nsec + state.clock_set_ns;
}

uint8_t *begin_record(uint32_t kind) {
    if (state.unfinished) put(state.unfinished, 24, state.now_ns());
    state.unfinished = nullptr;
    if (!state.enabled.count(kind)) return nullptr;
    if (state.buffers.empty() || state.buffers.back().used + RECORD_BYTES > state.buffers.back().size) {
        Buffer buffer{};
        size_t max_records;
        state.request(&buffer.data, &buffer.size, &max_records);
        state.buffers.push_back(buffer);
    }
    Buffer &buffer = state.buffers.back();
    uint8_t *record = buffer.data + buffer.used;
    buffer.used += RECORD_BYTES;
    memset(record, 0, RECORD_BYTES);
    put(record, 0, kind);
    put(record, 16, state.now_ns());
    return state.unfinished = record;
}
}  // namespace

extern "C" {
// What the test's program calls. Each piece of work lasts until the next, or until `synchronize`.
void launch(const char *name, uint32_t device) {
    Lock held(state.lock);
    if (uint8_t *record = begin_record(10)) put(record, 40, device), put(record, 104, strdup(name));
}
void transfer(uint32_t kind, uint8_t direction, uint8_t source, uint8_t target, uint64_t bytes) {
    Lock held(state.lock);
    if (uint8_t *record = begin_record(kind))
        put(record, 4, direction), put(record, 5, source), put(record, 6, target), put(record, 8, bytes);
}
void synchronize() { Lock held(state.lock); begin_record(0); }
void take_over() { Lock held(state.lock); state.complete = [](void *, uint32_t, uint8_t *, size_t, size_t) {}; }
void set_clock_forward(int seconds) { state.clock_set_ns += seconds * 1'000'000'000ll; }
void drop(size_t count) { Lock held(state.lock); state.dropped += count; }

int cuptiSubscribe(void **, void *, void *) { return result_of("SUBSCRIBE_RESULT"); }
#ifndef WITHOUT_CLOCK_CALLS
int cuptiActivityRegisterTimestampCallback(uint64_t (*now_ns)()) {
    if (int refusal = result_of("CALLBACK_RESULT")) return refusal;
    return state.now_ns = now_ns, 0;
}
int cuptiGetTimestamp(uint64_t *at_ns) { return *at_ns = own_clock_ns(), 0; }
#endif
int cuptiActivityRegisterCallbacks(decltype(state.request) request, decltype(state.complete) complete) {
    return state.request = request, state.complete = complete, 0;
}
int cuptiActivityEnable(uint32_t kind) { Lock held(state.lock); return state.enabled.insert(kind), result_of("ENABLE_RESULT"); }
int cuptiActivityDisable(uint32_t kind) { Lock held(state.lock); return state.enabled.erase(kind), 0; }
int cuptiActivityFlushAll(uint32_t forced) {
    Lock held(state.lock);
    if (forced) state.unfinished = nullptr;
    for (; state.buffers.size() > bool(state.unfinished); state.buffers.pop_front())
        state.complete(nullptr, 0, state.buffers[0].data, state.buffers[0].size, state.buffers[0].used);
    return 0;
}
int cuptiActivityGetNextRecord(uint8_t *buffer, size_t used, uint8_t **record) {
    *record = *record ? *record + RECORD_BYTES : buffer;
    return *record < buffer + used ? 0 : 12;
}
int cuptiActivityGetNumDroppedRecords(void *, uint32_t, size_t *count) {
    Lock held(state.lock);
    return *count = state.dropped, state.dropped = 0, 0;
}
int cuptiGetResultString(int, const char **text) { return *text = "CUPTI_ERROR_NOT_INITIALIZED", 0; }

// Two cards, of which FIRST_CARD hides those before it, as CUDA_VISIBLE_DEVICES would.
int cuDeviceGetCount(int *count) { return *count = 2 - result_of("FIRST_CARD"), 0; }
int cuDeviceGetName(char *name, int size, int) { return snprintf(name, size, "Stand-in GPU"), 0; }
int cuDeviceGetUuid(char *uuid, int device) { return memset(uuid, 0xa0 + device + result_of("FIRST_CARD"), 16), 0; }
int cuDeviceGetPCIBusId(char *bus, int size, int device) {
    return snprintf(bus, size, "0000:%02X:00.0", 0x4a + device + result_of("FIRST_CARD")), 0;
}
}
