// Twiddle i is g^reverse(i), where g is a root of unity of order twice the domain's size.
#pragma once

#include "field.hpp"

// The table holds the first 2^table_bits twiddles, and then those whose index is a multiple of that.
// Any other is the product of one of each. Without FACTORED, the index must be within the first part.
template <bool FACTORED>
INLINE Fr twiddle_at(const Fr* table, u32 table_bits, u32 index) {
    if (!FACTORED) return table[index];
    const u32 size = 1u << table_bits, high = index >> table_bits;
    const Fr low = table[index & (size - 1)];
    return high ? low * Fr(table[size + high]) : low;
}
