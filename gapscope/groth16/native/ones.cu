// Batch addition: the sum of the points whose scalar is one.
#include "curve.hpp"

// Turns a bitmap into a list of indices, in any order, so that the additions can be shared out evenly.
// A null bitmap picks every point.
KERNEL(ones_list, 8, u32* indices, u32* listed, const u32* bitmap, u64 count) {
    FOR_ITEMS(word, (count + 31) / 32) {
        u32 bits = bitmap ? bitmap[word] : ~0u;
        if (count - word * 32 < 32) bits &= (1u << count % 32) - 1;
        for (u32 place = fetch_add(listed, count_bits(bits)); bits; bits ^= 1u << top_bit(bits))
            indices[place++] = word * 32 + top_bit(bits);
    }
}

// Partial sums carry over from one chunk of points to the next, unless `fresh`.
template <class F>
INLINE void add_listed(Point<F>* sums, const Affine<F>* points, const u32* indices, u32 listed, u32 lanes,
                       bool fresh) {
    FOR_ITEMS(lane, lanes) {
        Point<F> sum = fresh ? Point<F>{} : sums[lane];
        ROLLED for (u32 place = lane; place < listed; place += lanes)
            sum.add(Affine<F>(points[indices[place]]));
        sums[lane] = sum;
    }
}

// Adds the sums from `kept` on into the first `kept`.
template <class F>
INLINE void fold(Point<F>* sums, u32 count, u32 kept) {
    FOR_ITEMS(lane, kept) {
        ROLLED for (u32 other = lane + kept; other < count; other += kept) sums[lane].add(sums[other]);
    }
}

KERNEL(ones_add_g1, 3, Point<Fp>* sums, const Affine<Fp>* points, const u32* indices, const u32* listed,
       u64 lanes, u64 fresh) {
    add_listed(sums, points, indices, *listed, lanes, fresh);
}

KERNEL(ones_add_g2, 2, Point<Fp2>* sums, const Affine<Fp2>* points, const u32* indices, const u32* listed,
       u64 lanes, u64 fresh) {
    add_listed(sums, points, indices, *listed, lanes, fresh);
}

KERNEL(ones_fold_g1, 2, Point<Fp>* sums, u64 count, u64 kept) { fold(sums, count, kept); }

KERNEL(ones_fold_g2, 2, Point<Fp2>* sums, u64 count, u64 kept) { fold(sums, count, kept); }
