// Launches that are long enough for several host threads, and in which a few blocks use one word in
// ways drawn from a seed. Prints where each launch's word is.
#include <random>

#include "expect.h"

enum Verb { kLoad, kStore, kMaximum, kOr, kAdd, kStoreIfFirst, kVerbs };
constexpr int kBlocks = 8, kSteps = 2;

struct Plan {
  struct {
    int turns;  // of idle work before it
    int verb = kVerbs, value;
  } steps[kBlocks][kSteps];
};

template <bool draws_tickets>
__global__ void act(int* words, const __grid_constant__ Plan plan) {
  for (auto [turns, verb, value] : plan.steps[blockIdx.x]) {
    for (int turn = 0; turn < turns; ++turn) asm volatile("mov.u32 %0, %0;" : "+r"(value));
    if (draws_tickets && verb == kStoreIfFirst && !atomicAdd(words + 1, 1)) verb = kStore;
    if (verb == kLoad) asm volatile("ld.global.u32 %0, [%1];" : "=r"(value) : "l"(words));
    if (verb == kStore) asm volatile("st.global.u32 [%0], %1;" ::"l"(words), "r"(value));
    if (verb == kMaximum) atomicMax(words, value);
    if (verb == kOr) atomicOr(words, value);
    if (verb == kAdd) atomicAdd(words, value);
  }
}

int main(int, char** arguments) {
  for (int seed = 0; seed < std::atoi(arguments[1]); ++seed) {
    std::mt19937 random(seed);
    Plan plan;
    for (auto& steps : plan.steps) {
      for (auto& step : steps) step.turns = &steps == plan.steps ? 20'000 : random() % 3 * 10'000;
    }
    for (int count = 2 + random() % 3; count--;) {
      auto& step = plan.steps[1 + random() % 4][random() % kSteps];
      step.verb = random() % kVerbs, step.value = random() % 3;
    }
    int* const words = device_array<int>(2);
    OK(cudaMemset(words, 0, 2 * sizeof(int)));
    std::printf("%zu\n", reinterpret_cast<size_t>(words));
    (seed % 2 ? act<true> : act<false>)<<<kBlocks, 1>>>(words, plan);
  }
  OK(cudaDeviceSynchronize());
}
