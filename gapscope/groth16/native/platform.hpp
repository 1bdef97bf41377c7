// What lets one kernel source compile for the GPU (NVRTC) and for the host (any C++17 compiler).
//
// A kernel describes one block. On the GPU the FOR_ loops spread over the block's threads; on the host
// one thread runs them in order, which is the same as long as no variable lives across a SYNC.
// Every kernel argument is a pointer or a u64.
#pragma once

using u32 = unsigned int;
using u64 = unsigned long long;

constexpr u32 BLOCK_THREADS = 128;

#ifdef __CUDACC__

#define INLINE __device__ __forceinline__
#define OUTLINE __device__ __noinline__
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#define SHARED __shared__
#define SYNC() __syncthreads()
#define BLOCK u64(blockIdx.x)
#define FOR_LANES(lane, count) ROLLED for (u32 lane = threadIdx.x; lane < (count); lane += BLOCK_THREADS)
#define FOR_ITEMS(item, count) if (const u64 item = BLOCK * BLOCK_THREADS + threadIdx.x; item < (count))
#define KERNEL(name, blocks_per_sm, ...) \
    extern "C" __global__ void __launch_bounds__(BLOCK_THREADS, blocks_per_sm) name(__VA_ARGS__)

INLINE u32 fetch_add(u32* counter, u32 amount) { return atomicAdd(counter, amount); }
INLINE u32 top_bit(u32 word) { return 31 - __clz(word); }
INLINE u32 count_bits(u32 word) { return __popc(word); }

#else

#include "threads.hpp"

#define INLINE inline __attribute__((always_inline))
#define OUTLINE __attribute__((noinline))
#define UNROLL _Pragma("GCC unroll 16")
#define ROLLED
#define SHARED
#define SYNC()
#define BLOCK current_block
#define FOR_LANES(lane, count) for (u32 lane = 0; lane < (count); lane++)
#define FOR_ITEMS(item, count) \
    for (u64 item = BLOCK * BLOCK_THREADS; item < std::min<u64>(count, (BLOCK + 1) * BLOCK_THREADS); item++)
#define KERNEL(name, blocks_per_sm, ...)                                  \
    static void name##_block(__VA_ARGS__);                                \
    extern "C" void name(u64 blocks, u64 threads, const u64* arguments) { \
        run_blocks(name##_block, blocks, threads, arguments);             \
    }                                                                     \
    static void name##_block(__VA_ARGS__)

inline thread_local u64 current_block;

template <class... Arguments, size_t... position>
void call_with(void (*block)(Arguments...), const u64* arguments, std::index_sequence<position...>) {
    block((Arguments)arguments[position]...);
}

template <class... Arguments>
void run_blocks(void (*block)(Arguments...), u64 blocks, u64 threads, const u64* arguments) {
    parallel_for(blocks, threads, [&](u64 index) {
        current_block = index;
        call_with(block, arguments, std::index_sequence_for<Arguments...>());
    });
}

INLINE u32 fetch_add(u32* counter, u32 amount) {
    return __atomic_fetch_add(counter, amount, __ATOMIC_RELAXED);
}
INLINE u32 top_bit(u32 word) { return 31 - __builtin_clz(word); }
INLINE u32 count_bits(u32 word) { return __builtin_popcount(word); }

#endif
