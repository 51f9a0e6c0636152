#include "programs/protocol.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <stdexcept>

namespace kp::program {
namespace {

using Error = std::runtime_error;
using std::to_string;

constexpr int64_t kLargestNumber = INT32_MAX;
constexpr int64_t kPieceBytes = 1 << 20;
constexpr const char* kOutput = "/output_o.bin";

// An empty variable counts as unset, as it does in a shell's ${NAME:-default}.
std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

std::string required(const char* name) {
  const std::string value = variable(name);
  if (value.empty()) throw Error(std::string(name) + " is not set");
  return value;
}

Error wrong_value(const char* name, const std::string& expected) {
  return Error(std::string(name) + " is '" + variable(name).substr(0, 60) + "', expected " +
               expected);
}

int64_t number(const char* name, int64_t least = 1) {
  const std::string text = required(name);
  const char* const end = text.data() + text.size();
  int64_t value = 0;
  const auto [stop, problem] = std::from_chars(text.data(), end, value);
  if (problem != std::errc() || stop != end || value < least || value > kLargestNumber) {
    throw wrong_value(
        name, "a whole number from " + to_string(least) + " to " + to_string(kLargestNumber));
  }
  return value;
}

int64_t number_or(const char* name, int64_t unset) {
  return variable(name).empty() ? unset : number(name);
}

template <typename T>
T one_of(const char* name, T unset, std::pair<std::string, T> a, std::pair<std::string, T> b) {
  const std::string value = variable(name);
  if (value.empty()) return unset;
  if (value == a.first) return a.second;
  if (value == b.first) return b.second;
  throw wrong_value(name, a.first + " or " + b.first);
}

Problem problem_from_environment() {
  Problem p;
  p.heads = number("NUM_HEADS");
  p.q_len = number("Q_LEN");
  p.head_dim = number("HEAD_DIM");
  p.kv_len = number("KV_LEN");
  p.device = static_cast<int32_t>(number("DEVICE_ID", 0));
  p.folder = required("IO_DIR");
  p.kv_heads = number_or("NUM_KV_HEADS", p.heads);
  p.batch = number_or("BATCH", 1);
  p.mask = one_of("CAUSAL", Mask::none, {"top_left", Mask::causal_top_left},
                  {"bottom_right", Mask::causal});
  p.dtype = one_of("DTYPE", Float::fp16, {"fp16", Float::fp16}, {"bf16", Float::bf16});
  p.layout = one_of("LAYOUT", Layout::BNSD, {"BNSD", Layout::BNSD}, {"BSND", Layout::BSND});

  if (p.heads % p.kv_heads) {
    throw wrong_value("NUM_KV_HEADS", "a divisor of NUM_HEADS, " + to_string(p.heads));
  }
  if (1.0 * p.batch * p.heads * std::max(p.q_len, p.kv_len) * p.head_dim > 0x1p60) {
    throw Error("BATCH, NUM_HEADS, Q_LEN, KV_LEN and HEAD_DIM describe over 2^60 elements");
  }
  return p;
}

Error file_error(const char* action, const std::string& path) {
  return Error(std::string("cannot ") + action + " " + path + ": " + std::strerror(errno));
}

int64_t input_bytes(const Problem& p, const std::string& name) {
  return name == "q.bin" ? p.q_bytes() : p.kv_bytes();
}

void check_input(const Problem& p, const std::string& name) {
  const std::string path = p.folder + "/" + name;
  struct stat file;
  if (stat(path.c_str(), &file)) throw file_error("read", path);
  if (!S_ISREG(file.st_mode)) throw Error(path + " is not a regular file");
  if (const int64_t due = input_bytes(p, name); file.st_size != due) {
    throw Error(path + " is too " + (file.st_size < due ? "short" : "long") + ": it holds " +
                to_string(file.st_size) + " bytes, and the variables describe " + to_string(due));
  }
}

void remove_stale_output() {
  const std::string folder = variable("IO_DIR"), path = folder + kOutput;
  if (!folder.empty() && unlink(path.c_str()) && errno != ENOENT && errno != ENOTDIR) {
    throw file_error("remove", path);
  }
}

// The output appears whole or not at all.
void write_output(const Problem& p, const std::vector<char>& bytes) {
  const std::string path = p.folder + kOutput, partial = path + ".partial";
  std::FILE* const file = std::fopen(partial.c_str(), "wb");
  if (!file) throw file_error("write", path);
  const bool written = std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size();
  if (std::fclose(file) || !written || std::rename(partial.c_str(), path.c_str())) {
    const Error error = file_error("write", path);
    unlink(partial.c_str());
    throw error;
  }
}

// A runtime's messages span lines, and callers read the cause from the last one.
std::string one_line(const std::string& text) {
  std::string line;
  for (const char c : text) {
    if (static_cast<unsigned char>(c) > ' ') {
      line += c;
    } else if (!line.empty() && line.back() != ' ') {
      line += ' ';
    }
  }
  return line;
}

}  // namespace

void read_input(const Problem& p, const std::string& name, const Upload& upload) {
  const std::string path = p.folder + "/" + name;
  const auto close = [](std::FILE* file) { std::fclose(file); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "rb"), close);
  if (!file) throw file_error("read", path);

  const int64_t total = input_bytes(p, name);
  std::vector<char> piece(std::min(total, kPieceBytes));
  for (int64_t offset = 0; offset < total; offset += kPieceBytes) {
    const size_t bytes = std::min(total - offset, kPieceBytes);
    if (std::fread(piece.data(), 1, bytes, file.get()) != bytes) {
      throw std::ferror(file.get()) ? file_error("read", path) : Error(path + " ended early");
    }
    upload(offset, piece.data(), bytes);
  }
}

int run(const Program& program, int argc) {
  std::signal(SIGXFSZ, SIG_IGN);  // so that a limit on file sizes is an error like any other
  try {
    if (variable("LIST_DEVICES") == "1") {
      for (const auto& name : program.device_names()) std::printf("device: %s\n", name.c_str());
      return 0;
    }
    remove_stale_output();
    if (argc > 1) {
      throw Error(
          "it takes no arguments. Set NUM_HEADS, Q_LEN, HEAD_DIM, KV_LEN, DEVICE_ID and IO_DIR");
    }
    const Problem problem = problem_from_environment();
    for (const char* name : {"q.bin", "k.bin", "v.bin"}) check_input(problem, name);
    write_output(problem, program.attend(problem));
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s: %s\n", program.name, one_line(error.what()).c_str());
    return 1;
  }
}

}  // namespace kp::program
