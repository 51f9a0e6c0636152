// Races that one order of turns hides, for CUDA and HIP alike. Each kernel races if `faulty` is
// set, and is its own correction if not. It runs as six blocks of 256 threads on zeros, and the
// lines that the finding must name end in its name.
#ifdef __HIP__
#include <hip/hip_runtime.h>
#define TRAP __builtin_trap
constexpr int kTriesOfAWatchdog = 100'000;
#endif
#ifdef __CUDACC__
#define TRAP __trap
constexpr int kTriesOfAWatchdog = 100;
#endif

#include <cstdio>

#define RACE(name)                                                     \
  template <bool faulty>                                               \
  __device__ __forceinline__ void name(int*, int*, int, int);          \
  extern "C" __global__ void name##_faulty(int* data, int* flags) {    \
    name<true>(data, flags, threadIdx.x, blockIdx.x);                  \
  }                                                                    \
  extern "C" __global__ void name##_corrected(int* data, int* flags) { \
    name<false>(data, flags, threadIdx.x, blockIdx.x);                 \
  }                                                                    \
  template <bool faulty>                                               \
  __device__ __forceinline__ void name(int* data, int* flags, int t, int b)
#define HELPER __device__ __forceinline__

constexpr int kBlocks = 6;

HELPER int peek(int* flag) { return *(volatile int*)flag; }
HELPER void raise(int* flag, int value = 1) { __threadfence(), atomicExch(flag, value); }
HELPER void await(int* flag, int least = 1) {
  while (peek(flag) < least) continue;
  __threadfence();
}
HELPER void lock(int* word) {
  while (atomicCAS(word, 0, 1)) continue;
  __threadfence();
}
HELPER void unlock(int* word) { raise(word, 0); }
HELPER int draw_ticket(int* counter) {
  __threadfence();
  const int ticket = atomicAdd(counter, 1);
  return __threadfence(), ticket;
}

RACE(sum_set_up_outside_the_lock) {
  if (t) return;
  if (faulty && b == 0) data[0] = 100;  // sum_set_up_outside_the_lock
  lock(flags);
  data[0] += b + 1 + (!faulty && b == 0) * 100;  // sum_set_up_outside_the_lock
  unlock(flags);
}

RACE(sum_read_after_the_unlock) {
  if (t) return;
  lock(flags);
  data[0] += b + 1;  // sum_read_after_the_unlock
  if (!faulty && b == kBlocks - 2) data[1] = data[0];
  unlock(flags);
  if (faulty && b == kBlocks - 2) data[1] = data[0];  // sum_read_after_the_unlock
}

RACE(lock_taken_for_a_flag) {
  if (t || b > 1) return;
  if (b == 0) data[1] = 7;  // lock_taken_for_a_flag
  lock(flags), ++data[0], unlock(flags);
  if (!faulty) b == 0 ? raise(flags + 1) : await(flags + 1);
  if (b == 1) data[2] = data[1];  // lock_taken_for_a_flag
}

// Blocks that go in step hide it, and so does the later block's going first.
RACE(lock_taken_in_rounds) {
  if (t || b > 1) return;
  if (b == 1) data[1] = 7;  // lock_taken_in_rounds
  if (!faulty && b == 1) raise(flags + 1);
  for (int round = 0; round < 4; ++round) lock(flags), ++data[0], unlock(flags);
  if (!faulty) await(flags + 1);
  if (b == 0) data[2] = data[1];  // lock_taken_in_rounds
}

// A block that takes the lock again at once hides it.
RACE(sum_read_between_two_rounds) {
  if (t || b > 1) return;
  for (int round = 0; round < 3; ++round) {
    lock(flags);
    ++data[0];  // sum_read_between_two_rounds
    if (!faulty && b == 1 && round == 1) data[1] = data[0];
    unlock(flags);
    if (faulty && b == 1 && round == 1) data[1] = data[0];  // sum_read_between_two_rounds
  }
}

// If one block is the last in each round, the second store changes nothing.
RACE(is_last_reused) {
  __shared__ int is_last;
  for (int round = 0; round < 3; ++round) {
    if (t == 0) is_last = draw_ticket(flags + round) == kBlocks - 1;  // is_last_reused
    __syncthreads();
    if (t == 100) data[8 * b + round] = is_last;  // is_last_reused
    if (!faulty) __syncthreads();
  }
}

RACE(warps_set_up_outside_the_lock) {
  __shared__ int word, sum;
  if (t == 0) word = 0;
  if (t == 0) sum = faulty ? 0 : 100;
  __syncthreads();
  if (t % 64 == 0) {
    if (faulty && t == 0) sum = 100;  // warps_set_up_outside_the_lock
    while (atomicCAS(&word, 0, 1)) continue;
    __threadfence_block();
    sum += t + 1;  // warps_set_up_outside_the_lock
    __threadfence_block();
    atomicExch(&word, 0);
  }
  __syncthreads();
  if (t == 0) data[b] = sum;
}

RACE(ticket_zero_assumed) {
  if (t) return;
  if (b == 0) data[0] = 7;  // ticket_zero_assumed
  const int ticket = draw_ticket(flags);
  if (ticket >= (faulty ? 1 : kBlocks - 1)) data[1 + b] = data[0];  // ticket_zero_assumed
}

RACE(counter_reset_by_the_last_index) {
  if (t) return;
  const int ticket = atomicAdd(flags, 1);  // counter_reset_by_the_last_index
  data[ticket] = b + 1;
  if ((faulty ? b : ticket) == kBlocks - 1) *flags = 0;  // counter_reset_by_the_last_index
}

// Queues of work end in a loop that looks like a wait.
RACE(table_filled_beside_a_queue) {
  if (t) return;
  if (b == 0) data[0] = 7;  // table_filled_beside_a_queue
  if (!faulty) b == 0 ? raise(flags + 1) : await(flags + 1);
  for (int item; (item = draw_ticket(flags)) < 9;) data[1 + item] = item + 1;
  data[16 + b] = data[0];  // table_filled_beside_a_queue
}

RACE(flag_read_once) {
  if (t) return;
  if (b == 0) return data[0] = 7, raise(flags);  // flag_read_once
  const int is_ready = data[8 + b] = peek(flags) > 0 ? 1 : 0;
  __threadfence();
  if (faulty || is_ready) data[b] = data[0];  // flag_read_once
}

RACE(flag_read_once_beside_a_wait) {
  if (t) return;
  if (b == 0) data[0] = 7, raise(flags);  // flag_read_once_beside_a_wait
  if (b == 1) raise(flags + 1);
  if (b != 3) return;
  await(flags + 1);
  const int is_ready = data[8] = peek(flags) > 0 ? 1 : 0;
  __threadfence();
  if (faulty || is_ready) data[b] = data[0];  // flag_read_once_beside_a_wait
}

RACE(wait_gives_up) {
  if (t || b > 1) return;
  if (b == 0) return data[0] = 7, raise(flags);  // wait_gives_up
  int tries = 0;
  while (tries < 1000 && !peek(flags)) ++tries;
  __threadfence();
  if (faulty || tries < 1000) data[1] = data[0];  // wait_gives_up
}

RACE(producer_runs_ahead) {
  if (t || b > 1) return;
  for (int round = 1; round <= 3; ++round) {
    if (b == 1) {
      if (!faulty) await(flags + 1, round - 1);
      data[0] = round, raise(flags, round);  // producer_runs_ahead
    } else {
      await(flags, round);
      data[round] = data[0], raise(flags + 1, round);  // producer_runs_ahead
    }
  }
}

// The consumer asks for a round too few, which is enough if the producer is quick.
RACE(wait_for_the_round_before) {
  if (t || b > 1) return;
  for (int round = 1; round <= 3; ++round) {
    if (b == 0) data[round] = round, raise(flags, round);  // wait_for_the_round_before
    if (b == 1) await(flags, faulty && round == 3 ? 2 : round);
    if (b == 1) data[8 + round] = data[round];  // wait_for_the_round_before
  }
}

// Double-checked locking, with the first check's fence left out.
RACE(set_up_once_on_first_use) {
  if (t) return;
  if (!peek(flags + 1)) {
    lock(flags);
    if (!peek(flags + 1)) data[0] = 7, raise(flags + 1);  // set_up_once_on_first_use
    unlock(flags);
  }
  if (!faulty) __threadfence();
  data[1 + b] = data[0];  // set_up_once_on_first_use
}

// A hash table whose key is seen before its value is there.
RACE(key_claimed_before_its_value) {
  if (t) return;
  const bool has_claimed = atomicCAS(flags, 0, 1) == 0;
  if (has_claimed) return data[0] = 7, raise(flags, 2);  // key_claimed_before_its_value
  await(flags, faulty ? 1 : 2);
  data[1 + b] = data[0];  // key_claimed_before_its_value
}

RACE(ticket_lock_passed_on_too_soon) {
  if (t) return;
  const int ticket = atomicAdd(flags, 1);
  await(flags + 1, ticket);
  const int sum = data[0];  // ticket_lock_passed_on_too_soon
  if (faulty && b == kBlocks - 2) raise(flags + 1, ticket + 1);
  data[0] = sum + b + 1;  // ticket_lock_passed_on_too_soon
  if (!faulty || b != kBlocks - 2) raise(flags + 1, ticket + 1);
}

// A count of filled slots does not say which they are, unless the producers keep their order.
RACE(slots_filled_out_of_turn) {
  if (t || b > 3) return;
  if (b < 3) {
    const int slot = atomicAdd(flags, 1);
    data[1 + slot] = b + 1;  // slots_filled_out_of_turn
    if (!faulty) await(flags + 1, slot);
    __threadfence(), atomicAdd(flags + 1, 1);
    return;
  }
  for (int slot = 0; slot < 3; ++slot) {
    await(flags + 1, slot + 1);
    data[0] += data[1 + slot];  // slots_filled_out_of_turn
  }
}

// The reader's own value is the greatest, so if it goes first, no other atomic changes anything.
RACE(maximum_read_by_its_winner) {
  if (t) return;
  atomicMax(data, kBlocks - b);  // maximum_read_by_its_winner
  asm volatile("" ::: "memory");
  if (faulty && b == 0) data[1] = data[0];  // maximum_read_by_its_winner
}

// One block has to be several rounds ahead, and the other some way in.
RACE(table_changed_between_rounds) {
  if (t || b > 1) return;
  for (int round = 0; round < 8; ++round) {
    const bool changes = b == 0 && round == 2;
    if (faulty && changes) data[1] = 7;  // table_changed_between_rounds
    lock(flags);
    if (!faulty && changes) data[1] = 7;
    data[0] += b == 1 && round == 6 ? data[1] : 1;  // table_changed_between_rounds
    unlock(flags);
  }
}

RACE(warps_change_a_table_between_rounds) {
  if (b || t % 128) return;
  for (int round = 0; round < 8; ++round) {
    const bool changes = t == 0 && round == 5;
    if (faulty && changes) data[1] = 7;  // warps_change_a_table_between_rounds
    lock(flags);
    if (!faulty && changes) data[1] = 7;
    data[0] += t && round == 3 ? data[1] : 1;  // warps_change_a_table_between_rounds
    unlock(flags);
  }
}

RACE(swap_given_up_at_a_deadline) {
  if (t || b > 1) return;
  if (b == 0) return data[0] = 7, raise(flags);  // swap_given_up_at_a_deadline
  const long long end = clock64() + (1ll << 36);
  bool is_ready;
  while (!(is_ready = atomicCAS(flags, 1, 2)) && clock64() < end) continue;
  __threadfence();
  if (faulty || is_ready) data[1] = data[0];  // swap_given_up_at_a_deadline
}

RACE(wait_gives_up_very_late) {
  if (t || b > 1) return;
  if (b == 0) return data[0] = 7, raise(flags);  // wait_gives_up_very_late
  for (int tries = 0; !peek(flags); ++tries) {
    if (tries < 1 << 30) continue;
    if (faulty) break;
    TRAP();
  }
  __threadfence();
  data[1] = data[0];  // wait_gives_up_very_late
}

#ifndef __HIP__

RACE(wait_times_out) {
  __shared__ bool is_ready;
  if (b == 0 && t == 0) data[0] = 7, raise(flags);  // wait_times_out
  if (b != 1) return;
  if (t == 0) {
    const long long end = clock64() + (1ll << 40);
    while (!peek(flags) && clock64() < end) continue;
    if (!faulty) is_ready = peek(flags);
    __threadfence();
  }
  __syncthreads();
  if (faulty || is_ready) data[1 + t] = data[0];  // wait_times_out
}

RACE(lanes_set_up_outside_the_lock) {
  if (b || t > 3) return;
  if (faulty && t == 0) data[0] = 100;  // lanes_set_up_outside_the_lock
  for (bool is_done = false; !is_done;) {
    if (!(is_done = atomicCAS(flags, 0, 1) == 0)) continue;
    __threadfence();
    data[0] += t + 1;  // lanes_set_up_outside_the_lock
    unlock(flags);
  }
}

extern "C" __global__ void tickets_printed(int*, int* flags) {
  if (threadIdx.x == 0) printf("%d", draw_ticket(flags));
}

#else

RACE(source_given_away) {
  __shared__ int tile[64];
  if (t >= 64 || b > 1) return;
  if (b == 1) return await(flags), void(data[t] = 1);  // source_given_away
  const int row = __builtin_amdgcn_readfirstlane(int(size_t(tile)));
  asm volatile("s_mov_b32 m0, %0" ::"s"(row));
  asm volatile("global_load_lds_dword %0, off" ::"v"(data + t) : "memory");  // source_given_away
  asm volatile("buffer_wbl2 sc1" ::: "memory");
  if (!faulty) asm volatile("s_waitcnt vmcnt(0)" ::: "memory");
  asm volatile("global_atomic_or %0, %1, off" ::"v"(flags), "v"(1) : "memory");
  asm volatile("s_waitcnt vmcnt(0)" ::: "memory");
  data[64 + t] = tile[t];
}

#endif

// These are right as they are, in any order. Each leaves 21 in data[0].

#define RIGHT(name) extern "C" __global__ void name(int* data, int* flags)

// The items are written and read outside the lock, and handed over inside it.
RIGHT(queue_under_a_lock) {
  int *const count = data + 1, *const slots = data + 8, *const items = data + 16;
  if (threadIdx.x) return;
  items[blockIdx.x] = blockIdx.x + 1;
  lock(flags), slots[(*count)++] = blockIdx.x, unlock(flags);
  for (int taken = 0; blockIdx.x == 2 && taken < kBlocks;) {
    lock(flags);
    const int slot = taken < *count ? slots[taken++] : -1;
    unlock(flags);
    if (slot >= 0) data[0] += items[slot];
  }
}

RIGHT(last_block_counted_under_a_lock) {
  if (threadIdx.x) return;
  data[8 + blockIdx.x] = blockIdx.x + 1;
  lock(flags);
  const bool is_last = ++data[1] == kBlocks;
  unlock(flags);
  for (int block = 0; is_last && block < kBlocks; ++block) data[0] += data[8 + block];
}

RIGHT(blocks_in_a_chain) {
  if (threadIdx.x == 0) await(flags, blockIdx.x);
  __syncthreads();
  data[threadIdx.x] += blockIdx.x + 1;
  __syncthreads();
  if (threadIdx.x == 0) raise(flags, blockIdx.x + 1);
}

// One loop with a counter, which goes on only when a flag is set.
RIGHT(flags_taken_as_they_come) {
  if (threadIdx.x) return;
  data[8 + blockIdx.x] = blockIdx.x + 1, raise(flags + blockIdx.x);
  if (blockIdx.x != 1) return;
  for (int block = 0; block < kBlocks;) {
    if (peek(flags + block)) __threadfence(), ++block;
  }
  for (int block = 0; block < kBlocks; ++block) data[0] += data[8 + block];
}

// A device may be slow enough to trip it, but that is no mistake.
RIGHT(wait_with_a_watchdog) {
  if (threadIdx.x || blockIdx.x > 1) return;
  if (blockIdx.x == 0) return data[1] = 21, raise(flags);
  for (int tries = 0; !peek(flags); ++tries) {
    if (tries == kTriesOfAWatchdog) TRAP();
  }
  __threadfence();
  data[0] = data[1];
}

RIGHT(wait_of_a_least_length) {
  if (threadIdx.x || blockIdx.x > 1) return;
  if (blockIdx.x == 0) return data[1] = 21, raise(flags);
  for (int tries = 0; !peek(flags) | (tries < 10); ++tries) continue;
  __threadfence();
  data[0] = data[1];
}
