// The ways in which a program's work can go unchecked: `endings STEP...`.
#include <unistd.h>

#include <csignal>
#include <string>

__global__ void fill(int* out) { out[threadIdx.x] = 1; }

extern "C" int take_step(const char* name) {
  const std::string step = name;
  static int* out = nullptr;
  if (!out) cudaMalloc(&out, 32 * sizeof(int));
  if (step == "launch") fill<<<1, 32>>>(out);
  if (step == "overrun") fill<<<1, 33>>>(out);
  if (step == "refused") fill<<<1, 2048>>>(out);
  if (step == "wait") cudaDeviceSynchronize();
  if (step == "leave") _exit(0);
  if (step == "die") raise(SIGKILL);
  if (step == "capture" || step == "replay") {
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    cudaStreamCreate(&stream);
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    fill<<<1, 32, 0, stream>>>(out);
    cudaStreamEndCapture(stream, &graph);
    cudaGraphInstantiate(&executable, graph, 0);
    for (int turn = 0; turn < 2 && step == "replay"; ++turn) cudaGraphLaunch(executable, stream);
  }
  return 0;
}

int main(int count, char** steps) {
  for (int index = 1; index < count; ++index) take_step(steps[index]);
}
