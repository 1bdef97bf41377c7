// Host threads.
#pragma once

#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

// Calls task(0) to task(count - 1), each once, on at most `threads` threads, the caller's among them.
template <class Task>
void parallel_for(size_t count, size_t threads, Task task) {
    std::atomic<size_t> next{0};
    auto work = [&] {
        for (size_t index; (index = next++) < count;) task(index);
    };
    std::vector<std::thread> helpers;
    try {
        while (helpers.size() + 1 < std::min(count, threads)) helpers.emplace_back(work);
    } catch (const std::system_error&) {
        // The process is at its thread limit: those that did start share the work.
    }
    work();
    for (auto& helper : helpers) helper.join();
}

// On a busy host the thread that feeds the GPU must win a core at once, and prep, which it may be waiting
// for, must come before the rest.
constexpr int PREP_NICENESS = 5, BULK_NICENESS = 12;

// A parallel_for at lower priority. Linux sets that by thread and never lets it be taken back, so the
// caller stays out of the work.
template <class Task>
void in_background([[maybe_unused]] int niceness, size_t count, size_t threads, Task task) {
    std::thread leader;
    try {
        leader = std::thread([&] {
#ifdef __linux__
            setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + niceness);
#endif
            parallel_for(count, threads, task);
        });
    } catch (const std::system_error&) {
        return parallel_for(count, 1, task);
    }
    leader.join();
}
