// Host threads.
#pragma once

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
