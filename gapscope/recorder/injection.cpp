// Appends a process's kernels and copies to an activity file. There are two ways in, at the end of this file.
// For `gapscope record`, the CUDA driver loads it into every process that has CUDA_INJECTION64_PATH set.
// `gapscope prove` loads it itself, and starts and stops it.
// Whatever goes wrong here, the program must run on.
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

#include "clock.hpp"
#include "cupti.hpp"
#include "lines.hpp"

#define EXPORT extern "C" __attribute__((visibility("default")))

namespace {

using std::string;
using std::to_string;
using Turn = std::lock_guard<std::timed_mutex>;

constexpr uint64_t TICK_NS = 100'000'000;
constexpr uint64_t SETTLE_NS = 2'000'000'000;  // for work that was under way when the recording ended
constexpr size_t MIN_BUFFER_BYTES = 1 << 10, MAX_BUFFER_BYTES = 1 << 20;
constexpr char TAKEN_OVER[] =
    "The program took CUPTI for itself, which ended the recording early. Turn the program's own profiler off.";
constexpr char CLOCK_WAS_SET[] =
    "The system clock was set, and this CUPTI times its records by that clock, so it can record no more.";

struct Recorder {
    cupti::Api api;
    pid_t pid = getpid();
    bool is_injected = false, has_cupti = false;
    pthread_t thread;
    string path;
    uint64_t origin_ns, from_ns, until_ns;  // on the monotonic clock
    RecordClock clock;
    PendingLines lines;

    std::timed_mutex turn;  // held by a tick, a start or an end, over the next five
    enum { WAITING, RECORDING, SETTLING, DONE } stage = DONE;
    uint64_t stopped_ns = 0;
    bool knows_gpus = false, can_write = true;
    string problem;  // the latest

    std::atomic<size_t> buffer_bytes{MIN_BUFFER_BYTES}, requested_bytes{0};
    std::atomic<long> buffers_out{0};
    std::atomic<bool> has_run_work{false};
};
Recorder *self;  // never freed: CUPTI may call back while the process exits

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

string since_origin(uint64_t at_ns) { return to_string(int64_t(at_ns - self->origin_ns)); }

void complain(const string &problem, const char *sequel = " The program runs on.") {
    self->problem = problem;
    self->lines.note("problem", one_field(problem));
    if (self->is_injected) write_all(STDERR_FILENO, "gapscope: " + problem + sequel + '\n');
}

// A program that starts the recorder itself is given the reason alone, and says what follows from it.
void fail_to_start(const string &reason) {
    self->stage = Recorder::DONE;
    complain(self->is_injected ? "GPU activity is not recorded: " + reason : reason);
}

string reason(int result) {
    if (result == cupti::ALREADY_IN_USE) return "CUPTI is already in use. Stop the other profiler or debugger.";
    const char *text = nullptr;
    self->api.describe(result, &text);
    return "CUPTI failed with " + (text ? text : "error " + to_string(result)) +
           ". Install the gapscope extra (cuda12 or cuda13) that matches the CUDA version in nvidia-smi.";
}

void give_buffer(uint8_t **buffer, size_t *size, size_t *max_records) {
    size_t bytes = self->buffer_bytes;
    *buffer = static_cast<uint8_t *>(calloc(1, bytes));
    *size = *buffer ? bytes : 0;  // CUPTI then counts what it drops
    *max_records = 0;
    self->requested_bytes += *size;
    self->buffers_out += bool(*buffer);
    self->has_run_work = true;
}

void take_buffer(void *, uint32_t, uint8_t *buffer, size_t, size_t used) {
    if (!buffer) return;
    try {
        int64_t offset_ns;
        const bool is_placed = self->clock.read_offset(offset_ns);
        for (void *record = nullptr; self->api.next_record(buffer, used, &record) == cupti::SUCCESS;) {
            if (is_placed) self->lines.add_record(record, offset_ns - self->origin_ns);
            else self->lines.add_dropped(1);
        }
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
        self->lines.note("gpu", to_string(device) + '\t' + uuid + '\t' + bus + '\t' + one_field(name));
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
    string batch = self->lines.take();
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

bool is_clock_steady() {
    int64_t offset_ns;
    return self->clock.read_offset(offset_ns);
}

void start_recording() {
    if (!is_clock_steady()) return fail_to_start(CLOCK_WAS_SET);
    for (auto kind : cupti::KINDS) {
        if (int result = self->api.enable(kind)) {
            stop_recording();
            return fail_to_start(reason(result));
        }
    }
    self->stage = Recorder::RECORDING;
    self->lines.note("start", since_origin(now_ns()));
}

void collect(uint32_t flags) {
    size_t dropped = 0;
    if (self->has_run_work && !self->knows_gpus) note_gpus();  // the driver has started by then
    self->api.flush(flags);
    if (self->api.take_dropped(nullptr, 0, &dropped) == cupti::SUCCESS) self->lines.add_dropped(dropped);
    if (!is_clock_steady() && self->problem.empty()) complain(CLOCK_WAS_SET);
}

void finish() {
    self->lines.note("stop", since_origin(self->stopped_ns));
    self->stage = Recorder::DONE;
}

bool tick() {
    Turn held(self->turn);
    if (self->stage == Recorder::WAITING && !is_clock_steady()) fail_to_start(CLOCK_WAS_SET);
    if (self->stage == Recorder::WAITING && now_ns() >= self->from_ns) start_recording();
    if (self->stage == Recorder::RECORDING && now_ns() >= self->until_ns) stop_recording();
    if (self->stage == Recorder::RECORDING || self->stage == Recorder::SETTLING) collect(0);
    if (self->stage == Recorder::RECORDING && !self->problem.empty()) stop_recording();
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

// Ends the recording without waiting for work that is under way. The caller holds the turn.
void end_now() {
    if (self->stage == Recorder::RECORDING) self->stopped_ns = now_ns();
    if (self->stage == Recorder::RECORDING || self->stage == Recorder::SETTLING) {
        collect(cupti::FLUSH_FORCED);
        if (self->buffers_out > 0) complain(TAKEN_OVER, "");  // the buffers went to another client's callbacks
        else finish();
    }
    self->stage = Recorder::DONE;
    save();
}

void at_exit() {
    if (getpid() != self->pid) return;  // a forked child has its parent's records, and no CUDA
    if (!self->turn.try_lock_for(std::chrono::seconds(2))) return;
    try {
        end_now();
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
        if (!result) result = self->api.set_buffers(give_buffer, take_buffer);
        if (!result) {
            self->clock.attach(self->api);
            self->has_cupti = true;
            return "";
        }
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
    int error = pthread_create(&self->thread, nullptr, keep_ticking, nullptr);
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    return error ? string("cannot start a thread: ") + strerror(error) + "." : "";
}

// Returns whether the thread runs. It ends when the stage is DONE.
bool begin(const char *path, const char *libraries, uint64_t origin_ns, uint64_t from_ns, uint64_t until_ns) {
    Turn held(self->turn);
    self->path = path;
    self->origin_ns = origin_ns, self->from_ns = from_ns, self->until_ns = until_ns;
    self->stage = Recorder::WAITING;
    self->knows_gpus = false, self->can_write = true;
    self->problem.clear();
    self->lines.forget_names();
    string problem = self->has_cupti ? "" : claim_cupti(libraries);
    if (problem.empty()) problem = start_thread();
    if (!problem.empty()) fail_to_start(problem);
    else if (now_ns() >= from_ns) start_recording();
    save();
    return problem.empty();
}

void begin_from_environment() {
    const char *path = getenv("GAPSCOPE_RECORD_FILE"), *libraries = getenv("GAPSCOPE_RECORD_CUPTI");
    const char *times = getenv("GAPSCOPE_RECORD_TIMES");
    unsigned long long origin_ns, from_ns, until_ns;
    if (!path || !libraries || !times || sscanf(times, "%llu %llu %llu", &origin_ns, &from_ns, &until_ns) != 3) return;
    if (self || now_ns() >= until_ns) return;
    self = new Recorder;
    self->is_injected = true;
    if (!begin(path, libraries, origin_ns, from_ns, until_ns)) return;
    pthread_detach(self->thread);
    atexit(at_exit);
}

}  // namespace

// The driver calls this when CUDA starts.
EXPORT int InitializeInjection() {
    static std::atomic_flag has_begun = ATOMIC_FLAG_INIT;
    try {
        if (!has_begun.test_and_set()) begin_from_environment();
    } catch (const std::exception &) {
    }
    return 1;
}

// Ends a recording that `gapscope_start` began, and returns what went wrong in it, or an empty string.
// The caller first waits for the GPU to finish its work.
EXPORT const char *gapscope_stop() try {
    {
        Turn held(self->turn);
        end_now();
        for (auto kind : cupti::KINDS) self->api.disable(kind);
    }
    pthread_join(self->thread, nullptr);
    return self->problem.c_str();
} catch (const std::exception &) {
    return "The host ran out of memory.";
}

// Records this process into `path`, which exists. Returns why it cannot, or an empty string.
EXPORT const char *gapscope_start(const char *path, const char *libraries, uint64_t origin_ns) try {
    if (self && self->is_injected) return "`gapscope record` is already recording this process.";
    if (!self) self = new Recorder;
    if (!begin(path, libraries, origin_ns, 0, UINT64_MAX)) return self->problem.c_str();
    {
        Turn held(self->turn);
        if (self->problem.empty()) return "";
    }
    return gapscope_stop();
} catch (const std::exception &) {
    return "The host ran out of memory.";
}
