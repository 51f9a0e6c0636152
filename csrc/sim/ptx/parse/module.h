// The top level of a PTX module. Bodies are parsed only when a kernel needs them.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "sim/machine/device_model.h"
#include "sim/ptx/parse/fatbin.h"
#include "sim/ptx/parse/variable.h"

namespace kernelproof::sim::ptx {

struct Function {
  std::string_view name;
  bool is_kernel = false;
  std::vector<Variable> results, parameters;
  std::string_view body;  // empty if it is only declared
  uint32_t line = 0;      // where the body starts
  uint64_t max_threads = kMaxBlockThreads;
  std::optional<Dim3> required_block, required_cluster;
  uint32_t first_file = 0;  // what to add to the numbers of its files
  Token lacking;            // a directive that the simulator does not have
};

// The text may be that of several modules, one after another. They are linked by name.
struct Module {
  explicit Module(const Code& code);
  Module(const Module&) = delete;

  const std::string source;  // every name below points into it
  uint32_t target = 0;       // 80 for sm_80
  std::vector<Function> functions;
  std::map<std::string_view, uint32_t> function_index;
  std::map<std::string_view, Variable> variables;
  std::map<uint32_t, std::string> files;
  const std::map<uint32_t, Location> locations;
};

}  // namespace kernelproof::sim::ptx
