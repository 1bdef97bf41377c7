// Host memory: faulting it in ahead of a run, and competing for its bandwidth during one.
#include <cstring>

#include "platform.hpp"

extern "C" void touch_pages(char* memory, u64 bytes, u64 threads) {
    constexpr u64 PAGE = 4096, SLICE = 32 << 20;
    parallel_for((bytes + SLICE - 1) / SLICE, threads, [&](u64 slice) {
        for (u64 at = slice * SLICE; at < std::min(bytes, (slice + 1) * SLICE); at += PAGE) memory[at] = 0;
    });
}

// Each thread copies one half of its own `bytes_each` onto the other, until *stop is set.
extern "C" void copy_until_stopped(char* memory, u64 bytes_each, u64 threads, const u32* stop) {
    in_background(BULK_NICENESS, threads, threads, [&](u64 thread) {
        char* own = memory + thread * bytes_each;
        while (!__atomic_load_n(stop, __ATOMIC_ACQUIRE)) memcpy(own + bytes_each / 2, own, bytes_each / 2);
    });
}
