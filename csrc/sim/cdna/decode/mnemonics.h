// The name of every opcode, whether or not the simulator runs it.
#pragma once

#include <string>

#include "sim/cdna/chip.h"

namespace kernelproof::sim::cdna {

enum class Encoding {
  Sop2,
  Sopk,
  Sop1,
  Sopc,
  Sopp,
  Smem,
  Vop2,
  Vop1,
  Vopc,
  Vop3,
  Vop3p,
  Ds,
  Flat,
  Buffer
};

// Without its prefix, such as `v_`. Empty if the chip has no such opcode.
std::string mnemonic(const Chip& chip, Encoding encoding, uint32_t opcode);

}  // namespace kernelproof::sim::cdna
