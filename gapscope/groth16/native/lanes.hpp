// Several Fp values worked on at once by the host: eight with AVX-512's 52-bit multiplier, or else one.
#pragma once

#include "field.hpp"

#if defined(__AVX512IFMA__) && !defined(NARROW_LIMBS)

constexpr int LANES = 8;

// The same Montgomery form as Fp, and fully reduced too, but in limbs of 52 bits.
struct FpLanes {
    static constexpr int N = 8, BITS = 52, WORDS = BasePrime::WORDS;
    static constexpr long long MASK = (1ll << BITS) - 1;

    __m512i limb[N];

    static INLINE FpLanes zero() { return {}; }
    static INLINE FpLanes one() { return from_words([](int i) { return _mm512_set1_epi64(BasePrime::one(i)); }); }

    // Lane k is the value k * stride bytes after `first`.
    static INLINE FpLanes load(const Fp* first, long long stride) {
        return from_words([&](int i) { return _mm512_i64gather_epi64(offsets(stride), first->limb + i, 1); });
    }
    INLINE void store(Fp* first, long long stride) const {
        UNROLL for (int i = 0; i < WORDS; i++) {
            __m512i word = limb[64 * i / BITS] >> 64 * i % BITS;
            UNROLL for (int j = 64 * i / BITS + 1; j * BITS < 64 * (i + 1); j++)
                word |= _mm512_slli_epi64(limb[j], j * BITS - 64 * i);
            _mm512_i64scatter_epi64(first->limb + i, offsets(stride), word, 1);
        }
    }

    INLINE FpLanes operator+(const FpLanes& other) const {
        FpLanes sum;
        UNROLL for (int i = 0; i < N; i++) sum.limb[i] = limb[i] + other.limb[i];
        return sum.reduced();
    }
    INLINE FpLanes operator-(const FpLanes& other) const {
        FpLanes rest = modulus();
        UNROLL for (int i = 0; i < N; i++) rest.limb[i] += limb[i] - other.limb[i];
        return rest.reduced();
    }
    INLINE FpLanes operator-() const { return zero() - *this; }

    OUTLINE FpLanes operator*(const FpLanes& other) const {
        return montgomery([&](__m512i* sum, int i) { add_row(sum, other.shifted_limb(i)); });
    }
    static OUTLINE FpLanes dot(const FpLanes& a, const FpLanes& b, const FpLanes& c, const FpLanes& d) {
        return montgomery([&](__m512i* sum, int i) {
            a.add_row(sum, b.shifted_limb(i));
            c.add_row(sum, d.shifted_limb(i));
        });
    }

    // No lane may be zero: they share one inversion.
    FpLanes inverse() const {
        Fp values[LANES], product_before[LANES], product = Fp::one();
        store(values, sizeof(Fp));
        for (int k = 0; k < LANES; k++) product = (product_before[k] = product) * values[k];
        Fp inverses[LANES], rest = product.inverse();
        for (int k = LANES - 1; k >= 0; k--) {
            inverses[k] = rest * product_before[k];
            rest = rest * values[k];
        }
        return load(inverses, sizeof(Fp));
    }

  private:
    static INLINE __m512i offsets(long long stride) { return __m512i{0, 1, 2, 3, 4, 5, 6, 7} * stride; }

    static INLINE FpLanes modulus() {
        return from_words([](int i) { return _mm512_set1_epi64(BasePrime::modulus(i)); });
    }

    template <class Word>
    static INLINE FpLanes from_words(Word word_at) {
        __m512i words[WORDS + 1] = {};
        UNROLL for (int i = 0; i < WORDS; i++) words[i] = word_at(i);
        FpLanes value;
        UNROLL for (int i = 0; i < N; i++) {
            const int word = i * BITS / 64, bit = i * BITS % 64;
            value.limb[i] = _mm512_srli_epi64(words[word], bit) | _mm512_slli_epi64(words[word + 1], 64 - bit);
            value.limb[i] &= MASK;
        }
        return value;
    }

    // Eight rounds divide by 2^416 where Fp's form wants 2^384, so one factor goes in 32 bits up.
    // The multiplier ignores the bits above 52.
    INLINE __m512i shifted_limb(int i) const {
        const __m512i own = _mm512_slli_epi64(limb[i], 32);
        return i ? own | limb[i - 1] >> (BITS - 32) : own;
    }

    INLINE void add_row(__m512i* sum, __m512i factor) const {
        UNROLL for (int i = 0; i < N; i++) {
            sum[i] = _mm512_madd52lo_epu64(sum[i], limb[i], factor);
            sum[i + 1] = _mm512_madd52hi_epu64(sum[i + 1], limb[i], factor);
        }
    }

    template <class AddRow>
    static INLINE FpLanes montgomery(AddRow add_products) {
        const FpLanes prime = modulus();
        const __m512i negated_inverse = _mm512_set1_epi64(BasePrime::NEGATED_INVERSE);
        __m512i sum[2 * N] = {};
        UNROLL for (int i = 0; i < N; i++) {
            add_products(sum + i, i);
            prime.add_row(sum + i, _mm512_madd52lo_epu64(__m512i{}, sum[i], negated_inverse));
            sum[i + 1] += sum[i] >> BITS;
        }
        FpLanes result;
        UNROLL for (int i = 0; i < N; i++) result.limb[i] = sum[N + i];
        return result.reduced();
    }

    // From a value below twice the modulus, whose limbs may be too large or negative.
    INLINE FpLanes reduced() const {
        FpLanes same, less = modulus();
        __m512i carry = {}, less_carry = {};
        UNROLL for (int i = 0; i < N; i++) {
            carry = limb[i] + (carry >> BITS);
            less_carry = limb[i] - less.limb[i] + (less_carry >> BITS);
            same.limb[i] = carry & MASK;
            less.limb[i] = less_carry & MASK;
        }
        const __mmask8 borrowed = _mm512_cmplt_epi64_mask(less_carry, __m512i{});
        UNROLL for (int i = 0; i < N; i++)
            less.limb[i] = _mm512_mask_blend_epi64(borrowed, less.limb[i], same.limb[i]);
        return less;
    }
};

INLINE FpLanes load_lanes(const Fp* first, u64 stride) { return FpLanes::load(first, stride); }
INLINE void store_lanes(Fp* first, u64 stride, const FpLanes& lanes) { lanes.store(first, stride); }

#else

constexpr int LANES = 1;
using FpLanes = Fp;

INLINE FpLanes load_lanes(const Fp* first, u64) { return *first; }
INLINE void store_lanes(Fp* first, u64, const FpLanes& lanes) { *first = lanes; }

#endif
