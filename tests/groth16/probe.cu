// Exposes each field operation, so that the tests can compare it with Python's integers.
#include "field.hpp"

template <class F>
INLINE void apply(F* results, const F* pairs, u64 count) {
    FOR_ITEMS(i, count) {
        const F a = pairs[2 * i], b = pairs[2 * i + 1];
        F* out = results + 6 * i;
        out[0] = a + b;
        out[1] = a - b;
        out[2] = -a;
        out[3] = a * b;
        out[4] = a.squared();
        out[5] = a.inverse();
    }
}

KERNEL(probe_fr, 1, Fr* results, const Fr* pairs, u64 count) { apply(results, pairs, count); }

KERNEL(probe_fp, 1, Fp* results, const Fp* pairs, u64 count) { apply(results, pairs, count); }

KERNEL(probe_fp2, 1, Fp2* results, const Fp2* pairs, u64 count) { apply(results, pairs, count); }
