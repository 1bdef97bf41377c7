// Multi-word integers: carry chains, and the running sum of a Montgomery product.
//
// The GPU has 32-bit limbs and the host 64-bit ones; in memory the two are the same bytes. A host build
// with NARROW_LIMBS runs the GPU's algorithm, with a variable in place of the carry flag.
#pragma once

#include "platform.hpp"

#ifdef __CUDACC__

#define NARROW_LIMBS
using Limb = u32;

// Additions (or subtractions) that pass a carry along. The GPU has one flag, so chains must not interleave.
struct Chain {
    bool started = false;  // always known at compile time

    INLINE Limb add(Limb a, Limb b) {
        Limb sum;
        if (started) asm volatile("addc.cc.u32 %0, %1, %2;" : "=r"(sum) : "r"(a), "r"(b));
        else asm volatile("add.cc.u32 %0, %1, %2;" : "=r"(sum) : "r"(a), "r"(b));
        started = true;
        return sum;
    }
    INLINE Limb subtract(Limb a, Limb b) {
        Limb rest;
        if (started) asm volatile("subc.cc.u32 %0, %1, %2;" : "=r"(rest) : "r"(a), "r"(b));
        else asm volatile("sub.cc.u32 %0, %1, %2;" : "=r"(rest) : "r"(a), "r"(b));
        started = true;
        return rest;
    }
    // high:low += a * b. The assembler fuses each pair into one wide multiply-add.
    INLINE void add_product(Limb& low, Limb& high, Limb a, Limb b) {
        if (started)
            asm volatile("madc.lo.cc.u32 %0, %2, %3, %0; madc.hi.cc.u32 %1, %2, %3, %1;"
                         : "+r"(low), "+r"(high) : "r"(a), "r"(b));
        else
            asm volatile("mad.lo.cc.u32 %0, %2, %3, %0; madc.hi.cc.u32 %1, %2, %3, %1;"
                         : "+r"(low), "+r"(high) : "r"(a), "r"(b));
        started = true;
    }
};

#else

#ifdef __x86_64__
#include <immintrin.h>
#endif

#ifdef NARROW_LIMBS
using Limb = u32;
using DoubleLimb = u64;
#else
using Limb = u64;
using DoubleLimb = unsigned __int128;
#endif

struct Chain {
    unsigned char carry = 0;

#if defined(__x86_64__) && !defined(NARROW_LIMBS)
    INLINE Limb add(Limb a, Limb b) {
        carry = _addcarry_u64(carry, a, b, &a);
        return a;
    }
    INLINE Limb subtract(Limb a, Limb b) {
        carry = _subborrow_u64(carry, a, b, &a);
        return a;
    }
#else
    INLINE Limb add(Limb a, Limb b) { return split(DoubleLimb(a) + b + carry); }
    INLINE Limb subtract(Limb a, Limb b) { return split(DoubleLimb(a) - b - carry); }
    INLINE Limb split(DoubleLimb wide) {
        carry = (wide >> 8 * sizeof(Limb)) & 1;
        return Limb(wide);
    }
#endif
    INLINE void add_product(Limb& low, Limb& high, Limb a, Limb b) {
        const DoubleLimb product = DoubleLimb(a) * b;
        low = add(low, Limb(product));
        high = add(high, Limb(product >> 8 * sizeof(Limb)));
    }
};

#endif

constexpr int LIMB_BITS = 8 * sizeof(Limb);

#ifdef NARROW_LIMBS

// A sum of rows x * y that fits N + 1 limbs, held as even + (odd << 32). Products of x's even limbs never
// overlap each other, nor do those of its odd limbs, so each half of a row is one unbroken carry chain.
template <int N>
struct RowSum {
    Limb even[N] = {}, odd[N] = {};

    INLINE Limb lowest() const { return even[0]; }

    INLINE void add_row(const Limb* x, Limb y) {
        Chain chain;
        UNROLL for (int i = 0; i < N; i += 2) chain.add_product(odd[i], odd[i + 1], x[i + 1], y);
        add_even_half(x, y, 0);
    }

    // Drops the lowest limb, which must be zero, and adds a row whose limbs below `first` are zero.
    INLINE void shift_and_add_row(const Limb* x, Limb y, int first = 0) {
        const Limb stray = even[1];
        UNROLL for (int i = 0; i < N; i++) {
            even[i] = odd[i];
            odd[i] = i + 2 < N ? even[i + 2] : 0;
        }
        Chain chain;
        even[0] = chain.add(even[0], stray);
        UNROLL for (int i = 0; i < N; i += 2) {
            if (i + 1 >= first) {
                chain.add_product(odd[i], odd[i + 1], x[i + 1], y);
            } else {
                odd[i] = chain.add(odd[i], 0);
                odd[i + 1] = chain.add(odd[i + 1], 0);
            }
        }
        add_even_half(x, y, first);
    }

    // Adds the multiple of `prime` that clears the lowest limb, where the prime's two lowest limbs are 1 and
    // 2^32 - 1: their products need no multiplier, which is the unit that every kernel waits for.
    INLINE void cancel_lowest_by_additions(const Limb* prime) {
        Chain negation, odd_chain, even_chain;
        const Limb factor = negation.subtract(0, even[0]), high = negation.subtract(factor, 0);
        odd[0] = odd_chain.add(odd[0], even[0]);
        odd[1] = odd_chain.add(odd[1], high);
        UNROLL for (int i = 2; i < N; i += 2) odd_chain.add_product(odd[i], odd[i + 1], prime[i + 1], factor);
        even[0] = even_chain.add(even[0], factor);
        even[1] = even_chain.add(even[1], 0);
        UNROLL for (int i = 2; i < N; i += 2) even_chain.add_product(even[i], even[i + 1], prime[i], factor);
        odd[N - 1] = even_chain.add(odd[N - 1], 0);
    }

    INLINE void shift_into(Limb* result) const {
        Chain chain;
        UNROLL for (int i = 0; i < N; i++) result[i] = chain.add(odd[i], i + 1 < N ? even[i + 1] : 0);
    }

    INLINE void add_even_half(const Limb* x, Limb y, int first) {
        if (first > N - 2) return;
        Chain chain;
        UNROLL for (int i = 0; i < N; i += 2) {
            if (i >= first) chain.add_product(even[i], even[i + 1], x[i], y);
        }
        odd[N - 1] = chain.add(odd[N - 1], 0);
    }
};

#else

template <int N>
struct RowSum {
    Limb sum[N + 1] = {};

    INLINE Limb lowest() const { return sum[0]; }

    INLINE void add_row(const Limb* x, Limb y) {
#if defined(__ADX__) && defined(__BMI2__)
        // Compilers do not use x86's two carry flags side by side, and the G2 MSM lives in this loop.
        if constexpr (N == 6) {
#define PRODUCT(offset, lower, upper) \
    "mulx " #offset "(%[x]), %[low], %[high]; adox %[low], %" #lower "; adcx %[high], %" #upper ";"
            Limb low, high;
            asm("xor %k[low], %k[low];" PRODUCT(0, 0, 1) PRODUCT(8, 1, 2) PRODUCT(16, 2, 3) PRODUCT(24, 3, 4)
                PRODUCT(32, 4, 5) PRODUCT(40, 5, 6) "mov $0, %k[low]; adox %[low], %6"
                : "+&r"(sum[0]), "+&r"(sum[1]), "+&r"(sum[2]), "+&r"(sum[3]), "+&r"(sum[4]), "+&r"(sum[5]),
                  "+&r"(sum[6]), [low] "=&r"(low), [high] "=&r"(high)
                : [x] "r"(x), "d"(y), "m"(*(const Limb(*)[N])x)
                : "cc");
#undef PRODUCT
            return;
        }
#endif
        DoubleLimb running = 0;
        UNROLL for (int i = 0; i < N; i++) {
            running = (running >> LIMB_BITS) + DoubleLimb(x[i]) * y + sum[i];
            sum[i] = Limb(running);
        }
        sum[N] += Limb(running >> LIMB_BITS);
    }

    INLINE void shift_and_add_row(const Limb* x, Limb y) {
        shift_into(sum);
        sum[N] = 0;
        add_row(x, y);
    }

    INLINE void shift_into(Limb* result) const {
        UNROLL for (int i = 0; i < N; i++) result[i] = sum[i + 1];
    }
};

#endif
