// Pippenger's second half, in G1: fill the buckets, then weigh them into one sum for each window.
//
// The additions wait for the integer multiplier, so only fewer multiply-adds make them faster. On an H200,
// the curve's endomorphism, Karatsuba's product, loading the next point early, and two or four blocks on a
// multiprocessor in place of three each gain at most 1% of the H MSM.
#include "curve.hpp"

// A thread for each bucket. Buckets carry over from one chunk of points to the next, unless `fresh`.
KERNEL(msm_accumulate, 3, Point<Fp>* buckets, const Affine<Fp>* points, const u32* entries, const u32* order,
       const u32* ends, const u32* sizes, u64 count, u64 fresh) {
    FOR_ITEMS(i, count) {
        const u32 bucket = order[i], size = sizes[bucket];
        if (size || fresh) {
            Point<Fp> sum = fresh ? Point<Fp>{} : buckets[bucket];
            ROLLED for (u32 end = ends[bucket], place = end - size; place < end; place++) {
                const u32 entry = entries[place];
                Affine<Fp> point = points[entry / 2];
                if (entry % 2) point.y = -point.y;
                sum.add(point);
            }
            buckets[bucket] = sum;
        }
    }
}

// One level of a tree. A window's value is the sum over j of weighted[j] + j * sums[j], and stays so when
// each run of 2^run_bits neighbours is merged here. At the leaves, weighted and sums are both the buckets.
KERNEL(msm_reduce, 3, Point<Fp>* merged_sums, Point<Fp>* merged_weighted, const Point<Fp>* sums,
       const Point<Fp>* weighted, u64 runs, u64 run_bits) {
    FOR_ITEMS(run, runs) {
        const bool leaves = sums == weighted;
        Point<Fp> running = {}, total = {};
        ROLLED for (int j = (1 << run_bits) - 1; j >= 0; j--) {
            running.add(sums[(run << run_bits) + j]);
            if (j || leaves) total.add(running);
            if (!leaves) total.add(weighted[(run << run_bits) + j]);
        }
        ROLLED for (u32 bit = 0; bit < run_bits; bit++) running = Point<Fp>::twice(running);
        merged_sums[run] = running;
        merged_weighted[run] = total;
    }
}
