// The operator's second phase, which runs when its stream is synchronised.
#include <cstring>

#include "acl_standin/attention.h"

namespace kp::acl {
namespace {

constexpr int kFault = ACL_ERROR_RT_AICORE_EXCEPTION;
constexpr int64_t kElementBytes = 2;
constexpr uint64_t kScratchAlignment = 64;

// The CPU kernel takes head sizes in steps of 8, and the operator takes any for a single query.
int64_t padded_size(const Tensor& tensor) { return (tensor.shape[3] + 7) / 8 * 8; }

// A tensor's bytes, or a copy of them whose rows end in zeros.
class PaddedRows {
 public:
  PaddedRows(const Tensor& tensor, const char* name)
      : own_(device_bytes(tensor.address, tensor.span, kFault, name)),
        row_(tensor.shape[3] * kElementBytes),
        padded_row_(padded_size(tensor) * kElementBytes),
        rows_(row_ == padded_row_ ? 0 : tensor.span / row_),
        copy_(rows_ * padded_row_) {
    for (size_t r = 0; r < rows_; ++r) std::memcpy(&copy_[r * padded_row_], own_ + r * row_, row_);
  }

  char* data() { return rows_ ? copy_.data() : own_; }

  void copy_back() {
    for (size_t r = 0; r < rows_; ++r) std::memcpy(own_ + r * row_, &copy_[r * padded_row_], row_);
  }

 private:
  char* own_;
  size_t row_, padded_row_, rows_;  // no rows if they need no padding
  std::vector<char> copy_;
};

HeadArray strides_of(const AttentionWork& w, const Tensor& tensor) {
  const int64_t row = padded_size(tensor) * kElementBytes, plane = tensor.shape[2] * row;
  const int64_t strides[] = {tensor.shape[1] * plane, plane, row};
  return {nullptr, strides[0], strides[w.token_axis], strides[w.head_axis]};
}

// All but the arrays' addresses.
AttentionParams params_of(const AttentionWork& w) {
  AttentionParams p{};
  p.dtype = w.q.type == ACL_FLOAT16 ? Float::fp16 : Float::bf16;
  p.mask = w.mask;
  p.head_size = p.value_size = static_cast<int32_t>(padded_size(w.q));
  p.batch = w.q.shape[0];
  p.q_heads = w.q.shape[w.head_axis];
  p.kv_heads = w.k.shape[w.head_axis];
  p.q_tokens = w.q.shape[w.token_axis];
  p.max_keys = w.k.shape[w.token_axis];
  p.scale = w.scale;
  p.q = p.out = strides_of(w, w.q);
  p.k = p.v = strides_of(w, w.k);
  p.v_column_stride = kElementBytes;
  if (!w.kv_lens.empty()) p.kv_lens = {reinterpret_cast<const char*>(w.kv_lens.data()), 0, true};
  return p;
}

// A device would read whatever is there, and give wrong values without a word.
void check_triangle(const Tensor& mask) {
  const char* const hidden = device_bytes(mask.address, mask.span, kFault, "attenMask");
  std::vector<char> due(kMaskSide, 1);
  bool is_right = true;
  for (int64_t row = 0; row < kMaskSide; ++row) {
    due[row] = 0;
    is_right &= std::memcmp(hidden + row * kMaskSide, due.data(), kMaskSide) == 0;
  }
  require(is_right, kFault, "attenMask must be 1 above its diagonal and 0 elsewhere");
}

}  // namespace

uint64_t AttentionWork::workspace_bytes() const {
  return attention_scratch_bytes(params_of(*this)) + kScratchAlignment;
}

void AttentionWork::run(const void* workspace) const {
  if (triangle) check_triangle(*triangle);
  char* scratch = device_bytes(workspace, workspace_bytes(), kFault, "the workspace");
  scratch += -reinterpret_cast<uintptr_t>(scratch) % kScratchAlignment;

  PaddedRows queries(q, "query"), keys(k, "key"), values(v, "value"), result(out, "attentionOut");
  AttentionParams params = params_of(*this);
  params.q.data = queries.data();
  params.k.data = keys.data();
  params.v.data = values.data();
  params.out.data = result.data();
  attention(params, {0, nullptr, scratch});
  result.copy_back();
}

}  // namespace kp::acl
