// Signed-digit windows for Pippenger's method.
#pragma once

#include "field.hpp"

// Cuts a plain scalar into `windows` digits, lowest first. The widths differ by at most one bit and add up
// to 256, so every window fills its buckets evenly, and the spare top bit absorbs the last carry.
struct Digits {
    Fr rest;
    u32 windows, window = 0, carry = 0;

    INLINE int next() {
        const u32 width = 256 / windows + (window++ < 256 % windows);
        const u32 digit = rest.take_bits(width) + carry;
        carry = digit > 1u << (width - 1);
        return int(digit - (carry << width));
    }
};

// A digit d, other than zero, belongs in bucket |d| - 1 of its window.
INLINE u32 bucket_of(int digit) { return (digit < 0 ? -digit : digit) - 1; }
