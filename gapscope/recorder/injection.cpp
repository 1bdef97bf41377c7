// The CUDA driver loads this into every process that starts CUDA with CUDA_INJECTION64_PATH set.
// It appends that process's kernels and copies to the file that evidence/traces/recording.py describes.
// Whatever goes wrong here, the program must run on.
#include <cxxabi.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <mutex>
#include <string>
#include <unordered_set>

#include "cupti.hpp"

namespace {

using std::string;
using std::to_string;
using Lock = std::lock_guard<std::mutex>;

constexpr uint64_t TICK_NS = 100'000'000;
constexpr uint64_t SETTLE_NS = 2'000'000'000;  // for work that was under way when the recording ended
constexpr size_t MIN_BUFFER_BYTES = 1 << 10, MAX_BUFFER_BYTES = 1 << 20;
constexpr size_t MAX_PENDING_BYTES = 64 << 20;  // a stuck disk must not use up the program's memory
constexpr char TAKEN_OVER[] =
    "The program took CUPTI for itself, which ended the recording early. Turn the program's own profiler off.";

struct Recorder {
    cupti::Api api;
    pid_t pid = getpid();
    string path;
    uint64_t origin_ns, from_ns, until_ns;  // on the monotonic clock

    std::timed_mutex turn;  // held by a tick or by the exit handler, over the next four
    enum { WAITING, RECORDING, SETTLING, DONE } stage = WAITING;
    uint64_t stopped_ns = 0;
    bool knows_gpus = false, can_write = true;

    std::mutex lock;  // over the next three; never held during a call to CUPTI that can block
    string pending;
    std::unordered_set<uint64_t> named;
    size_t dropped = 0;

    std::atomic<size_t> buffer_bytes{MIN_BUFFER_BYTES}, requested_bytes{0};
    std::atomic<long> buffers_out{0};
    std::atomic<bool> has_run_work{false};
};
Recorder *self;  // never freed: CUPTI may call back while the process exits

uint64_t now_ns() {
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1'000'000'000ull + now.tv_nsec;
}

// Returns errno, or 0. A closed pipe or a file size limit would otherwise kill the program.
int write_all(int file, const string &text) {
    sigset_t fatal, before;
    sigemptyset(&fatal);
    sigaddset(&fatal, SIGPIPE);
    sigaddset(&fatal, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &fatal, &before);
    int error = 0;
    for (size_t done = 0; done < text.size() && !error;) {
        ssize_t count = write(file, text.data() + done, text.size() - done);
        if (count >= 0) done += count;
        else if (errno != EINTR) error = errno;
    }
    const timespec no_wait{};
    if (error == EPIPE || error == EFBIG) sigtimedwait(&fatal, nullptr, &no_wait);
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    return error;
}

string one_field(string text) {
    std::replace_if(text.begin(), text.end(), [](unsigned char letter) { return letter < ' '; }, ' ');
    return text;
}

string since_origin(uint64_t at_ns) { return to_string(int64_t(at_ns - self->origin_ns)); }
string note_line(const char *what, const string &fields) {
    return string("#") + what + '\t' + to_string(self->pid) + '\t' + fields + '\n';
}

void note(const char *what, const string &fields) {
    Lock held(self->lock);
    self->pending += note_line(what, fields);
}

void complain(const string &problem) {
    note("problem", one_field(problem));
    write_all(STDERR_FILENO, "gapscope: " + problem + " The program runs on.\n");
}

string reason(int result) {
    if (result == cupti::ALREADY_IN_USE) return "CUPTI is already in use. Stop the other profiler or debugger.";
    const char *text = nullptr;
    self->api.describe(result, &text);
    return "CUPTI failed with " + (text ? text : "error " + to_string(result)) +
           ". Install the gapscope extra (cuda12 or cuda13) that matches the CUDA version in nvidia-smi.";
}

// A name can be a kilobyte long, so it is written once, and records give its hash.
string name_key(const char *mangled) {
    uint64_t hash = 0xcbf29ce484222325;  // FNV-1a
    for (const char *letter = mangled; *letter; letter++) hash = (hash ^ uint8_t(*letter)) * 0x100000001b3;
    char key[17];
    snprintf(key, sizeof key, "%016llx", static_cast<unsigned long long>(hash));
    if (self->named.insert(hash).second) {
        char *plain = strncmp(mangled, "_Z", 2) ? nullptr : abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr);
        self->pending += note_line("name", string(key) + '\t' + one_field(plain ? plain : mangled));
        free(plain);
    }
    return key;
}

template <typename Record>
void add(const Record &record, const char *kind, uint64_t bytes, uint8_t host_memory, const char *name) {
    if (!record.start_ns || record.end_ns < record.start_ns || self->pending.size() > MAX_PENDING_BYTES) {
        self->dropped++;
        return;
    }
    const char *memory = host_memory == cupti::PINNED ? "pinned" : host_memory == cupti::PAGEABLE ? "pageable" : "";
    string key = name ? name_key(name) : "";
    char line[160];
    snprintf(line, sizeof line, "%lld\t%lld\t%d\t%u\t%s\t%llu\t%s\t%s\n",
             static_cast<long long>(record.start_ns - self->origin_ns),
             static_cast<long long>(record.end_ns - self->origin_ns), self->pid, record.device, key.c_str(),
             static_cast<unsigned long long>(bytes), memory, kind);
    self->pending += line;
}

void add_record(const void *record) {
    using namespace cupti;
    const auto &copy = *static_cast<const Transfer *>(record);
    if (copy.kind == KERNEL) {
        const auto &kernel = *static_cast<const Kernel *>(record);
        add(kernel, "kernel", 0, 0, kernel.name);
    } else if (copy.kind == MEMSET) {
        add(copy, "memset", copy.bytes, 0, nullptr);
    } else if ((copy.kind != COPY && copy.kind != PEER_COPY) || copy.direction == HOST_TO_HOST) {
        return;
    } else if (copy.direction == HOST_TO_DEVICE || copy.direction == HOST_TO_ARRAY) {
        add(copy, "h2d", copy.bytes, copy.source, nullptr);
    } else if (copy.direction == DEVICE_TO_HOST || copy.direction == ARRAY_TO_HOST) {
        add(copy, "d2h", copy.bytes, copy.target, nullptr);
    } else {
        add(copy, "d2d", copy.bytes, 0, nullptr);
    }
}

void give_buffer(uint8_t **buffer, size_t *size, size_t *max_records) {
    size_t wanted = self->buffer_bytes;
    *buffer = static_cast<uint8_t *>(calloc(1, wanted));
    *size = *buffer ? wanted : 0;  // CUPTI then counts what it drops
    *max_records = 0;
    self->requested_bytes += *size;
    self->buffers_out += bool(*buffer);
    self->has_run_work = true;
}

void take_buffer(void *, uint32_t, uint8_t *buffer, size_t, size_t used) {
    if (!buffer) return;
    try {
        Lock held(self->lock);
        for (void *record = nullptr; self->api.next_record(buffer, used, &record) == cupti::SUCCESS;)
            add_record(record);
    } catch (const std::exception &) {  // out of memory
    }
    free(buffer);
    self->buffers_out--;
}

// CUPTI keeps a buffer while any record in it is unfinished, which on a busy card is until it is
// full. So a buffer is sized to fill in about a tick, and little is lost if the process is killed.
void resize_buffers() {
    size_t size = self->buffer_bytes, requested = self->requested_bytes.exchange(0);
    size = requested > 4 * size ? requested / 4 : requested <= size ? size / 2 : size;
    self->buffer_bytes = std::clamp(size & ~size_t(255), MIN_BUFFER_BYTES, MAX_BUFFER_BYTES);
}

void note_gpus() {
    cupti::Driver driver;
    int count = 0;
    self->knows_gpus = true;
    if (!driver.load() || driver.count(&count)) return;
    for (int device = 0; device < count; device++) {
        char name[256] = "", bus[32] = "", uuid[33] = "";
        uint8_t bytes[16];
        driver.name(name, sizeof name - 1, device);
        driver.bus(bus, sizeof bus - 1, device);
        if (!driver.uuid(bytes, device))
            for (int at = 0; at < 16; at++) snprintf(uuid + 2 * at, 3, "%02x", bytes[at]);
        note("gpu", to_string(device) + '\t' + uuid + '\t' + bus + '\t' + one_field(name));
    }
}

void stop_recording() {
    for (auto kind : cupti::KINDS) self->api.disable(kind);
    self->stopped_ns = now_ns();
    self->stage = Recorder::SETTLING;
}

// The file is opened each time, because a daemon may close descriptors that it does not know.
// Each batch starts a new line, in case another process was killed in the middle of one.
void save() {
    string batch;
    {
        Lock held(self->lock);
        if (self->dropped) self->pending += note_line("dropped", to_string(self->dropped));
        self->dropped = 0;
        batch.swap(self->pending);
    }
    if (batch.empty() || !self->can_write) return;
    int file = open(self->path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
    int error = file < 0 ? errno : write_all(file, '\n' + batch);
    if (file >= 0) close(file);
    if (!error) return;
    self->can_write = false;
    if (self->stage == Recorder::RECORDING) stop_recording();
    if (self->stage == Recorder::WAITING) self->stage = Recorder::DONE;
    complain("cannot write " + self->path + ": " + strerror(error) + ". The recording ends here.");
}

void start_recording() {
    for (auto kind : cupti::KINDS) {
        if (int result = self->api.enable(kind)) {
            stop_recording();
            self->stage = Recorder::DONE;
            return complain("GPU activity is not recorded: " + reason(result));
        }
    }
    self->stage = Recorder::RECORDING;
    note("start", since_origin(now_ns()));
}

void collect(uint32_t flags) {
    size_t dropped = 0;
    if (self->has_run_work && !self->knows_gpus) note_gpus();  // the driver has started by then
    self->api.flush(flags);
    if (self->api.take_dropped(nullptr, 0, &dropped) != cupti::SUCCESS) return;
    Lock held(self->lock);
    self->dropped += dropped;
}

void finish() {
    note("stop", since_origin(self->stopped_ns));
    self->stage = Recorder::DONE;
}

bool tick() {
    std::lock_guard<std::timed_mutex> held(self->turn);
    if (self->stage == Recorder::WAITING && now_ns() >= self->from_ns) start_recording();
    if (self->stage == Recorder::RECORDING && now_ns() >= self->until_ns) stop_recording();
    if (self->stage == Recorder::RECORDING || self->stage == Recorder::SETTLING) collect(0);
    if (self->stage == Recorder::SETTLING && (self->buffers_out <= 0 || now_ns() > self->stopped_ns + SETTLE_NS))
        finish();
    resize_buffers();
    save();
    return self->stage != Recorder::DONE;
}

void *keep_ticking(void *) {
    const timespec pause{0, TICK_NS};
    try {
        do nanosleep(&pause, nullptr);
        while (tick());
    } catch (const std::exception &) {
    }
    return nullptr;
}

void at_exit() {
    if (getpid() != self->pid) return;  // a forked child has its parent's records, and no CUDA
    if (!self->turn.try_lock_for(std::chrono::seconds(2))) return;
    try {
        if (self->stage == Recorder::RECORDING) self->stopped_ns = now_ns();
        if (self->stage == Recorder::RECORDING || self->stage == Recorder::SETTLING) {
            collect(cupti::FLUSH_FORCED);
            if (self->buffers_out > 0) {  // they went to another client's callbacks
                note("problem", TAKEN_OVER);
                write_all(STDERR_FILENO, string("gapscope: ") + TAKEN_OVER + '\n');
            } else {
                finish();
            }
        }
        self->stage = Recorder::DONE;
        save();
    } catch (const std::exception &) {
    }
    self->turn.unlock();
}

// Takes the first of the libraries, one on each line, that works. Returns why none does, or nothing.
string claim_cupti(const string &libraries) {
    string problem;
    for (size_t start = 0, end; start < libraries.size(); start = end + 1) {
        end = std::min(libraries.find('\n', start), libraries.size());
        string path = libraries.substr(start, end - start);
        if (!self->api.load(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL))) {
            problem = path + " is not a CUPTI library that loads here. Install gapscope's cuda12 or cuda13 extra.";
            continue;
        }
        void *subscriber;  // subscribing is how CUPTI's clients tell each other that it is taken
        int result = self->api.subscribe(&subscriber, [](void *, int, uint32_t, const void *) {}, nullptr);
        if (!result) result = self->api.set_clock(now_ns);
        if (!result) result = self->api.set_buffers(give_buffer, take_buffer);
        if (!result) return "";
        problem = reason(result);
        if (result == cupti::ALREADY_IN_USE) break;
    }
    return problem;
}

// The thread blocks every signal, so that the program's own threads get them all.
string start_thread() {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    int error = pthread_create(&thread, nullptr, keep_ticking, nullptr);
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    if (error) return string("cannot start a thread: ") + strerror(error) + ".";
    pthread_detach(thread);
    return "";
}

void begin() {
    const char *path = getenv("GAPSCOPE_RECORD_FILE"), *libraries = getenv("GAPSCOPE_RECORD_CUPTI");
    const char *times = getenv("GAPSCOPE_RECORD_TIMES");
    unsigned long long origin_ns, from_ns, until_ns;
    if (!path || !libraries || !times || sscanf(times, "%llu %llu %llu", &origin_ns, &from_ns, &until_ns) != 3) return;
    if (now_ns() >= until_ns) return;
    self = new Recorder;
    self->path = path;
    self->origin_ns = origin_ns, self->from_ns = from_ns, self->until_ns = until_ns;
    std::lock_guard<std::timed_mutex> held(self->turn);
    string problem = claim_cupti(libraries);
    if (problem.empty()) problem = start_thread();
    if (!problem.empty()) {
        complain("GPU activity is not recorded: " + problem);
    } else {
        atexit(at_exit);
        if (now_ns() >= from_ns) start_recording();
    }
    save();
}

}  // namespace

extern "C" __attribute__((visibility("default"))) int InitializeInjection() {
    static std::atomic_flag has_begun = ATOMIC_FLAG_INIT;
    try {
        if (!has_begun.test_and_set()) begin();
    } catch (const std::exception &) {
    }
    return 1;
}
