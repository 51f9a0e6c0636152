// Runs one attention problem through CANN's fused operator.
#include <algorithm>
#include <cmath>

#include "programs/aclnn/fused_attention.h"
#include "programs/protocol.h"

namespace kp::aclnn {
namespace {

using program::Layout;
using program::Problem;

constexpr int64_t kMaskSide = 2048;  // the causal modes take this one size, whatever the lengths

char* upload(Session& session, const Problem& p, const char* file, int64_t total) {
  char* const memory = session.allocate(total);
  program::read_input(p, file, [&](int64_t offset, const char* data, int64_t bytes) {
    KP_ACL(aclrtMemcpy, memory + offset, total - offset, data, bytes, ACL_MEMCPY_HOST_TO_DEVICE);
  });
  return memory;
}

// True where a key is hidden: above the diagonal.
aclTensor* causal_mask(Session& session) {
  std::vector<char> hidden(kMaskSide * kMaskSide, 1);
  for (int64_t row = 0; row < kMaskSide; ++row) std::fill_n(&hidden[row * kMaskSide], row + 1, 0);
  char* const memory = session.allocate(hidden.size());
  KP_ACL(aclrtMemcpy, memory, hidden.size(), hidden.data(), hidden.size(),
         ACL_MEMCPY_HOST_TO_DEVICE);
  return session.tensor(memory, ACL_BOOL, {kMaskSide, kMaskSide});
}

// The operator ignores sparseMode for a single query, which sees every key if it is aligned to the
// bottom right and only the first if it is aligned to the top left.
void set_mask(Session& session, const Problem& p, FusedAttention& attention) {
  const bool top_left = p.mask == Mask::causal_top_left;
  if (p.mask != Mask::none && p.q_len > 1) {
    attention.mask = causal_mask(session);
    attention.sparse_mode = top_left ? SparseMode::top_left : SparseMode::bottom_right;
  } else if (top_left) {
    attention.kv_lens = session.integers(std::vector<int64_t>(p.batch, 1));
  }
}

Shape shape_of(const Problem& p, int64_t heads, int64_t length) {
  if (p.layout == Layout::BNSD) return {p.batch, heads, length, p.head_dim};
  return {p.batch, length, heads, p.head_dim};
}

std::vector<char> attend(const Problem& p) {
  Session session;
  session.use_device(p.device);
  const aclrtStream stream = session.stream();

  const aclDataType type = p.dtype == Float::fp16 ? ACL_FLOAT16 : ACL_BF16;
  const Shape q_shape = shape_of(p, p.heads, p.q_len), kv_shape = shape_of(p, p.kv_heads, p.kv_len);
  char* const out = session.allocate(p.q_bytes());
  FusedAttention attention{};
  attention.query = session.tensor(upload(session, p, "q.bin", p.q_bytes()), type, q_shape);
  attention.key = session.list_of_one(upload(session, p, "k.bin", p.kv_bytes()), type, kv_shape);
  attention.value = session.list_of_one(upload(session, p, "v.bin", p.kv_bytes()), type, kv_shape);
  attention.out = session.tensor(out, type, q_shape);
  attention.heads = p.heads;
  attention.kv_heads = p.kv_heads;
  attention.scale = 1 / std::sqrt(static_cast<double>(p.head_dim));
  attention.layout = p.layout == Layout::BNSD ? "BNSD" : "BSND";
  set_mask(session, p, attention);

  // A copy does not wait for the stream.
  launch(session, attention, stream);
  KP_ACL(aclrtSynchronizeStream, stream);
  std::vector<char> result(p.q_bytes());
  KP_ACL(aclrtMemcpy, result.data(), result.size(), out, result.size(), ACL_MEMCPY_DEVICE_TO_HOST);
  session.close();
  return result;
}

std::vector<std::string> device_names() {
  Session session;
  const uint32_t count = session.device_count();
  const std::vector<std::string> names(count, count ? session.chip() : "");
  session.close();
  return names;
}

}  // namespace
}  // namespace kp::aclnn

int main(int argc, char**) {
  return kp::program::run({"test_aclnn", kp::aclnn::attend, kp::aclnn::device_names}, argc);
}
