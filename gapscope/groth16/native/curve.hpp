// Points of G1 (F = Fp) and G2 (F = Fp2). All-zero bytes are the point at infinity in both forms.
#pragma once

#include "field.hpp"

template <class F>
struct Affine {
    F x, y;

    // Both groups have odd order, so no other point has y = 0.
    INLINE bool is_infinity() const { return y.is_zero(); }
};

// XYZZ coordinates: the point (x / zz, y / zzz), where zz^3 = zzz^2.
template <class F>
struct Point {
    F x, y, zz, zzz;

    INLINE bool is_infinity() const { return zz.is_zero(); }

    // The loop of every MSM: 6 products, 2 squares and a dot.
    INLINE void add(const Affine<F>& other) {
        if (other.is_infinity()) return;
        if (is_infinity()) {
            *this = {other.x, other.y, F::one(), F::one()};
            return;
        }
        const F run = other.x * zz - x, rise = other.y * zzz - y;
        if (run.is_zero()) {
            *this = rise.is_zero() ? twice(*this) : Point{};
            return;
        }
        add_along(run, rise);
    }

    OUTLINE void add(const Point& other) {
        if (other.is_infinity()) return;
        if (is_infinity()) {
            *this = other;
            return;
        }
        Point sum = {x * other.zz, y * other.zzz};
        const F run = other.x * zz - sum.x, rise = other.y * zzz - sum.y;
        if (run.is_zero()) {
            *this = rise.is_zero() ? twice(*this) : Point{};
            return;
        }
        sum.zz = zz * other.zz;
        sum.zzz = zzz * other.zzz;
        sum.add_along(run, rise);
        *this = sum;
    }

    // By value, so that a caller's point can stay in registers. Infinity's zz stays zero.
    static OUTLINE Point twice(Point point) {
        const F run = point.y + point.y, run2 = run.squared(), run3 = run2 * run;
        const F scaled_x = point.x * run2, x2 = point.x.squared(), rise = x2 + x2 + x2;
        const F x = rise.squared() - scaled_x - scaled_x;
        return {x, F::dot(rise, scaled_x - x, -point.y, run3), point.zz * run2, point.zzz * run3};
    }

    INLINE Affine<F> affine(const F& inverse_zzz) const {
        return {x * (zz * inverse_zzz).squared(), y * inverse_zzz};
    }

  private:
    // Adds the point that lies `run` across and `rise` up from this one, both in this point's scale.
    INLINE void add_along(const F& run, const F& rise) {
        const F run2 = run.squared();
        zz = zz * run2;
        const F run3 = run2 * run, scaled_x = x * run2;
        zzz = zzz * run3;
        x = rise.squared() - run3 - scaled_x - scaled_x;
        y = F::dot(rise, scaled_x - x, -y, run3);
    }
};
