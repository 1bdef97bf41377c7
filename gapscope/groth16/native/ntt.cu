// Number-theoretic transforms over Fr, in place, and the pointwise steps between them.
//
// Coefficients are in natural order and evaluations in bit-reversed order, so nothing is ever permuted.
// The coset is the domain times the root of unity g in twiddles.hpp:
// its transform is the right half of the double-size one, and differs only by `origin`, which
// is the size for the coset and 0 for the domain. So no pass multiplies by powers of a coset shift.
#include "twiddles.hpp"

constexpr u32 TILE_BITS = 9;

// Elements are split in two and swizzled, so that eight neighbouring threads always hit distinct banks.
struct Tile {
    struct alignas(16) Half {
        Limb limb[Fr::N / 2];
    };
    Half halves[2][1 << TILE_BITS];

    static INLINE u32 slot(u32 index) { return index ^ (index >> 3 & 3) ^ (index >> 2 & 6); }

    INLINE Fr get(u32 index) const {
        const Half both[2] = {halves[0][slot(index)], halves[1][slot(index)]};
        Fr value;
        UNROLL for (int i = 0; i < Fr::N; i++) value.limb[i] = both[i / (Fr::N / 2)].limb[i % (Fr::N / 2)];
        return value;
    }
    INLINE void set(u32 index, const Fr& value) {
        Half both[2];
        UNROLL for (int i = 0; i < Fr::N; i++) both[i / (Fr::N / 2)].limb[i % (Fr::N / 2)] = value.limb[i];
        halves[0][slot(index)] = both[0];
        halves[1][slot(index)] = both[1];
    }
};

// The inverse of twiddle i is minus the twiddle that mirrors it within its power of two.
template <bool INVERSE, bool FACTORED>
INLINE Fr twiddle_for(const Fr* table, u32 table_bits, u32 index) {
    if (!INVERSE) return twiddle_at<FACTORED>(table, table_bits, index);
    if (!index) return -Fr::one();
    return twiddle_at<FACTORED>(table, table_bits, index ^ ((1u << top_bit(index)) - 1));
}

template <bool INVERSE>
INLINE void butterfly(Fr& low, Fr& high, const Fr& twiddle) {
    if (INVERSE) {
        const Fr difference = high - low;
        low = low + high;
        high = difference * twiddle;
    } else {
        const Fr product = high * twiddle;
        high = low - product;
        low = low + product;
    }
}

// The stages for index bits low_bit to low_bit + stages - 1, two at a time, on one tile.
// Elements from `filled` on are read as zero.
template <bool INVERSE, bool FACTORED>
INLINE void transform_tile(Fr* data, const Fr* twiddles, u32 table_bits, u32 origin, u32 filled,
                           u32 tile_bits, u32 low_bit, u32 stages) {
    SHARED Tile tile;
    // Tile bits that the stages leave over go to neighbouring elements, for wider memory accesses.
    const u32 column_bits = tile_bits - stages < low_bit ? tile_bits - stages : low_bit;
    const u32 between_bits = low_bit - column_bits, block = u32(BLOCK);
    const u32 corner = (block & ((1u << between_bits) - 1)) << column_bits |
                       block >> between_bits << (between_bits + tile_bits);
    const u32 rounds = (stages + 1) / 2, odd = stages % 2;

    ROLLED for (u32 done = 0; done < rounds; done++) {
        const u32 round = INVERSE ? done : rounds - 1 - done;
        const u32 stage = round ? 2 * round - odd : 0;
        const u32 tile_bit = column_bits + stage, bit = low_bit + stage;
        const bool both_stages = round || !odd;
        FOR_LANES(quad, 1u << (tile_bits - 2)) {
            const u32 local = (quad & ((1u << tile_bit) - 1)) | quad >> tile_bit << (tile_bit + 2);
            const u32 index = corner | (local & ((1u << column_bits) - 1)) | local >> column_bits << low_bit;
            const u32 node = (origin + index) >> (bit + 2);
            Fr x[4];
            UNROLL for (u32 i = 0; i < 4; i++) {
                if (done) x[i] = tile.get(local | i << tile_bit);
                else x[i] = (index | i << bit) < filled ? data[index | i << bit] : Fr::zero();
            }
            UNROLL for (int layer = 0; layer < 2; layer++) {
                if (layer == (INVERSE ? 0 : 1)) {
                    butterfly<INVERSE>(x[0], x[1],
                                       twiddle_for<INVERSE, FACTORED>(twiddles, table_bits, 2 * node));
                    butterfly<INVERSE>(x[2], x[3],
                                       twiddle_for<INVERSE, FACTORED>(twiddles, table_bits, 2 * node + 1));
                } else if (both_stages) {
                    const Fr twiddle = twiddle_for<INVERSE, FACTORED>(twiddles, table_bits, node);
                    butterfly<INVERSE>(x[0], x[2], twiddle);
                    butterfly<INVERSE>(x[1], x[3], twiddle);
                }
            }
            UNROLL for (u32 i = 0; i < 4; i++) {
                if (done + 1 < rounds) tile.set(local | i << tile_bit, x[i]);
                else data[index | i << bit] = x[i];
            }
        }
        SYNC();
    }
}

KERNEL(ntt_forward, 6, Fr* data, const Fr* twiddles, u64 table_bits, u64 origin, u64 filled,
       u64 tile_bits, u64 low_bit, u64 stages) {
    transform_tile<false, false>(data, twiddles, table_bits, origin, filled, tile_bits, low_bit, stages);
}

// Leaves the coefficients multiplied by the size.
KERNEL(ntt_inverse, 6, Fr* data, const Fr* twiddles, u64 table_bits, u64 origin, u64 filled,
       u64 tile_bits, u64 low_bit, u64 stages) {
    transform_tile<true, false>(data, twiddles, table_bits, origin, filled, tile_bits, low_bit, stages);
}

// For a pass that needs twiddles beyond the table. Kept apart, so that other passes do not pay for it.
KERNEL(ntt_forward_factored, 6, Fr* data, const Fr* twiddles, u64 table_bits, u64 origin, u64 filled,
       u64 tile_bits, u64 low_bit, u64 stages) {
    transform_tile<false, true>(data, twiddles, table_bits, origin, filled, tile_bits, low_bit, stages);
}

KERNEL(ntt_inverse_factored, 6, Fr* data, const Fr* twiddles, u64 table_bits, u64 origin, u64 filled,
       u64 tile_bits, u64 low_bit, u64 stages) {
    transform_tile<true, true>(data, twiddles, table_bits, origin, filled, tile_bits, low_bit, stages);
}

KERNEL(ntt_multiply, 8, Fr* a, const Fr* b, u64 size) {
    FOR_ITEMS(i, size) a[i] = Fr(a[i]) * Fr(b[i]);
}

KERNEL(ntt_weighted_sum, 8, Fr* a, const Fr* b, const Fr* weights, u64 size) {
    FOR_ITEMS(i, size) a[i] = Fr(a[i]) * Fr(weights[0]) + Fr(b[i]) * Fr(weights[1]);
}

// products[i] = factors[0] times factors[1 + bit] for each bit set in i.
KERNEL(bit_products, 8, Fr* products, const Fr* factors, u64 size) {
    FOR_ITEMS(i, size) {
        Fr product = factors[0];
        ROLLED for (u32 bit = 0; i >> bit; bit++) {
            if (i >> bit & 1) product = product * Fr(factors[1 + bit]);
        }
        products[i] = product;
    }
}
