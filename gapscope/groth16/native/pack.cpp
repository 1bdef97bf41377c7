// Copying together the points whose scalar is one, so that only they have to cross the link.
#include <cstring>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "platform.hpp"

namespace {

constexpr u64 SLICE_WORDS = 512;  // of the bitmap, for each task
constexpr u64 PREFETCH_WORDS = 2;

// The target is next read by the card's copy engine, so it has no use for the cache.
INLINE void copy_uncached(char* target, const char* source, u64 bytes) {
#ifdef __x86_64__
    for (u64 at = 0; at < bytes; at += 16)
        _mm_stream_si128((__m128i*)(target + at), _mm_load_si128((const __m128i*)(source + at)));
#else
    memcpy(target, source, bytes);
#endif
}

}  // namespace

// Writes the points that the bitmap picks to `packed`, in any order, and their number to `found`.
extern "C" void pack_points(char* packed, u64* found, const char* points, u64 point_bytes, const u32* bitmap,
                            u64 count, u64 threads) {
    const u64 words = (count + 31) / 32;
    const auto bits_of = [&](u64 word) {
        return count - word * 32 < 32 ? bitmap[word] & ((1u << count % 32) - 1) : bitmap[word];
    };
    const auto point_at = [&](u64 word, u32 bits) {
        return points + (word * 32 + __builtin_ctz(bits)) * point_bytes;
    };
    *found = 0;
    in_background(PREP_NICENESS, (words + SLICE_WORDS - 1) / SLICE_WORDS, threads, [&](u64 slice) {
        const u64 first = slice * SLICE_WORDS, end = std::min(words, first + SLICE_WORDS);
        u64 picked = 0;
        for (u64 word = first; word < end; word++) picked += count_bits(bits_of(word));
        char* target = packed + __atomic_fetch_add(found, picked, __ATOMIC_RELAXED) * point_bytes;
        for (u64 word = first; word < end; word++) {
            if (word + PREFETCH_WORDS < end) {
                for (u32 bits = bits_of(word + PREFETCH_WORDS); bits; bits &= bits - 1) {
                    const char* point = point_at(word + PREFETCH_WORDS, bits);
                    for (u64 at = 0; at < point_bytes; at += 64) __builtin_prefetch(point + at, 0, 2);
                }
            }
            for (u32 bits = bits_of(word); bits; bits &= bits - 1, target += point_bytes)
                copy_uncached(target, point_at(word, bits), point_bytes);
        }
        std::atomic_thread_fence(std::memory_order_seq_cst);
    });
}
