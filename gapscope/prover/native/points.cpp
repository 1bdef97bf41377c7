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

// G2 buckets that stay affine. A point that finds its bucket taken leaves with the occupant as a pair, and
// their sum comes back later. Many pairs share one inversion, which halves the cost of an addition.
class AffineBuckets {
  public:
    explicit AffineBuckets(u64 count) : buckets(count) {}

    void add(u32 bucket, const Affine<Fp2>& point) {
        place(bucket, point);
        if (waiting.size() >= BATCH) add_pairs();
    }

    // The sum of (j + 1) * bucket j.
    Point<Fp2> weighted_sum() {
        while (!waiting.empty()) add_pairs();
        Point<Fp2> running = {}, total = {};
        for (auto bucket = buckets.rbegin(); bucket != buckets.rend(); bucket++) {
            running.add(*bucket);
            total.add(running);
        }
        return total;
    }

  private:
    static constexpr size_t BATCH = 1024;

    struct Pair {
        Affine<Fp2> first;
        Fp2 second_x, run, rise;
        Fp norm, norms_before;  // 1 / run is its conjugate over its norm, so only Fp needs inverting
        u32 bucket;
    };
    std::vector<Affine<Fp2>> buckets;
    std::vector<Pair> waiting, adding;

    void place(u32 bucket, const Affine<Fp2>& point) {
        if (point.is_infinity()) return;
        Affine<Fp2>& held = buckets[bucket];
        if (held.is_infinity()) {
            held = point;
            return;
        }
        Pair pair = {held, point.x, point.x - held.x, point.y - held.y, {}, {}, bucket};
        held = {};
        if (pair.run.is_zero()) {
            if (!pair.rise.is_zero()) return;  // they cancel
            const Fp2 x2 = point.x.squared();
            pair.run = point.y + point.y;
            pair.rise = x2 + x2 + x2;
        }
        waiting.push_back(pair);
    }

    void add_pairs() {
        adding.swap(waiting);
        waiting.clear();
        Fp product = Fp::one();
        for (Pair& pair : adding) {
            pair.norm = pair.run.norm();
            pair.norms_before = product;
            product = product * pair.norm;
        }
        Fp inverse = product.inverse();
        for (auto pair = adding.rbegin(); pair != adding.rend(); pair++) {
            const Fp2 slope = pair->rise * pair->run.conjugate_times(inverse * pair->norms_before);
            inverse = inverse * pair->norm;
            const Fp2 x = slope.squared() - pair->first.x - pair->second_x;
            place(pair->bucket, {x, slope * (pair->first.x - x) - pair->first.y});
        }
    }
};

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
        AffineBuckets buckets(1ull << bucket_bits);
        for (u64 i = 0; i < count; i++) {
            if (const int digit = digits[window * count + i])
                buckets.add(bucket_of(digit), {points[i].x, digit < 0 ? -points[i].y : points[i].y});
        }
        const Point<Fp2> total = buckets.weighted_sum();
        memcpy(window_sums + window * sizeof total, &total, sizeof total);
    });
}
