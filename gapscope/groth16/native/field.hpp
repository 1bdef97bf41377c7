// Prime fields in Montgomery form, always fully reduced, and the quadratic extension Fp2.
#pragma once

#include "constants.hpp"
#include "limbs.hpp"

// On the GPU, operands passed by reference leave the registers unless the product is inline. The host is
// faster with one copy of each.
#ifdef __CUDACC__
#define PRODUCT_INLINE INLINE
#else
#define PRODUCT_INLINE OUTLINE
#endif

template <class Prime>
struct alignas(16) Field {
    static constexpr int N = Prime::WORDS * 64 / LIMB_BITS;
    // Whether a RowSum has room for rows of twice the modulus, besides the reduction's own.
    static constexpr bool ROOMY = Prime::BITS + 2 <= N * LIMB_BITS;

    Limb limb[N];

    static INLINE Field zero() { return {}; }
    static INLINE Field one() {
        Field value;
        UNROLL for (int i = 0; i < N; i++)
            value.limb[i] = Prime::one(i * LIMB_BITS / 64) >> i * LIMB_BITS % 64;
        return value;
    }
    static INLINE Field modulus() {
        Field value;
        UNROLL for (int i = 0; i < N; i++)
            value.limb[i] = Prime::modulus(i * LIMB_BITS / 64) >> i * LIMB_BITS % 64;
        return value;
    }

    INLINE bool is_zero() const { return *this == zero(); }
    INLINE bool operator==(const Field& other) const {
        Limb difference = 0;
        UNROLL for (int i = 0; i < N; i++) difference |= limb[i] ^ other.limb[i];
        return difference == 0;
    }

    INLINE Field operator+(const Field& other) const {
        Field sum;
        Chain chain;
        UNROLL for (int i = 0; i < N; i++) sum.limb[i] = chain.add(limb[i], other.limb[i]);
        return sum.reduced();
    }
    INLINE Field operator-(const Field& other) const {
        Field rest, repair = modulus();
        Chain down, up;
        UNROLL for (int i = 0; i < N; i++) rest.limb[i] = down.subtract(limb[i], other.limb[i]);
        const Limb borrowed = down.subtract(0, 0);
        UNROLL for (int i = 0; i < N; i++) repair.limb[i] &= borrowed;
        UNROLL for (int i = 0; i < N; i++) rest.limb[i] = up.add(rest.limb[i], repair.limb[i]);
        return rest;
    }
    INLINE Field operator-() const { return zero() - *this; }

    INLINE Field operator*(const Field& other) const {
#ifdef __CUDACC__
        // With all its Fp products inline, a point addition outgrows the instruction cache.
        if constexpr (N > 8) return called_product(*this, other);
#endif
        return times(other);
    }

    // a * b + c * d, with one reduction in place of two.
    static PRODUCT_INLINE Field dot(const Field& a, const Field& b, const Field& c, const Field& d) {
        static_assert(ROOMY);
        return montgomery([&](RowSum<N>& sum, int i) {
            sum.shift_and_add_row(a.limb, b.limb[i]);
            sum.add_row(c.limb, d.limb[i]);
        });
    }

    INLINE Field squared() const {
#ifdef NARROW_LIMBS
        // Row i takes limb i once and the limbs above it doubled, so no cross product is formed twice.
        if constexpr (ROOMY) {
            return montgomery([&](RowSum<N>& sum, int i) {
                Limb row[N];
                UNROLL for (int j = 0; j < N; j++) {
                    const Limb from_below = j > i + 1 ? limb[j - 1] >> (LIMB_BITS - 1) : 0;
                    row[j] = j <= i ? limb[j] : limb[j] << 1 | from_below;
                }
                sum.shift_and_add_row(row, limb[i], i);
            });
        }
#endif
        return *this * *this;
    }

    // By Fermat's little theorem. Zero gives zero.
    OUTLINE Field inverse() const {
        Field two = {{2}}, exponent = -two, power = one();
        ROLLED for (int bit = Prime::BITS - 1; bit >= 0; bit--) {
            power = power.squared();
            if (exponent.bit(bit)) power = power * *this;
        }
        return power;
    }

    // The value as an ordinary integer, out of Montgomery form.
    INLINE Field plain() const { return *this * Field{{1}}; }

    INLINE bool bit(int index) const { return limb[index / LIMB_BITS] >> index % LIMB_BITS & 1; }

    // Removes and returns the lowest `count` bits, 1 to 31 of them, of a plain value.
    INLINE u32 take_bits(u32 count) {
        const u32 taken = u32(limb[0]) & ((1u << count) - 1);
        UNROLL for (int i = 0; i < N; i++)
            limb[i] = limb[i] >> count | (i + 1 < N ? limb[i + 1] << (LIMB_BITS - count) : 0);
        return taken;
    }

  private:
    PRODUCT_INLINE Field times(const Field& other) const {
        return montgomery([&](RowSum<N>& sum, int i) { sum.shift_and_add_row(limb, other.limb[i]); });
    }
    // By value, so that the operands travel in registers.
    static OUTLINE Field called_product(Field a, Field b) { return a.times(b); }

    // From below twice the modulus to below the modulus.
    INLINE Field reduced() const {
        Field less = modulus();
        Chain chain;
        UNROLL for (int i = 0; i < N; i++) less.limb[i] = chain.subtract(limb[i], less.limb[i]);
        const Limb borrowed = chain.subtract(0, 0);
        UNROLL for (int i = 0; i < N; i++) less.limb[i] = borrowed ? limb[i] : less.limb[i];
        return less;
    }

    template <class AddRow>
    static INLINE Field montgomery(AddRow add_row) {
        const Field prime = modulus();
        RowSum<N> sum;
        UNROLL for (int i = 0; i < N; i++) {
            add_row(sum, i);
#ifdef NARROW_LIMBS
            if constexpr (Prime::ENDS_IN_ONES_THEN_ONE) {
                sum.cancel_lowest_by_additions(prime.limb);
                continue;
            }
#endif
            sum.add_row(prime.limb, sum.lowest() * Limb(Prime::NEGATED_INVERSE));
        }
        Field result;
        sum.shift_into(result.limb);
        return result.reduced();
    }
};

using Fr = Field<ScalarPrime>;
using Fp = Field<BasePrime>;

// real + imaginary * u, where u^2 = -1.
template <class F>
struct Complex {
    F real, imaginary;

    static INLINE Complex zero() { return {}; }
    static INLINE Complex one() { return {F::one(), F::zero()}; }

    INLINE bool is_zero() const { return real.is_zero() && imaginary.is_zero(); }
    INLINE Complex operator+(const Complex& z) const { return {real + z.real, imaginary + z.imaginary}; }
    INLINE Complex operator-(const Complex& z) const { return {real - z.real, imaginary - z.imaginary}; }
    INLINE Complex operator-() const { return {-real, -imaginary}; }

    OUTLINE Complex operator*(const Complex& z) const {
        return {F::dot(real, z.real, -imaginary, z.imaginary), F::dot(real, z.imaginary, imaginary, z.real)};
    }
    OUTLINE Complex squared() const {
        return {(real + imaginary) * (real - imaginary), (real + real) * imaginary};
    }
    static INLINE Complex dot(const Complex& a, const Complex& b, const Complex& c, const Complex& d) {
        return a * b + c * d;
    }

    INLINE F norm() const { return F::dot(real, real, imaginary, imaginary); }
    INLINE Complex conjugate_times(const F& scale) const { return {real * scale, -imaginary * scale}; }
    INLINE Complex inverse() const { return conjugate_times(norm().inverse()); }
};

using Fp2 = Complex<Fp>;
