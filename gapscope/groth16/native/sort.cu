// Pippenger's first half: a counting sort of each window's points by bucket.
// Order within a bucket and between buckets does not matter, so atomic counters stand in for prefix sums.
//
// Window w's buckets start at w * bucket_stride, and its points at w * point_stride. One of the two is zero:
// windows share the points, or else have precomputed multiples of them and share the buckets.
//
// The two long kernels loop over their work with a `grid` of any size. A small one leaves most of the card
// to the additions of the chunk before, which wait for the multiplier while these wait for the cache.
#include "digits.hpp"

constexpr u32 SCHEDULE_BUCKETS = 4096;  // buckets that one block puts in order of size
constexpr u32 SIZE_CLASSES = 256;
constexpr u32 SCATTER_DEPTH = 4;  // atomics that a thread has in flight

KERNEL(clear_words, 8, u32* words, u64 count) {
    FOR_ITEMS(i, count) words[i] = 0;
}

KERNEL(msm_digits, 12, int* digits, u32* sizes, const Fr* scalars, u64 count, u64 windows, u64 bucket_stride,
       u64 grid) {
    FOR_LANES(lane, BLOCK_THREADS) {
        ROLLED for (u32 i = BLOCK * BLOCK_THREADS + lane; i < count; i += grid * BLOCK_THREADS) {
            Digits source = {scalars[i], u32(windows)};
            for (u32 window = 0; window < windows; window++) {
                const int digit = digits[window * count + i] = source.next();
                if (digit) fetch_add(&sizes[window * u32(bucket_stride) + bucket_of(digit)], 1);
            }
        }
    }
}

INLINE u32 size_class(u32 size) { return size < SIZE_CLASSES ? SIZE_CLASSES - 1 - size : 0; }

// Gives each bucket its part of the sorted list, and orders the buckets from large to small, so that
// the threads of a warp get equal work. sizes[buckets] counts the list's entries given out so far.
KERNEL(msm_schedule, 8, u32* order, u32* cursors, u32* sizes, u64 buckets) {
    SHARED u32 class_starts[SIZE_CLASSES], next_entry;
    const u32 first = BLOCK * SCHEDULE_BUCKETS;
    const u32 count = buckets - first < SCHEDULE_BUCKETS ? buckets - first : SCHEDULE_BUCKETS;
    FOR_LANES(i, SIZE_CLASSES) class_starts[i] = 0;
    FOR_LANES(i, 1) next_entry = 0;
    SYNC();
    FOR_LANES(i, count) {
        const u32 size = sizes[first + i];
        fetch_add(&class_starts[size_class(size)], 1);
        fetch_add(&next_entry, size);
    }
    SYNC();
    FOR_LANES(only, 1) {
        next_entry = fetch_add(&sizes[buckets], next_entry);
        for (u32 i = 0, start = first; i < SIZE_CLASSES; i++) {
            const u32 members = class_starts[i];
            class_starts[i] = start;
            start += members;
        }
    }
    SYNC();
    FOR_LANES(i, count) {
        const u32 size = sizes[first + i];
        order[fetch_add(&class_starts[size_class(size)], 1)] = first + i;
        cursors[first + i] = fetch_add(&next_entry, size);
    }
}

// An entry is twice a point's index, plus one if the point is to be negated. Blocks go through the windows
// in turn, which keeps the scattered writes of the moment within the cache.
KERNEL(msm_scatter, 12, u32* entries, u32* cursors, const int* digits, u64 count, u64 windows,
       u64 bucket_stride, u64 point_stride, u64 grid) {
    constexpr u32 TILE = BLOCK_THREADS * SCATTER_DEPTH;
    const u32 tiles_per_window = (count + TILE - 1) / TILE;
    ROLLED for (u32 tile = BLOCK; tile < u32(windows) * tiles_per_window; tile += grid) {
        const u32 window = tile / tiles_per_window, first = tile % tiles_per_window * TILE;
        const u32 first_bucket = window * u32(bucket_stride), first_point = window * u32(point_stride);
        FOR_LANES(lane, BLOCK_THREADS) {
            int digit[SCATTER_DEPTH];
            u32 place[SCATTER_DEPTH] = {};
            UNROLL for (u32 k = 0; k < SCATTER_DEPTH; k++) {
                const u32 i = first + k * BLOCK_THREADS + lane;
                digit[k] = i < count ? digits[window * count + i] : 0;
            }
            UNROLL for (u32 k = 0; k < SCATTER_DEPTH; k++) {
                if (digit[k]) place[k] = fetch_add(&cursors[first_bucket + bucket_of(digit[k])], 1);
            }
            UNROLL for (u32 k = 0; k < SCATTER_DEPTH; k++) {
                const u32 point = first_point + first + k * BLOCK_THREADS + lane;
                if (digit[k]) entries[place[k]] = 2 * point + (digit[k] < 0);
            }
        }
    }
}
