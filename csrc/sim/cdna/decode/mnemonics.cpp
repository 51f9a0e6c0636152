#include "sim/cdna/decode/mnemonics.h"

#include <map>
#include <sstream>

#include "sim/machine/text.h"

namespace kernelproof::sim::cdna {
namespace {

constexpr std::pair<Encoding, const char*> kMnemonics[] = {
#include "sim/cdna/decode/mnemonics.inc"
};

// Each type has a run of opcodes, and after it a run of the forms that also set EXEC.
std::string comparison_mnemonic(uint32_t opcode) {
  constexpr const char* kFloat[] = {"f", "lt",  "eq",  "le",  "gt",  "lg",  "ge",  "o",
                                    "u", "nge", "nlg", "ngt", "nle", "neq", "nlt", "tru"};
  constexpr const char* kInteger[] = {"f", "lt", "eq", "le", "gt", "ne", "ge", "t"};
  if (opcode >= 16 && opcode < 22) {
    return text({opcode & 1 ? "cmpx" : "cmp", "_class_f",
                 opcode < 18   ? 32
                 : opcode < 20 ? 64
                               : 16});
  }
  const uint32_t run = opcode / 32 % 4;
  const char* stem = opcode & 16 ? "cmpx_" : "cmp_";
  if (run == 0) return "";
  if (opcode < 128) return text({stem, kFloat[opcode % 16], "_f", 8 << run});
  return text({stem, kInteger[opcode % 8], opcode & 8 ? "_u" : "_i", 8 << run});
}

}  // namespace

std::string mnemonic(const Chip& chip, Encoding encoding, uint32_t opcode) {
  using Names = std::map<std::pair<Encoding, uint32_t>, std::string>;
  static const Names& names = *[] {
    Names* made = new Names;
    for (const auto& [listed, list] : kMnemonics) {
      std::istringstream words(list);
      uint32_t next = 0;
      for (std::string word; words >> word;) {
        std::isdigit(word[0]) ? void(next = std::stoi(word))
                              : void((*made)[{listed, next++}] = word);
      }
    }
    return made;
  }();
  if (encoding == Encoding::Vopc) return comparison_mnemonic(opcode);
  const auto found = names.find({encoding, opcode});
  if (found == names.end()) return "";
  const std::string& name = found->second;
  if (name[0] != '+' && name[0] != '-') return name;
  return (name[0] == '+') == (chip.generation > 3) ? name.substr(1) : "";
}

}  // namespace kernelproof::sim::cdna
