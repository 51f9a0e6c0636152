// The host uses memory that issued work may still use. With a second argument, it waits first.
#include <signal.h>
#include <unistd.h>

#include <thread>

#include "streams.h"

bool waits;

void maybe_wait() {
  if (waits) OK(cudaDeviceSynchronize());
}

template <class T = int>
T* pinned(size_t count) {
  T* array;
  OK(cudaMallocHost(&array, count * sizeof(T)));
  return array;
}

int* device_sevens(size_t count) {
  int* array = device_array<int>(count);
  OK(cudaMemset(array, 7, count * sizeof(int)));
  return array;
}

SCENARIO(source_refilled) {
  int *host = pinned(5000), *device = device_array<int>(5000);
  OK(cudaMemcpyAsync(device, host, 5000 * sizeof(int), cudaMemcpyDefault));
  maybe_wait();
  host[4999] = 1;
}

SCENARIO(result_read_beside_a_free_slot) {
  volatile int* host = pinned(64);
  OK(cudaMemcpyAsync((int*)host + 40, device_sevens(1), sizeof(int), cudaMemcpyDefault));
  int sum = 0;
  for (int slot = 0; slot < 40; ++slot) sum += host[slot];
  maybe_wait();
  EXPECT(sum + host[40] == (waits ? 0x07070707 : 0));
}

SCENARIO(result_written_to_a_file) {
  int* host = pinned(2048);
  OK(cudaMemcpyAsync(host, device_sevens(2048), 8192, cudaMemcpyDefault));
  maybe_wait();
  EXPECT(fwrite(host, 1, 8192, tmpfile()) == 8192);
}

SCENARIO(registered_memory) {
  int* host = static_cast<int*>(calloc(1 << 16, sizeof(int)));
  OK(cudaHostRegister(host, sizeof(int) << 16, 0));
  OK(cudaMemcpyAsync(device_array<int>(1 << 16), host, sizeof(int) << 16, cudaMemcpyDefault));
  maybe_wait();
  host[30000] = 1;
}

__global__ void follow(int** pointer) { **pointer = 5; }

SCENARIO(managed_memory_behind_a_pointer) {
  int **outer, *inner;
  OK(cudaMallocManaged(&outer, sizeof *outer));
  OK(cudaMallocManaged(&inner, sizeof *inner));
  *outer = inner;
  follow<<<1, 1>>>(outer);
  maybe_wait();
  EXPECT(*inner == 5 * waits);
}

SCENARIO(graph_launched_twice) {
  int *host = pinned_zero(), *device = device_array<int>(1);
  const cudaStream_t stream = new_stream();
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  OK(cudaMemcpyAsync(device, host, sizeof(int), cudaMemcpyDefault, stream));
  OK(cudaStreamEndCapture(stream, &graph));
  OK(cudaGraphInstantiate(&executable, graph));
  for (int step = 1; step < 3; ++step) {
    *host = step;
    OK(cudaGraphLaunch(executable, stream));
    maybe_wait();
  }
}

// The rest are right.

SCENARIO(right_halves_of_one_page) {
  char *host = pinned<char>(600), *device = device_array<char>(300);
  int ends[2];
  EXPECT(!pipe(ends));
  OK(cudaMemset(device, 1, 300));
  OK(cudaMemcpyAsync(host, device, 300, cudaMemcpyDefault));
  EXPECT(write(ends[1], host + 300, 300) == 300 && read(ends[0], host + 300, 300) == 300);
  for (int at = 300; at < 600; ++at) ++((volatile char*)host)[at];
  OK(cudaDeviceSynchronize());
  EXPECT(host[0] == 1 && host[299] == 1 && host[599] == 1);
}

SCENARIO(right_same_values_and_reads_of_a_source) {
  volatile int* host = pinned_zero();
  OK(cudaMemcpyAsync(device_array<int>(1), (int*)host, sizeof(int), cudaMemcpyDefault));
  *host = *host;
}

__global__ void publish(int* data, volatile int* flag) {
  *data = 9;
  __threadfence_system();
  *flag = 1;
}

SCENARIO(right_host_polls_a_flag) {
  volatile int* host = pinned(2);
  publish<<<1, 1>>>((int*)host, host + 1);
  while (!host[1]) continue;
  EXPECT(host[0] == 9);
}

__global__ void receive(int* data, volatile int* flag) {
  while (!*flag) continue;
  __threadfence_system();
  ++*data;
}

SCENARIO(right_kernel_polls_a_flag) {
  volatile int* host = pinned(2);
  receive<<<1, 1>>>((int*)host, host + 1);
  host[0] = 3, host[1] = 1;
  OK(cudaDeviceSynchronize());
  EXPECT(host[0] == 4);
}

__global__ void set_first(char* bytes) { *bytes = 1; }

SCENARIO(right_loader_thread_that_blocks_signals) {
  char* host = pinned<char>(1 << 16);
  int ends[2];
  EXPECT(!pipe(ends));
  std::thread loader([=] {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    EXPECT(read(ends[0], host + 20000, 1) == 1);
    host[40000] = 2;
  });
  usleep(50000);  // so that it waits in the kernel
  set_first<<<1, 1>>>(host);
  EXPECT(write(ends[1], "x", 1) == 1);
  loader.join();
  signal(SIGSEGV, [](int) { _exit(9); });
  host[60000] = 3;
  OK(cudaDeviceSynchronize());
  EXPECT(host[0] == 1 && host[20000] == 'x');
}

__global__ void sleep_unless_stopped(volatile int* stop) {
  const long long end = clock64() + 100'000;
  while (clock64() < end && !*stop) continue;
}

__global__ void compute_unless_stopped(volatile int* stop) {
  unsigned state = 1;
  for (int step = 0; step < 20'000 && !*stop; ++step) state = state * 1664525 + 1013904223;
  stop[1] = state;
}

// Work that is only queried is held back for 10 seconds if it cannot end on its own. These can, so
// the host, which sleeps between its queries, does not get far.
SCENARIO(right_kernels_that_could_be_stopped) {
  int* const stop = device_array<int>(2);
  OK(cudaMemset(stop, 0, sizeof(int)));
  for (const auto kernel : {sleep_unless_stopped, compute_unless_stopped}) {
    kernel<<<1, 1>>>(stop);
    for (int queries = 0; cudaStreamQuery(nullptr); usleep(50'000)) EXPECT(++queries < 10);
  }
}

SCENARIO(crash) {
  OK(cudaMemcpyAsync(pinned(1), device_sevens(1), sizeof(int), cudaMemcpyDefault));
  *(volatile char*)"read-only" = 0;
}

int main(int count, char** arguments) {
  waits = count > 2;
  scenarios.at(arguments[1])();
}
