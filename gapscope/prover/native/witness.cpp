// The CPU's work on a witness: synthesis, and the prep scan.
#include <cstring>

#include "circuit.hpp"
#include "curve.hpp"

namespace {

// SplitMix64. The witness only has to differ from one partition to the next.
struct Random {
    u64 state;

    u64 word() {
        u64 mixed = state += 0x9e3779b97f4a7c15;
        mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9;
        mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111eb;
        return mixed ^ mixed >> 31;
    }
    Fr element() {
        const u64 words[] = {word(), word(), word(), word() >> 2};
        Fr value;
        memcpy(&value, words, sizeof value);
        return value;
    }
};

// A vector is far larger than the cache, so reading its lines in before writing them would be wasted.
INLINE void store_uncached(Fr* target, const Fr& value) {
#ifdef __x86_64__
    for (int half = 0; half < 2; half++)
        _mm_stream_si128((__m128i*)target + half, ((const __m128i*)&value)[half]);
#else
    *target = value;
#endif
}

// The variables that one MSM reads, and where the scan puts what it finds. Mirrored in witness.py.
struct Scan {
    u64 first, stride, count;
    const Affine<Fp>* g1;
    const Affine<Fp2>* g2;  // null except in B
    u64* ones;
    u64 capacity;
    Fr* tail_scalars;
    Affine<Fp>* tail_g1;
    Affine<Fp2>* tail_g2;
    u64 found;
};

constexpr u64 SLICE_VARIABLES = 1 << 14;  // each MSM scans a slice while it is still in the cache

void scan_words(Scan& scan, const Fr* witness, u64 first_word, u64 end_word) {
    std::vector<u64> large;
    for (u64 word = first_word; word < end_word && word * 64 < scan.count; word++) {
        u64 ones = 0, zeros = 0;
        const u64 members = std::min<u64>(64, scan.count - word * 64);
        for (u64 bit = 0; bit < members; bit++) {
            const Fr& value = witness[scan.first + (word * 64 + bit) * scan.stride];
            ones |= u64(value == Fr::one()) << bit;
            zeros |= u64(value.is_zero()) << bit;
        }
        scan.ones[word] = ones;
        for (u64 rest = ~(ones | zeros) & ~0ull >> (64 - members); rest; rest &= rest - 1) {
            large.push_back(word * 64 + __builtin_ctzll(rest));
            __builtin_prefetch(&scan.g1[large.back()]);
        }
    }
    u64 place = __atomic_fetch_add(&scan.found, large.size(), __ATOMIC_RELAXED);
    if (place + large.size() > scan.capacity) return;  // the caller sees it in `found`
    for (const u64 index : large) {
        scan.tail_scalars[place] = witness[scan.first + index * scan.stride].plain();
        scan.tail_g1[place] = scan.g1[index];
        if (scan.g2) scan.tail_g2[place] = scan.g2[index];
        place++;
    }
}

}  // namespace

// Fills the witness, and each constraint's values of A, B and C. Variable 0 is the constant one.
extern "C" void synthesise(Fr* witness, Fr* a, Fr* b, Fr* c, u64 variables, u64 seed) {
    Random random = {seed};
    // A gadget's values are worked out as places in this table, to which the large ones are added.
    constexpr u32 LARGE = 3;
    Fr values[LARGE + GROUP_SIZE] = {Fr::zero(), Fr::one(), Fr::one() + Fr::one()};
    Constraint constraints[GADGET_SIZE];
    for (u32 place = 0; place < GADGET_SIZE; place++) constraints[place] = constraint_at(place);

    for (u64 gadget = 0; gadget < variables; gadget += GADGET_SIZE) {
        values[LARGE] = random.element();
        for (u32 i = 1; i < GROUP_SIZE; i++) values[LARGE + i] = values[LARGE + i - 1] * values[LARGE];
        const u32 size = std::min<u64>(GADGET_SIZE, variables - gadget);
        unsigned char own[GADGET_SIZE], in_a[GADGET_SIZE], in_b[GADGET_SIZE], in_c[GADGET_SIZE];
        for (u32 place = 0; place < size; place++) {
            const auto [gate, partner] = constraints[place];
            if (gate == Gate::BIT) {
                own[place] = gadget + place == 0 || random.word() % 2;
                in_a[place] = in_b[place] = in_c[place] = own[place];
            } else if (gate == Gate::XOR) {
                own[place] = own[place - 1] ^ own[partner];
                in_a[place] = 2 * own[place];
                in_b[place] = own[partner];
                in_c[place] = own[place] + own[partner] - own[place - 1];
            } else {
                own[place] = in_a[place] = LARGE + place - partner;
                in_b[place] = gate == Gate::POWER ? LARGE : 0;
                in_c[place] = gate == Gate::POWER ? own[place] + 1 : 0;
            }
        }
        for (const auto& [vector, picks] : {std::pair(witness, own), {a, in_a}, {b, in_b}, {c, in_c}}) {
            for (u32 place = 0; place < size; place++)
                store_uncached(vector + gadget + place, values[picks[place]]);
        }
    }
    std::atomic_thread_fence(std::memory_order_seq_cst);  // the card's copy engine reads these next
}

// For each MSM: a bitmap of the ones, and the scalars that are neither zero nor one, beside their points.
extern "C" void split_witness(Scan* scans, u64 scan_count, const Fr* witness, u64 variables, u64 threads) {
    parallel_for((variables + SLICE_VARIABLES - 1) / SLICE_VARIABLES, threads, [&](u64 slice) {
        for (Scan* scan = scans; scan < scans + scan_count; scan++) {
            const u64 words = SLICE_VARIABLES / 64 / scan->stride;
            scan_words(*scan, witness, slice * words, (slice + 1) * words);
        }
    });
}
