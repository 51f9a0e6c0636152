// ldmatrix, stmatrix and movmatrix: 8 by 8 tiles of 16-bit elements, two to a lane.
#include "sim/ptx/isa/fragments.h"
#include "sim/ptx/isa/isa.h"
#include "sim/ptx/isa/transfer.h"

namespace kernelproof::sim::ptx {
namespace {

constexpr uint32_t kRowBytes = 16;

using Elements = uint16_t __attribute__((vector_size(kRowBytes), aligned(1)));

// `to` may be `from`.
inline void transpose(void* to, const void* from) {
  Elements rows[kTileRows], mixed[kTileRows];
  std::memcpy(rows, from, sizeof rows);
  // Interleaving the two halves of the tile three times moves every index bit to its new place.
#pragma GCC unroll 3
  for (int round = 0; round < 3; ++round) {
#pragma GCC unroll 4
    for (int row = 0; row < 4; ++row) {
      mixed[2 * row] =
          __builtin_shuffle(rows[row], rows[row + 4], Elements{0, 8, 1, 9, 2, 10, 3, 11});
      mixed[2 * row + 1] =
          __builtin_shuffle(rows[row], rows[row + 4], Elements{4, 12, 5, 13, 6, 14, 7, 15});
    }
#pragma GCC unroll 8
    for (int row = 0; row < kTileRows; ++row) rows[row] = mixed[row];
  }
  std::memcpy(to, rows, sizeof rows);
}

void set_tile_undefined(Warp& warp, Reg reg, const Row& bits, uint32_t origin) {
  for (int lane = 0; lane < kWarpSize; ++lane) set_undefined_bits(warp, reg, lane, bits.lane[lane]);
  warp.origin[reg] = origin;
}

__attribute__((noinline)) void receive_undefined_tiles(Warp& warp, const Instruction& in,
                                                       const Access& access,
                                                       const Payload& payload) {
  note_undefined_load(warp, in.space, access, payload.undefined);
  for (int tile = 0; tile < 4 && in.dst[tile] != kZero; ++tile) {
    Row bits{};
    for (int row = 0; row < kTileRows; ++row) {
      for (int byte : EachLane(payload.undefined_in(tile * kTileRows + row))) {
        reinterpret_cast<uint8_t*>(&bits)[row * kRowBytes + byte] = 0xFF;
      }
    }
    if (in.mode) transpose(&bits, &bits);
    set_tile_undefined(warp, in.dst[tile], bits, in.site);
  }
}

// Each of the first lanes gives the address of one row. Rows laid end to end are, word for word,
// what the lanes receive. `mode` asks for the transpose.
void load_tiles(Warp& warp, const Instruction& in, Mask lanes) {
  if (!has_whole_warp(warp, in, lanes)) return;
  const int tiles = in.dst[2] != kZero ? 4 : in.dst[1] != kZero ? 2 : 1;
  const Mask rows = low_bits(tiles * kTileRows);
  const Addresses addresses(warp, in, rows);
  const Access access = warp.access(in, addresses.lanes, addresses.of, kRowBytes);
  Payload payload;
  if (addresses.lanes != rows) std::memset(payload.bytes, 0, kRowBytes * kWarpSize);
  if (in.access & kAsync) {
    Access read = access;
    read.lanes = warp.block.shared.load(access, payload);
    warp.product_reads.emplace_back(read, warp.product_groups);
  } else {
    load_from(warp, in.space, access, payload);
  }
  for (int tile = 0; tile < tiles; ++tile) {
    const uint8_t* data = payload.bytes + tile * sizeof(Row);
    in.mode ? transpose(&warp.rows[in.dst[tile]], data)
            : void(std::memcpy(&warp.rows[in.dst[tile]], data, sizeof(Row)));
    warp.undefined[in.dst[tile]] = 0;
  }
  if (payload.undefined) receive_undefined_tiles(warp, in, access, payload);
}

void store_tiles(Warp& warp, const Instruction& in, Mask lanes) {
  if (!has_whole_warp(warp, in, lanes)) return;
  Payload payload;
  int tiles = 0;
  for (; tiles < 4 && in.src[1 + tiles] != kZero; ++tiles) {
    const Reg reg = in.src[1 + tiles];
    Row values = warp.rows[reg], bits;
    if (in.mode) transpose(&values, &values);
    std::memcpy(payload.bytes + tiles * sizeof(Row), &values, sizeof(Row));
    if (!warp.undefined[reg]) continue;
    if (is_in_flight(warp.origin[reg]))
      report_undefined(warp, in.site, reg, warp.undefined[reg], "is stored");
    for (int lane = 0; lane < kWarpSize; ++lane) bits.lane[lane] = undefined_bits(warp, reg, lane);
    if (in.mode) transpose(&bits, &bits);
    for (uint32_t byte = 0; byte < sizeof(Row); ++byte) {
      const bool is_undefined = reinterpret_cast<const uint8_t*>(&bits)[byte];
      payload.mark_undefined(tiles * kTileRows + byte / kRowBytes,
                             is_undefined << byte % kRowBytes);
    }
  }
  const Addresses addresses(warp, in, low_bits(tiles * kTileRows));
  store_to(warp, in.space, warp.access(in, addresses.lanes, addresses.of, kRowBytes), payload);
}

void transpose_tile(Warp& warp, const Instruction& in, Mask lanes) {
  if (!has_whole_warp(warp, in, lanes)) return;
  if (warp.undefined[in.src[0]] | warp.undefined[in.dst[0]]) {
    Row bits;
    for (int lane = 0; lane < kWarpSize; ++lane)
      bits.lane[lane] = undefined_bits(warp, in.src[0], lane);
    transpose(&bits, &bits);
    set_tile_undefined(warp, in.dst[0], bits, warp.origin[in.src[0]]);
  }
  transpose(&warp.rows[in.dst[0]], &warp.rows[in.src[0]]);
}

void begin_tile_instruction(Lowering& to) {
  for (const char* modifier : {"sync", "aligned", "m8n8", "b16"}) to.need(modifier);
  to.converge();
}

void lower_ldmatrix(Lowering& to) {
  begin_tile_instruction(to);
  const size_t tiles = 1 << to.need_one({"x1", "x2", "x4"});
  Instruction load = tile_load(to, to.take("trans"));
  load.access = kCollective;
  to.address(load, to.operand(1),
             to.choose({"shared", "shared::cta"}) < 0 ? Space::Generic : Space::Shared);
  const std::vector<Operand> elements = to.elements(0, tiles);
  for (size_t tile = 0; tile < tiles; ++tile)
    load.dst[tile] = to.target(elements[tile], RegKind::Narrow);
  to.emit(load);
}

void lower_stmatrix(Lowering& to) {
  begin_tile_instruction(to);
  const size_t tiles = 1 << to.need_one({"x1", "x2", "x4"});
  Instruction store = to.step(store_tiles);
  store.mode = to.take("trans");
  store.access = kCollective;
  to.address(store, to.operand(0),
             to.choose({"shared", "shared::cta"}) < 0 ? Space::Generic : Space::Shared);
  const std::vector<Operand> elements = to.elements(1, tiles);
  for (size_t tile = 0; tile < tiles; ++tile)
    store.src[1 + tile] = to.read(elements[tile], Type::B32);
  to.emit(store);
}

void lower_movmatrix(Lowering& to) {
  begin_tile_instruction(to);
  to.need("trans");
  to.simple({transpose_tile, RegKind::Narrow, Flow::Own}, Type::B32, 1);
}

}  // namespace

Instruction tile_load(Lowering& to, bool transposes) {
  Instruction load = to.step(vectorised<load_tiles>());
  load.mode = transposes;
  return load;
}

Opcodes matrix_opcodes() {
  return {{"stmatrix", lower_stmatrix},
          {"ldmatrix", lower_ldmatrix},
          {"movmatrix", lower_movmatrix},
          {"mma", lower_mma},
          {"wmma", lower_wmma}};
}

}  // namespace kernelproof::sim::ptx
