// The CPU's work on points: the G2 MSM, and the sums that assemble a proof.
#include <cstring>

#include "curve.hpp"
#include "digits.hpp"

namespace {

// Python does not promise to align its bytes.
template <class T>
std::vector<T> aligned(const char* bytes, u64 count) {
    std::vector<T> values(count);
    memcpy(values.data(), bytes, count * sizeof(T));
    return values;
}

// The doublings are shared, so weighing an MSM's windows by their powers of two costs one pass.
template <class F>
void combine(char* result, const char* point_bytes, const char* scalar_bytes, u64 count) {
    const auto points = aligned<Point<F>>(point_bytes, count);
    const auto scalars = aligned<Fr>(scalar_bytes, count);
    Point<F> sum = {};
    for (int bit = 255; bit >= 0; bit--) {
        sum = Point<F>::twice(sum);
        for (u64 i = 0; i < count; i++) {
            if (scalars[i].bit(bit)) sum.add(points[i]);
        }
    }
    const Affine<F> affine = sum.affine(sum.zzz.inverse());
    memcpy(result, &affine, sizeof affine);
}

}  // namespace

// The sum of scalars[i] * points[i], for a few points and plain scalars.
extern "C" void combine_g1(char* result, const char* points, const char* scalars, u64 count) {
    combine<Fp>(result, points, scalars, count);
}

extern "C" void combine_g2(char* result, const char* points, const char* scalars, u64 count) {
    combine<Fp2>(result, points, scalars, count);
}

// Pippenger's method, as far as one sum for each window. A thread takes a window at a time.
extern "C" void msm_g2(char* window_sums, const Affine<Fp2>* points, const Fr* scalars, u64 count,
                       u64 windows, u64 bucket_bits, u64 threads) {
    std::vector<int> digits(windows * count);
    for (u64 i = 0; i < count; i++) {
        Digits source = {scalars[i], u32(windows)};
        for (u64 window = 0; window < windows; window++) digits[window * count + i] = source.next();
    }
    parallel_for(windows, threads, [&](u64 window) {
        std::vector<Point<Fp2>> buckets(1ull << bucket_bits);
        for (u64 i = 0; i < count; i++) {
            if (const int digit = digits[window * count + i])
                buckets[bucket_of(digit)].add(Affine<Fp2>{points[i].x, digit < 0 ? -points[i].y : points[i].y});
        }
        Point<Fp2> running = {}, total = {};
        for (auto bucket = buckets.rbegin(); bucket != buckets.rend(); bucket++) {
            running.add(*bucket);
            total.add(running);
        }
        memcpy(window_sums + window * sizeof total, &total, sizeof total);
    });
}
