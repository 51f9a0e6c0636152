// What each kind of device code supplies to the calls that all of them share.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "sim/machine/machine.h"
#include "sim/machine/text.h"

namespace kernelproof::sim::abi {

class Kernel;

// An image of device code. It is read when it is first needed, so code that never runs cannot stop
// a program. Whatever reads it files a finding, and throws, if it cannot.
class Library : public std::enable_shared_from_this<Library> {
 public:
  virtual ~Library() = default;
  virtual std::unique_ptr<Kernel> make_kernel(std::string symbol) = 0;
  virtual std::vector<std::string> kernel_names(Machine& machine) = 0;
  virtual void load(Machine& machine) = 0;
  virtual void require_kernel(Machine& machine, std::string_view name) = 0;
  virtual AddressRange variable(Machine& machine, int device, std::string_view name) = 0;
  // After a reset, which has freed the device's memory.
  virtual void forget_device(int device) = 0;
};

// What a launch's attributes ask for.
struct Manner {
  bool is_cooperative = false, starts_early = false;
  std::optional<Dim3> cluster;
};

class Kernel {
 public:
  struct Parameter {
    uint32_t offset, bytes;
  };

  Kernel(std::shared_ptr<Library> library, std::string symbol)
      : library(std::move(library)), symbol(std::move(symbol)) {}
  virtual ~Kernel() = default;

  virtual std::vector<Parameter> parameters(Machine& machine, int device) const = 0;
  virtual Habits habits(Machine& machine, int device) const = 0;
  // Checks the launch, copies the arguments, and returns the work of running it.
  virtual Work prepare(Machine& machine, int device, Dim3 grid, Dim3 block, uint64_t dynamic_shared,
                       void* const* arguments, Manner manner) const = 0;

  const std::shared_ptr<Library> library;
  const std::string symbol;
  std::map<int, uint32_t> dynamic_shared_limits;  // by device, where cudaFuncSetAttribute set one
};

std::shared_ptr<Library> make_ptx_library(std::string_view image);
std::shared_ptr<Library> make_cdna_library(std::string_view image);

// Files the finding for device code that cannot be read or run.
inline void file_refusal(Machine& machine, const Error& error, const std::string& kernel) {
  const bool lacking = error.status == Status::NotSupported;
  machine.journal.add(
      Finding{lacking ? FindingKind::Unsupported : FindingKind::BadImage, error.what(), kernel});
}

// A library whose image a front end reads into a `Loaded`.
template <class Loaded>
class LibraryOf : public Library {
 public:
  explicit LibraryOf(std::string_view image) : image_(image) {}

  // `symbol` is that of the kernel that needs it, if one does.
  Loaded& loaded(Machine& machine, const std::string& symbol = "") {
    try {
      if (!loaded_) loaded_ = read(machine, image_);
    } catch (const Error& error) {
      file_refusal(machine, error, demangled(symbol));
      throw;
    }
    return *loaded_;
  }

  void load(Machine& machine) override { loaded(machine); }
  void require_kernel(Machine& machine, std::string_view name) override {
    loaded(machine).kernel(name);
  }
  std::vector<std::string> kernel_names(Machine& machine) override {
    return loaded(machine).kernel_names();
  }
  AddressRange variable(Machine& machine, int device, std::string_view name) override {
    return loaded(machine).variable(device, name);
  }
  void forget_device(int device) override {
    if (loaded_) loaded_->forget_device(device);
  }

 private:
  virtual std::unique_ptr<Loaded> read(Machine& machine, std::string_view image) const = 0;

  std::string_view image_;
  std::unique_ptr<Loaded> loaded_;
};

}  // namespace kernelproof::sim::abi
