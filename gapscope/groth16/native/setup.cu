// The test-only set-up: the circuit's polynomials at the secret point, and multiples of points.
#include "circuit.hpp"
#include "curve.hpp"
#include "twiddles.hpp"

constexpr u32 INVERSION_BATCH = 8;  // points that share one field inversion

// Each constraint's Lagrange polynomial at tau. constants holds tau, then (tau^size - 1) / size.
KERNEL(setup_lagrange, 4, Fr* lagrange, const Fr* twiddles, u64 table_bits, const Fr* constants,
       u64 constraints) {
    FOR_ITEMS(i, constraints) {
        const Fr twiddle = twiddle_at<true>(twiddles, table_bits, i / 2), root = i % 2 ? -twiddle : twiddle;
        lagrange[i] = (constants[0] - root).inverse() * root * constants[1];
    }
}

// scalars[i] is the weighted sum of variable first + i * stride's A, B and C polynomials at tau.
KERNEL(setup_columns, 4, Fr* scalars, const Fr* lagrange, const Fr* weights, u64 constraints, u64 first,
       u64 stride, u64 count) {
    FOR_ITEMS(i, count) {
        const u64 variable = first + i * stride;
        const u32 own = variable % GADGET_SIZE;
        const u64 gadget = variable - own;
        Fr a = {}, b = {}, c = {};
        ROLLED for (u32 place = own ? own - 1 : 0; place < own + CONSTRAINT_REACH; place++) {
            if (place >= GADGET_SIZE || gadget + place >= constraints) break;
            const auto [gate, partner] = constraint_at(place);
            const Fr row = lagrange[gadget + place];
            if (place == own) a = gate == Gate::XOR ? row + row : row;
            if (partner == own && gate != Gate::LAST) b = b + row;
            if (gate == Gate::BIT && place == own) c = c + row;
            if (gate == Gate::POWER && place + 1 == own) c = c + row;
            if (gate == Gate::XOR && (place == own || partner == own)) c = c + row;
            if (gate == Gate::XOR && place - 1 == own) c = c - row;
        }
        scalars[i] = a * weights[0] + b * weights[1] + c * weights[2];
    }
}

// points[i] = make(i), in affine form.
template <class F, class Make>
INLINE void fill_affine(Affine<F>* points, u64 count, Make make) {
    FOR_ITEMS(batch, (count + INVERSION_BATCH - 1) / INVERSION_BATCH) {
        const u64 first = batch * INVERSION_BATCH;
        const int members = count - first < INVERSION_BATCH ? count - first : INVERSION_BATCH;
        Point<F> made[INVERSION_BATCH];
        F product_before[INVERSION_BATCH], product = F::one();
        ROLLED for (int i = 0; i < members; i++) {
            Point<F> point = make(first + i);
            if (point.is_infinity()) point = {F::zero(), F::zero(), F::zero(), F::one()};
            made[i] = point;
            product_before[i] = product;
            product = product * point.zzz;
        }
        F inverse = F(product).inverse();
        ROLLED for (int i = members - 1; i >= 0; i--) {
            points[first + i] = made[i].affine(inverse * product_before[i]);
            inverse = inverse * made[i].zzz;
        }
    }
}

// points[i] = scalars[i] * G, for plain scalars.
// table[window << width | digit] is (digit << window * width) * G.
template <class F>
INLINE void multiply_generator(Affine<F>* points, const Fr* scalars, const Affine<F>* table, u32 width,
                               u64 count) {
    fill_affine(points, count, [&](u64 i) {
        Fr rest = scalars[i];
        Point<F> sum = {};
        ROLLED for (u32 window = 0; window < 256 / width; window++)
            sum.add(Affine<F>(table[window << width | rest.take_bits(width)]));
        return sum;
    });
}

KERNEL(setup_points_g1, 2, Affine<Fp>* points, const Fr* scalars, const Affine<Fp>* table, u64 width,
       u64 count) {
    multiply_generator(points, scalars, table, width, count);
}

KERNEL(setup_points_g2, 2, Affine<Fp2>* points, const Fr* scalars, const Affine<Fp2>* table, u64 width,
       u64 count) {
    multiply_generator(points, scalars, table, width, count);
}

// multiples[i] = 2^bits * points[i]
KERNEL(setup_multiples, 2, Affine<Fp>* multiples, const Affine<Fp>* points, u64 bits, u64 count) {
    fill_affine(multiples, count, [&](u64 i) {
        Point<Fp> point = {};
        point.add(Affine<Fp>(points[i]));
        ROLLED for (u32 bit = 0; bit < bits; bit++) point = Point<Fp>::twice(point);
        return point;
    });
}
