// Putting CUPTI's timestamps on the monotonic clock.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <ctime>
#include <mutex>

#include "cupti.hpp"

inline uint64_t read_clock_ns(clockid_t clock) {
    timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1'000'000'000ull + now.tv_nsec;
}

inline uint64_t now_ns() { return read_clock_ns(CLOCK_MONOTONIC); }

// Through its timestamp callback, CUPTI stamps records with the monotonic clock itself. NVIDIA means to
// withdraw that callback. Without it CUPTI uses the wall clock, so the offset between the two is measured.
class RecordClock {
  public:
    void attach(const cupti::Api &api) {
        cupti_time = api.timestamp;
        has_callback = api.set_clock && api.set_clock(now_ns) == cupti::SUCCESS;
        last_offset_ns = measure_offset_ns();
        last_read_ns = now_ns();
    }

    // Gives what to add to a record's times. Returns false for good once the wall clock has been set: CUPTI
    // spreads such a jump over all the time since it started, which stretches every later record.
    bool read_offset(int64_t &offset_ns) {
        std::lock_guard<std::mutex> held(lock);
        offset_ns = measure_offset_ns();
        const int64_t allowed_ns = MAX_JITTER_NS + (now_ns() - last_read_ns) / ELAPSED_PER_DRIFT;
        has_jumped |= std::llabs(offset_ns - last_offset_ns) > allowed_ns;
        last_offset_ns = offset_ns;
        last_read_ns = now_ns();
        return !has_jumped;
    }

  private:
    static constexpr int64_t MAX_JITTER_NS = 1'000'000;
    static constexpr int64_t ELAPSED_PER_DRIFT = 1000;  // NTP slews a clock by at most half of this rate
    static constexpr int READINGS = 5;                  // the quickest counts, as the thread may be interrupted

    // CUPTI's own call is asked first, because under WSL its clock is not the wall clock.
    uint64_t cupti_now_ns() const {
        uint64_t at_ns;
        return cupti_time && cupti_time(&at_ns) == cupti::SUCCESS ? at_ns : read_clock_ns(CLOCK_REALTIME);
    }

    int64_t measure_offset_ns() const {
        if (has_callback) return 0;
        int64_t offset_ns = 0;
        uint64_t quickest_ns = UINT64_MAX;
        for (int reading = 0; reading < READINGS; reading++) {
            uint64_t before_ns = now_ns(), stamp_ns = cupti_now_ns(), took_ns = now_ns() - before_ns;
            if (took_ns >= quickest_ns) continue;
            quickest_ns = took_ns;
            offset_ns = before_ns + took_ns / 2 - stamp_ns;
        }
        return offset_ns;
    }

    int (*cupti_time)(uint64_t *) = nullptr;
    bool has_callback = false;
    std::mutex lock;  // over the next three
    int64_t last_offset_ns = 0;
    uint64_t last_read_ns = 0;
    bool has_jumped = false;
};
