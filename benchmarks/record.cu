// A plain CUDA program for benchmarks/record.py: record.cu ROUNDS KERNEL_US [kill | copies]
// Each round launches ten kernels that spin for a known time. It prints what a recording should hold.
#include <signal.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#define CHECK(call) \
    if (cudaError_t error = (call)) return fprintf(stderr, "%s\n", cudaGetErrorString(error)), 1

template <int Unused>
__global__ void spin(unsigned long long ns) {
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %globaltimer;" : "=l"(start));
    do asm volatile("mov.u64 %0, %globaltimer;" : "=l"(now));
    while (now - start < ns);
}

static double unix_s() {
    return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

int main(int count, char **words) {
    const int rounds = atoi(words[1]), kernel_us = atoi(words[2]), bytes = 32 << 20;
    const std::string mode = count > 3 ? words[3] : "";
    std::vector<char> pageable(bytes, 1);
    char *pinned, *device;
    cudaEvent_t marks[2];
    CHECK(cudaMallocHost(&pinned, bytes));
    CHECK(cudaMalloc(&device, 2 * bytes));
    for (auto &mark : marks) CHECK(cudaEventCreate(&mark));
    const double start_s = unix_s();
    for (int round = 0; round < rounds; round++) {
        if (mode == "copies") {
            CHECK(cudaMemcpy(device, pageable.data(), bytes, cudaMemcpyHostToDevice));
            CHECK(cudaMemcpy(device, pinned, bytes, cudaMemcpyHostToDevice));
            CHECK(cudaMemcpy(device + bytes, device, bytes, cudaMemcpyDeviceToDevice));
            CHECK(cudaMemset(device, 0, bytes));
            CHECK(cudaMemcpy(pinned, device, bytes, cudaMemcpyDeviceToHost));
        }
        for (int launch = 0; launch < 10; launch++) spin<0><<<1, 32>>>(kernel_us * 1000ull);
        CHECK(cudaEventRecord(marks[round % 2]));
        if (round) CHECK(cudaEventSynchronize(marks[1 - round % 2]));  // the card is never left idle
    }
    if (mode != "kill") CHECK(cudaDeviceSynchronize());
    printf("kernels=%d start_s=%.6f end_s=%.6f\n", 10 * rounds, start_s, unix_s());
    fflush(stdout);
    if (mode == "kill") raise(SIGKILL);
}
