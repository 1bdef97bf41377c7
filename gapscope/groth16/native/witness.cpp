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
constexpr u64 PREFETCH_VARIABLES = 128;

template <class T>
INLINE void prefetch(const T* point) {
    for (u64 at = 0; at < sizeof(T); at += 32) __builtin_prefetch((const char*)point + at);
}

void scan_words(Scan& scan, const Fr* witness, u64 first_word, u64 end_word) {
    std::vector<u64> large;
    for (u64 word = first_word; word < end_word && word * 64 < scan.count; word++) {
        u64 ones = 0, zeros = 0;
        const u64 members = std::min<u64>(64, scan.count - word * 64);
        for (u64 bit = 0; bit < members; bit++) {
            const Fr& value = witness[scan.first + (word * 64 + bit) * scan.stride];
            __builtin_prefetch(&value + PREFETCH_VARIABLES);
            ones |= u64(value == Fr::one()) << bit;
            zeros |= u64(value.is_zero()) << bit;
        }
        scan.ones[word] = ones;
        for (u64 rest = ~(ones | zeros) & ~0ull >> (64 - members); rest; rest &= rest - 1) {
            large.push_back(word * 64 + __builtin_ctzll(rest));
            prefetch(scan.g1 + large.back());
            if (scan.g2) prefetch(scan.g2 + large.back());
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

// Both methods of synthesis draw from `random` in the same order, and so make the same witness.
bool free_bit(Random& random, u64 variable) { return variable == 0 || random.word() % 2; }

// Works out every value in the field, as a prover that knows only the constraints has to.
void evaluate(Fr* witness, Fr* a, Fr* b, Fr* c, u64 variables, Random random) {
    Fr large;
    for (u64 i = 0; i < variables; i++) {
        const u32 place = i % GADGET_SIZE;
        if (place == 0) large = random.element();
        const auto [gate, partner_place] = constraint_at(place);
        const Fr& partner = witness[i - place + partner_place];
        Fr &own = witness[i], in_a, in_b, in_c;
        if (gate == Gate::BIT) {
            own = in_a = in_b = in_c = free_bit(random, i) ? Fr::one() : Fr::zero();
        } else if (gate == Gate::XOR) {
            own = (witness[i - 1] - partner).squared();
            in_a = own + own;
            in_b = partner;
            in_c = own + partner - witness[i - 1];
        } else {
            own = in_a = place == partner_place ? large : witness[i - 1] * partner;
            in_b = gate == Gate::POWER ? partner : Fr::zero();
            in_c = own * in_b;
        }
        store_uncached(a + i, in_a);
        store_uncached(b + i, in_b);
        store_uncached(c + i, in_c);
    }
}

// Works out a gadget in small integers, which are places in a table of its few distinct values.
void look_up(Fr* witness, Fr* a, Fr* b, Fr* c, u64 variables, Random random) {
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
                own[place] = free_bit(random, gadget + place);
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
}

}  // namespace

// Fills the witness, and each constraint's values of A, B and C. Variable 0 is the constant one.
extern "C" void synthesise(Fr* witness, Fr* a, Fr* b, Fr* c, u64 variables, u64 seed, u64 evaluated) {
    in_background(BULK_NICENESS, 1, 1, [&](u64) {
        (evaluated ? evaluate : look_up)(witness, a, b, c, variables, Random{seed});
        std::atomic_thread_fence(std::memory_order_seq_cst);  // the card's copy engine reads these next
    });
}

// For each MSM: a bitmap of the ones, and the scalars that are neither zero nor one, beside their points.
extern "C" void split_witness(Scan* scans, u64 scan_count, const Fr* witness, u64 variables, u64 threads) {
    const u64 slices = (variables + SLICE_VARIABLES - 1) / SLICE_VARIABLES;
    in_background(PREP_NICENESS, slices, threads, [&](u64 slice) {
        for (Scan* scan = scans; scan < scans + scan_count; scan++) {
            const u64 words = SLICE_VARIABLES / 64 / scan->stride;
            scan_words(*scan, witness, slice * words, (slice + 1) * words);
        }
    });
}
