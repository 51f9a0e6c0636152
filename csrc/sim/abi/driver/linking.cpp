// The driver's linker. Its result is its inputs' PTX, which the loader links as it reads them.
#include <fstream>
#include <iterator>

#include "sim/abi/common/twins.h"
#include "sim/abi/cuda/chip.h"
#include "sim/ptx/parse/fatbin.h"

namespace kernelproof::sim::abi {
namespace {

Handles<std::string>& links() {
  static auto& all = *new Handles<std::string>("the link does not exist");
  return all;
}

void add_image(void* link, std::string_view image) {
  links()[link] += ptx::code_in(image, nvidia_chip().generation).ptx + "\n";
}

}  // namespace

Status begin_link(unsigned, const int*, void**, void** link) {
  return call([&](Runtime&) { out(link) = links().add(""); });
}

Status link_data(void* link, int, const char* image, size_t bytes) {
  return call([&](Runtime&) { add_image(link, {&given(image), bytes}); });
}

Status link_file(void* link, int, const char* path) {
  return call([&](Runtime&) {
    std::ifstream file(&given(path), std::ios::binary);
    if (!file) throw Error(Status::FileNotFound, text({"cannot read ", path}));
    add_image(link, std::string(std::istreambuf_iterator<char>(file), {}));
  });
}

Status finish_link(void* link, const char** image, size_t* bytes) {
  return call([&](Runtime&) {
    out(image) = links()[link].c_str();
    if (bytes) *bytes = links()[link].size() + 1;
  });
}

Status destroy_link(void* link) {
  return call([&](Runtime&) { links().remove(link); });
}

KP_DRIVER(begin_link, cuLinkCreate_v2);
KP_DRIVER(link_data, cuLinkAddData_v2);
KP_DRIVER(link_file, cuLinkAddFile_v2);
KP_DRIVER(finish_link, cuLinkComplete);
KP_DRIVER(destroy_link, cuLinkDestroy);

}  // namespace kernelproof::sim::abi
