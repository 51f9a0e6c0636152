// Flags between streams, devices and the host. See mistakes.h.
#include <unistd.h>

#include <cuda/atomic>
#include <thread>

#include "mistakes.h"

enum Scope { kNone, kBlock, kDevice, kSystem };

template <Scope scope>
__device__ void fence() {
  if (scope == kBlock) __threadfence_block();
  if (scope == kDevice) __threadfence();
  if (scope == kSystem) __threadfence_system();
}

constexpr int kFlag = 128, kResult = 129;

template <Scope scope, bool has_barrier = true>
__global__ void send(int* box) {
  box[threadIdx.x] = threadIdx.x + 1;
  if (has_barrier) __syncthreads();
  if (threadIdx.x) return;
  fence<scope>();
  *(volatile int*)(box + kFlag) = 1;
}

template <Scope scope>
__global__ void receive(int* box) {
  if (threadIdx.x == 0) {
    while (!*(volatile int*)(box + kFlag)) continue;
    fence<scope>();
    box[kFlag] = 0;
  }
  __syncthreads();
  atomicAdd(box + kResult, box[threadIdx.x]);
}

using Kernel = void (*)(int*);

void run_on(int device, int* box, std::initializer_list<Kernel> kernels) {
  OK(cudaSetDevice(device));
  if (device) OK(cudaDeviceEnablePeerAccess(0, 0));
  const cudaStream_t stream = new_stream();
  for (const Kernel kernel : kernels) kernel<<<1, 64, 0, stream>>>(box);
}

void hand_over(std::initializer_list<Kernel> senders, std::initializer_list<Kernel> receivers,
               int device = 0) {
  int* const box = zeros();
  in_either_order([&] { run_on(0, box, senders); }, [&] { run_on(device, box, receivers); });
  expect_result(box + kResult, 64 * 65 / 2);
}

SCENARIO(narrow_release) { hand_over({send < faulty ? kBlock : kDevice > }, {receive<kDevice>}); }
SCENARIO(no_acquire) { hand_over({send<kDevice>}, {receive < faulty ? kNone : kDevice > }); }
SCENARIO(one_thread_signals_for_all) { hand_over({send<kDevice, !faulty>}, {receive<kDevice>}); }
SCENARIO(release_stays_on_its_device) {
  hand_over({send < faulty ? kDevice : kSystem > }, {receive<kSystem>}, 1);
}
SCENARIO(acquire_stays_on_its_device) {
  hand_over({send<kSystem>}, {receive < faulty ? kDevice : kSystem > }, 1);
}

__global__ void send_and_go_on(int* box) {
  if (!faulty || threadIdx.x != 40) box[threadIdx.x] = threadIdx.x + 1;
  __syncthreads();
  if (threadIdx.x == 0) __threadfence(), atomicExch(box + kFlag, 1);
  if (faulty && threadIdx.x == 40) box[threadIdx.x] = threadIdx.x + 1;
}

SCENARIO(written_after_the_flag) { hand_over({send_and_go_on}, {receive<kDevice>}); }

// The ends of launches are fences.
__global__ void fill(int* box) { box[threadIdx.x] = threadIdx.x + 1; }
__global__ void bump(int* box) { ++box[threadIdx.x]; }
__global__ void raise_flag(int* box) { atomicExch(box + kFlag, 1); }
__global__ void await_flag(int* box) {
  while (!atomicAdd(box + kFlag, 0)) continue;
}
__global__ void peek_at_flag(int* box) { box[200 + threadIdx.x % 2] = atomicAdd(box + kFlag, 0); }
__global__ void add_up(int* box) { atomicAdd(box + kResult, box[threadIdx.x]); }

SCENARIO(flag_in_a_launch_too_early) {
  hand_over({faulty ? raise_flag : fill, faulty ? fill : raise_flag}, {await_flag, add_up});
}
SCENARIO(flag_in_a_launch_not_awaited) {
  hand_over({fill, raise_flag}, {faulty ? peek_at_flag : await_flag, add_up});
}

__global__ void take_flag(int* box) {
  while (!atomicAdd(box + kFlag, 0)) continue;
  __syncthreads();
  if (!faulty) atomicExch(box + kFlag, 0);
}

SCENARIO(flag_never_lowered) {
  int* const box = zeros();
  for (const Kernel receiver : {take_flag, await_flag}) {
    in_either_order([&] { run_on(0, box, {bump, raise_flag}); },
                    [&] { run_on(0, box, {receiver, add_up}); });
    OK(cudaDeviceSynchronize());
  }
  expect_result(box + kResult, 64 + 2 * 64);
}

__global__ void produce(int* box) {
  cuda::atomic_ref<int> written(box[kFlag]), read(box[kFlag + 2]);
  for (int round = 1; round <= 64 && threadIdx.x == 0; ++round) {
    while (!faulty && read.load() < round - 1) continue;
    *box = round, written.store(round);
  }
}

__global__ void consume(int* box) {
  cuda::atomic_ref<int> written(box[kFlag]), read(box[kFlag + 2]);
  for (int round = 1; round <= 64 && threadIdx.x == 0; ++round) {
    while (written.load() < round) continue;
    box[kResult] += *box, read.store(round);
  }
}

SCENARIO(producer_runs_ahead) { hand_over({produce}, {consume}); }

// So many accesses that their threads are not kept.
constexpr int kLarge = 1 << 18;

__global__ void send_much(int* box) {
  for (int at = threadIdx.x; at < kLarge; at += 64) box[256 + at * 33 % kLarge] = 1;
  __syncthreads();
  fence<faulty ? kDevice : kSystem>();
  atomicExch_system(box + kFlag, 1);
}

__global__ void receive_much(int* box) {
  while (!*(volatile int*)(box + kFlag)) continue;
  __threadfence_system();
  for (int at = threadIdx.x; at < kLarge; at += 64) box[threadIdx.x] += box[256 + at * 5 % kLarge];
}

SCENARIO(large_release_stays_on_its_device) {
  int* const box = zeros(256 + kLarge);
  in_either_order([&] { run_on(0, box, {send_much}); }, [&] { run_on(1, box, {receive_much}); });
  expect_result(box, kLarge / 64);
}

SCENARIO(flag_copied_before_its_data) {
  int *const box = zeros(), *const host = pinned_zeros();
  for (int at = 0; at <= kFlag; ++at) host[at] = at + 1;
  const auto copy = [&, stream = new_stream()](int first, int count) {
    OK(cudaMemcpyAsync(box + first, host + first, count * sizeof(int), cudaMemcpyDefault, stream));
  };
  in_either_order([&] { faulty ? (copy(kFlag, 1), copy(0, 64)) : (copy(0, 64), copy(kFlag, 1)); },
                  [&] { run_on(0, box, {receive<kDevice>}); });
  expect_result(box + kResult, 64 * 65 / 2);
}

__global__ void count(int* box) { faulty ? atomicAdd(box, 1) : atomicAdd_system(box, 1); }

SCENARIO(atomics_of_two_devices) {
  int* const box = zeros();
  in_either_order([&] { run_on(0, box, {count}); }, [&] { run_on(1, box, {count}); });
  expect_result(box, 128);
}

__global__ void add_under_a_lock(int* box) {
  if (threadIdx.x % 32) return;
  while (atomicCAS(box + kFlag, 0, 1)) continue;
  __threadfence();
  *box += 1;
  if (!faulty || gridDim.x == 3) __threadfence();
  atomicExch(box + kFlag, 0);
}

SCENARIO(unlocked_without_a_fence) {
  int* const box = zeros();
  const cudaStream_t one = new_stream(), other = new_stream();
  for (int turn = 0; turn < 3; ++turn) {
    add_under_a_lock<<<1, 1, 0, one>>>(box), add_under_a_lock<<<1, 1, 0, other>>>(box);
  }
  add_under_a_lock<<<3, 64, 0, new_stream()>>>(box);
  expect_result(box, 12);
}

__global__ void set_up_and_add(int* box, int start) {
  if (faulty && start) *box = start;
  while (atomicCAS(box + kFlag, 0, 1)) continue;
  __threadfence();
  *box += 1 + !faulty * start;
  __threadfence();
  atomicExch(box + kFlag, 0);
}

SCENARIO(sum_set_up_outside_the_lock) {
  int* const box = zeros();
  in_either_order([&] { set_up_and_add<<<1, 1, 0, new_stream()>>>(box, 100); },
                  [&] { set_up_and_add<<<1, 1, 0, new_stream()>>>(box, 0); });
  expect_result(box, 102);
}

// Each rank writes its share, and sums all once the others have. They wait for each other.
__global__ void all_reduce(int* box, int rank, int round) {
  cuda::atomic_ref<int> arrived(box[kFlag]);
  const auto meet = [&](int times) {
    __syncthreads();
    if (threadIdx.x == 0) {
      for (++arrived; arrived.load(cuda::memory_order_acquire) < 2 * times;) continue;
    }
    __syncthreads();
  };
  box[64 * rank + threadIdx.x] = round + rank;
  meet(faulty ? round : 2 * round - 1);
  const int sum = box[threadIdx.x] + box[64 + threadIdx.x];
  if (!faulty) meet(2 * round);
  if (threadIdx.x == 0) box[kResult + rank] += sum;
}

SCENARIO(next_round_overwrites_a_peers_input) {
  int* const box = zeros();
  const auto rounds = [&](int rank) {
    run_on(rank, box, {});
    for (int round = 1; round <= 3; ++round) all_reduce<<<1, 64>>>(box, rank, round);
  };
  in_either_order([&] { rounds(0); }, [&] { rounds(1); });
  expect_result(box + kResult + 1, 3 + 5 + 7);
}

// The first rank waits for its kernel before the second has issued its own.
SCENARIO(ranks_in_threads_overwrite_an_input) {
  int* const box = zeros();
  const auto rounds = [&](int rank) {
    usleep(30'000 * (rank != is_swapped));
    run_on(rank, box, {});
    for (int round = 1; round <= 2; ++round) all_reduce<<<1, 64>>>(box, rank, round);
    OK(cudaDeviceSynchronize());
  };
  std::thread other(rounds, 1);
  rounds(0), other.join();
  expect_result(box + kResult + 1, 3 + 5);
}

SCENARIO(sender_issued_after_many_queries) {
  int* const box = zeros();
  const cudaStream_t stream = new_stream();
  receive<kDevice><<<1, 64, 0, stream>>>(box);
  for (int time = 0; time < 5; ++time) EXPECT(cudaStreamQuery(stream) == cudaErrorNotReady);
  run_on(0, box, {send < faulty ? kBlock : kDevice > });
  expect_result(box + kResult, 64 * 65 / 2);
}

SCENARIO(sender_issued_after_a_callback_is_due) {
  int* const box = zeros();
  const cudaStream_t stream = new_stream();
  receive<kDevice><<<1, 64, 0, stream>>>(box);
  OK(cudaLaunchHostFunc(stream, [](void*) {}, nullptr));
  usleep(100'000);
  run_on(0, box, {send < faulty ? kBlock : kDevice > });
  expect_result(box + kResult, 64 * 65 / 2);
}

// It leaves the workspace as it found it, so clearing that afterwards changes nothing.
__global__ void use_workspace(int* box) {
  box[threadIdx.x] = threadIdx.x + 1;
  __syncthreads();
  atomicAdd(box + kResult, box[63 - threadIdx.x]);
  __syncthreads();
  box[threadIdx.x] = 0;
}

SCENARIO(clean_workspace_cleared_beside_its_user) {
  int* const box = zeros();
  in_either_order([&] { run_on(0, box, {use_workspace}); },
                  [&] { OK(cudaMemsetAsync((char*)box + 256 - faulty * 4, 0, 8, new_stream())); });
  expect_result(box + kResult, 64 * 65 / 2);
}

// A read is safe after its own store of the same value, but only in those bytes.
__global__ void store_and_load(int* box, int stored, int loaded) {
  if (threadIdx.x < stored) box[threadIdx.x] = 1;
  __syncthreads();
  if (threadIdx.x < loaded) atomicAdd(box + kResult, box[threadIdx.x]);
}

SCENARIO(read_goes_past_its_own_stores) {
  int* const box = zeros();
  in_either_order([&] { store_and_load<<<1, 64, 0, new_stream()>>>(box, 64, 0); },
                  [&] { store_and_load<<<1, 64, 0, new_stream()>>>(box, 40, 40 + faulty); });
  expect_result(box + kResult, 40);
}

SCENARIO(host_hears_a_narrow_release) {
  volatile int* const box = pinned_zeros();
  send<faulty ? kDevice : kSystem><<<1, 64>>>((int*)box);
  while (!box[kFlag]) continue;
  EXPECT(box[63] == 64);
}

SCENARIO(host_is_heard_without_an_acquire) {
  volatile int* const box = pinned_zeros();
  receive<faulty ? kDevice : kSystem><<<1, 64>>>((int*)box);
  box[7] = 7, box[kFlag] = 1;
  expect_result((int*)box + kResult, 7);
}

__global__ void make_progress(int* results, int* progress) {
  results[blockIdx.x] = 1;
  atomicAdd(progress, 1);
}

SCENARIO(progress_taken_for_the_end) {
  volatile int *const results = pinned_zeros(), *const progress = pinned_zeros();
  make_progress<<<4, 1>>>((int*)results, (int*)progress);
  while (*progress < 4) continue;
  if (!faulty) OK(cudaDeviceSynchronize());
  EXPECT(results[3] == 1);
}

__global__ void serve(volatile int* flags, int* question, int* answer) {
  for (int turn = 1; turn <= 3; ++turn) {
    while (flags[0] < turn) continue;
    if (!faulty) __threadfence_system();
    *answer = 2 * *question;
    __threadfence_system();
    flags[1] = turn;
  }
}

SCENARIO(server_without_an_acquire) {
  volatile int* const box = pinned_zeros();
  serve<<<1, 1>>>(box, (int*)box + 2, (int*)box + 3);
  for (int turn = 1; turn <= 3; ++turn) {
    box[2] = 10 * turn, box[0] = turn;
    while (box[1] < turn) continue;
    EXPECT(box[3] == 20 * turn);
  }
}

__global__ void gate(volatile int* flag) {
  while (!*flag) continue;
}

SCENARIO(gate_in_another_stream) {
  int *const host = pinned_zeros(), *const box = zeros();
  const cudaStream_t stream = new_stream();
  gate<<<1, 1, 0, faulty ? new_stream() : stream>>>(host + kFlag);
  OK(cudaMemcpyAsync(box, host, sizeof(int), cudaMemcpyDefault, stream));
  *(volatile int*)host = 7, *(volatile int*)(host + kFlag) = 1;
  expect_result(box, 7);
}

__global__ void follow(int** table, int* out) { *out = table[0][3]; }

SCENARIO(pinned_memory_behind_a_table) {
  int *const host = pinned_zeros(), *const out = zeros(), **const table = device_array<int*>(1);
  OK(cudaMemcpy(table, &host, sizeof host, cudaMemcpyDefault));
  host[3] = 7;
  follow<<<1, 1>>>(table, out);
  host[faulty ? 3 : 4] = 8;
  expect_result(out, 7);
}

void beside_a_copy(cudaHostFn_t function, bool copies_to_host) {
  int *const host = pinned_zeros(), *const device = zeros();
  OK(cudaMemset(device, 1, 8 * sizeof(int))), OK(cudaDeviceSynchronize());
  int *const to = copies_to_host ? host : device, *const from = copies_to_host ? device : host;
  in_either_order([&] { OK(cudaMemcpyAsync(to, from, 32, cudaMemcpyDefault, new_stream())); },
                  [&] { OK(cudaLaunchHostFunc(new_stream(), function, host + (faulty ? 7 : 8))); });
  OK(cudaDeviceSynchronize());
}

SCENARIO(host_function_refills_a_source) {
  beside_a_copy([](void* place) { *static_cast<int*>(place) = 5; }, false);
}
SCENARIO(host_function_opens_a_gate_too_soon) {
  int* const box = pinned_zeros();
  const auto call = [&, stream = new_stream()](int at) {
    OK(cudaLaunchHostFunc(stream, [](void* place) { *static_cast<int*>(place) = 7; }, box + at));
  };
  in_either_order([&] { faulty ? (call(kFlag), call(0)) : (call(0), call(kFlag)); },
                  [&] { run_on(0, box, {receive<kSystem>}); });
  expect_result(box + kResult, 7);
}
SCENARIO(host_function_reads_a_result) {
  beside_a_copy([](void* place) { usleep(*static_cast<int*>(place) % 2); }, true);
}

// The two streams meet only in their first and last launches.
SCENARIO(long_backlog) {
  constexpr int kLaunches = 15000;
  int* const box = zeros(2 * kLaunches);
  const cudaStream_t streams[] = {new_stream(), new_stream()};
  for (int at = 0; at < 2 * kLaunches; ++at) {
    const bool strays = faulty && at == 2 * kLaunches - 1;
    bump<<<1, 1, 0, streams[at % 2]>>>(box + (strays ? 0 : at));
  }
  expect_result(box, 1);
}
