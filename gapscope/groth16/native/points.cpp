// The CPU's work on points: the G2 MSM, and the sums that assemble a proof.
#include <cstring>

#include "curve.hpp"
#include "digits.hpp"
#include "lanes.hpp"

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

    // The sum of (j + 1) * bucket j. Seen as a square, the buckets need only their rows' and columns' sums
    // weighed, and those sums are cheap affine ones again.
    Point<Fp2> weighted_sum() {
        while (!waiting.empty()) add_pairs();
        const u32 column_bits = (top_bit(buckets.size()) + 1) / 2, columns = 1 << column_bits;
        AffineBuckets lines(2 * columns);
        for (u32 j = 0; j < buckets.size(); j++) {
            lines.add(j % columns, buckets[j]);
            if (j >= columns) lines.add(columns + j / columns - 1, buckets[j]);
        }
        while (!lines.waiting.empty()) lines.add_pairs();
        Point<Fp2> total = lines.running_sums(columns, columns);
        for (u32 bit = 0; bit < column_bits; bit++) total = Point<Fp2>::twice(total);
        total.add(lines.running_sums(0, columns));
        return total;
    }

  private:
    static constexpr size_t BATCH = 1024;

    struct Pair {
        Affine<Fp2> point;  // one of the two, and in the end their sum
        Fp2 other_x, run, rise;
        u32 bucket;
    };
    // 1 / run is its conjugate over its norm, so only Fp needs inverting.
    struct Divisor {
        Complex<FpLanes> run;
        FpLanes norm, norms_before;
    };
    std::vector<Affine<Fp2>> buckets;
    std::vector<Pair> waiting, adding;
    std::vector<Divisor> divisors;

    // The same member of this pair and the ones after it.
    static INLINE Complex<FpLanes> load(const Fp2& member) {
        return {load_lanes(&member.real, sizeof(Pair)), load_lanes(&member.imaginary, sizeof(Pair))};
    }
    static INLINE void store(Fp2& member, const Complex<FpLanes>& lanes) {
        store_lanes(&member.real, sizeof(Pair), lanes.real);
        store_lanes(&member.imaginary, sizeof(Pair), lanes.imaginary);
    }

    Point<Fp2> running_sums(u32 first, u32 count) const {
        Point<Fp2> running = {}, total = {};
        while (count--) {
            running.add(buckets[first + count]);
            total.add(running);
        }
        return total;
    }

    void place(u32 bucket, const Affine<Fp2>& point) {
        if (point.is_infinity()) return;
        Affine<Fp2>& held = buckets[bucket];
        if (held.is_infinity()) {
            held = point;
            return;
        }
        Pair pair = {held, point.x, point.x - held.x, point.y - held.y, bucket};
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
        const size_t count = adding.size(), groups = (count + LANES - 1) / LANES;
        adding.resize(groups * LANES, Pair(adding[0]));  // idle lanes need something to invert
        divisors.resize(std::max(divisors.size(), groups));
        FpLanes product = FpLanes::one();
        for (size_t group = 0; group < groups; group++) {
            Divisor& divisor = divisors[group];
            divisor.run = load(adding[group * LANES].run);
            divisor.norm = divisor.run.norm();
            divisor.norms_before = product;
            product = product * divisor.norm;
        }
        FpLanes inverse = product.inverse();
        for (size_t group = groups; group--;) {
            Pair& pairs = adding[group * LANES];
            const Divisor& divisor = divisors[group];
            const auto slope = load(pairs.rise) * divisor.run.conjugate_times(inverse * divisor.norms_before);
            inverse = inverse * divisor.norm;
            const auto x = load(pairs.point.x), sum_x = slope.squared() - x - load(pairs.other_x);
            store(pairs.point.y, slope * (x - sum_x) - load(pairs.point.y));
            store(pairs.point.x, sum_x);
        }
        for (size_t i = 0; i < count; i++) place(adding[i].bucket, adding[i].point);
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
    in_background(BULK_NICENESS, windows, threads, [&](u64 window) {
        AffineBuckets buckets(1ull << bucket_bits);
        for (u64 i = 0; i < count; i++) {
            if (const int digit = digits[window * count + i])
                buckets.add(bucket_of(digit), {points[i].x, digit < 0 ? -points[i].y : points[i].y});
        }
        const Point<Fp2> total = buckets.weighted_sum();
        memcpy(window_sums + window * sizeof total, &total, sizeof total);
    });
}
