// The little of CUPTI's and the driver's interfaces that the recorder uses. NVIDIA's headers need
// the CUDA toolkit, which a host that only runs a prover does not have.
#pragma once

#include <dlfcn.h>

#include <cstddef>
#include <cstdint>

namespace cupti {

constexpr int SUCCESS = 0, ALREADY_IN_USE = 39;
constexpr uint32_t FLUSH_FORCED = 1;
enum Kind : uint32_t { COPY = 1, MEMSET = 2, KERNEL = 10, PEER_COPY = 22 };
constexpr Kind KINDS[] = {KERNEL, COPY, MEMSET, PEER_COPY};
enum Direction : uint8_t { HOST_TO_DEVICE = 1, DEVICE_TO_HOST, HOST_TO_ARRAY, ARRAY_TO_HOST, HOST_TO_HOST = 9 };
enum Memory : uint8_t { PAGEABLE = 1, PINNED = 2 };

// New versions of a record add fields at its end. These beginnings are the same in CUPTI 12.8 to 13.5.
struct Transfer {  // a copy, a peer copy or a memset; a memset has no direction, source or target
    uint32_t kind;
    uint8_t direction, source, target, flags;
    uint64_t bytes, start_ns, end_ns;
    uint32_t device;
};

struct Kernel {
    uint32_t kind;
    uint8_t settings[12];
    uint64_t start_ns, end_ns, completed_ns;
    uint32_t device;
    uint8_t launch[60];
    const char *name;
};
static_assert(offsetof(Transfer, device) == 32 && offsetof(Kernel, device) == 40 && offsetof(Kernel, name) == 104);

template <typename Function>
bool find(void *library, const char *name, Function &function) {
    function = library ? reinterpret_cast<Function>(dlsym(library, name)) : nullptr;
    return function;
}

struct Api {
    using Request = void (*)(uint8_t **buffer, size_t *size, size_t *max_records);
    using Complete = void (*)(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t used);
    int (*subscribe)(void **handle, void (*callback)(void *, int, uint32_t, const void *), void *data);
    int (*set_buffers)(Request, Complete);
    int (*enable)(uint32_t kind);
    int (*disable)(uint32_t kind);
    int (*flush)(uint32_t flags);
    int (*next_record)(uint8_t *buffer, size_t used, void **record);
    int (*take_dropped)(void *context, uint32_t stream, size_t *count);
    int (*describe)(int result, const char **text);
    // NVIDIA has announced the end of these two, so either may be null.
    int (*set_clock)(uint64_t (*now_ns)());
    int (*timestamp)(uint64_t *now_ns);

    bool load(void *library) {
        find(library, "cuptiActivityRegisterTimestampCallback", set_clock);
        find(library, "cuptiGetTimestamp", timestamp);
        return find(library, "cuptiSubscribe", subscribe) &&
               find(library, "cuptiActivityRegisterCallbacks", set_buffers) &&
               find(library, "cuptiActivityEnable", enable) && find(library, "cuptiActivityDisable", disable) &&
               find(library, "cuptiActivityFlushAll", flush) &&
               find(library, "cuptiActivityGetNextRecord", next_record) &&
               find(library, "cuptiActivityGetNumDroppedRecords", take_dropped) &&
               find(library, "cuptiGetResultString", describe);
    }
};

struct Driver {
    int (*count)(int *);
    int (*name)(char *, int size, int device);
    int (*uuid)(uint8_t *sixteen_bytes, int device);
    int (*bus)(char *, int size, int device);

    bool load() {
        void *library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
        return find(library, "cuDeviceGetCount", count) && find(library, "cuDeviceGetName", name) &&
               find(library, "cuDeviceGetUuid", uuid) && find(library, "cuDeviceGetPCIBusId", bus);
    }
};

}  // namespace cupti
