// The lines of the activity file, which evidence/traces/recording.py describes, until they are written.
#pragma once

#include <cxxabi.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <string>
#include <unordered_set>

#include "cupti.hpp"

inline std::string one_field(std::string text) {
    std::replace_if(text.begin(), text.end(), [](unsigned char letter) { return letter < ' '; }, ' ');
    return text;
}

// Any thread may call these.
class PendingLines {
  public:
    void note(const char *what, const std::string &fields) {
        Lock held(lock);
        append_note(what, fields);
    }

    // `shift_ns` takes the record's times to the file's clock.
    void add_record(const void *record, int64_t shift_ns) {
        using namespace cupti;
        Lock held(lock);
        const auto &copy = *static_cast<const Transfer *>(record);
        if (copy.kind == KERNEL) {
            const auto &kernel = *static_cast<const Kernel *>(record);
            append(kernel, shift_ns, "kernel", 0, 0, kernel.name);
        } else if (copy.kind == MEMSET) {
            append(copy, shift_ns, "memset", copy.bytes, 0, nullptr);
        } else if ((copy.kind != COPY && copy.kind != PEER_COPY) || copy.direction == HOST_TO_HOST) {
            return;
        } else if (copy.direction == HOST_TO_DEVICE || copy.direction == HOST_TO_ARRAY) {
            append(copy, shift_ns, "h2d", copy.bytes, copy.source, nullptr);
        } else if (copy.direction == DEVICE_TO_HOST || copy.direction == ARRAY_TO_HOST) {
            append(copy, shift_ns, "d2h", copy.bytes, copy.target, nullptr);
        } else {
            append(copy, shift_ns, "d2d", copy.bytes, 0, nullptr);
        }
    }

    void add_dropped(size_t count) {
        Lock held(lock);
        dropped += count;
    }

    std::string take() {
        Lock held(lock);
        if (dropped) append_note("dropped", std::to_string(dropped));
        dropped = 0;
        std::string taken;
        taken.swap(text);
        return taken;
    }

    // A new file has to be given each kernel's name again.
    void forget_names() {
        Lock held(lock);
        named.clear();
    }

  private:
    using Lock = std::lock_guard<std::mutex>;
    static constexpr size_t MAX_BYTES = 64 << 20;  // a stuck disk must not use up the program's memory

    void append_note(const char *what, const std::string &fields) {
        text += std::string("#") + what + '\t' + std::to_string(pid) + '\t' + fields + '\n';
    }

    // A name can be a kilobyte long, so it is written once, and records give its hash.
    std::string name_key(const char *mangled) {
        uint64_t hash = 0xcbf29ce484222325;  // FNV-1a
        for (const char *letter = mangled; *letter; letter++) hash = (hash ^ uint8_t(*letter)) * 0x100000001b3;
        char key[17];
        snprintf(key, sizeof key, "%016llx", static_cast<unsigned long long>(hash));
        if (named.insert(hash).second) {
            char *plain = strncmp(mangled, "_Z", 2) ? nullptr : abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr);
            append_note("name", std::string(key) + '\t' + one_field(plain ? plain : mangled));
            free(plain);
        }
        return key;
    }

    template <typename Record>
    void append(const Record &record, int64_t shift_ns, const char *kind, uint64_t bytes, uint8_t host_memory,
                const char *name) {
        if (!record.start_ns || record.end_ns < record.start_ns || text.size() > MAX_BYTES) {
            dropped++;
            return;
        }
        const char *memory = host_memory == cupti::PINNED ? "pinned" : host_memory == cupti::PAGEABLE ? "pageable" : "";
        std::string key = name ? name_key(name) : "";
        char line[160];
        snprintf(line, sizeof line, "%lld\t%lld\t%d\t%u\t%s\t%llu\t%s\t%s\n",
                 static_cast<long long>(record.start_ns + shift_ns), static_cast<long long>(record.end_ns + shift_ns),
                 pid, record.device, key.c_str(), static_cast<unsigned long long>(bytes), memory, kind);
        text += line;
    }

    const pid_t pid = getpid();
    std::mutex lock;  // over the next three
    std::string text;
    std::unordered_set<uint64_t> named;
    size_t dropped = 0;
};
