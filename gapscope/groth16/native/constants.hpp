// The two primes of BLS12-381, lowest word first. `one` is 2^(64 * WORDS) mod the prime.
#pragma once

#include "platform.hpp"

// The order of G1 and G2.
struct ScalarPrime {
    static constexpr int BITS = 255, WORDS = 4;
    static constexpr bool ENDS_IN_ONES_THEN_ONE = true;  // the lowest word is 0xffffffff00000001
    static constexpr u64 NEGATED_INVERSE = 0xfffffffeffffffff;  // -1 / modulus, mod 2^64
    static INLINE u64 modulus(int word) {
        constexpr u64 words[] = {0xffffffff00000001, 0x53bda402fffe5bfe,
                                 0x3339d80809a1d805, 0x73eda753299d7d48};
        return words[word];
    }
    static INLINE u64 one(int word) {
        constexpr u64 words[] = {0x00000001fffffffe, 0x5884b7fa00034802,
                                 0x998c4fefecbc4ff5, 0x1824b159acc5056f};
        return words[word];
    }
};

// The field of the curve's coordinates.
struct BasePrime {
    static constexpr int BITS = 381, WORDS = 6;
    static constexpr bool ENDS_IN_ONES_THEN_ONE = false;
    static constexpr u64 NEGATED_INVERSE = 0x89f3fffcfffcfffd;  // -1 / modulus, mod 2^64
    static INLINE u64 modulus(int word) {
        constexpr u64 words[] = {0xb9feffffffffaaab, 0x1eabfffeb153ffff, 0x6730d2a0f6b0f624,
                                 0x64774b84f38512bf, 0x4b1ba7b6434bacd7, 0x1a0111ea397fe69a};
        return words[word];
    }
    static INLINE u64 one(int word) {
        constexpr u64 words[] = {0x760900000002fffd, 0xebf4000bc40c0002, 0x5f48985753c758ba,
                                 0x77ce585370525745, 0x5c071a97a256ec6d, 0x15f65ec3fa80e493};
        return words[word];
    }
};
