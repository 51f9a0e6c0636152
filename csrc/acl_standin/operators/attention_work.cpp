// The operator's second phase, which runs when its stream is synchronised.
#include <cmath>
#include <cstring>

#include "acl_standin/operators/attention.h"

namespace kp::acl {
namespace {

constexpr int64_t kElementBytes = 2;
constexpr uint64_t kScratchAlignment = 64;

// One sequence's [tokens, heads, size] in one piece: its own bytes, or a copy that joins its pages
// and its rope. The CPU kernel takes sizes in steps of 8, so a copy's rows may end in zeros.
class Joined {
 public:
  Joined(const std::vector<Tensor>& pages, const std::vector<Tensor>& ropes) : first_(pages[0]) {
    const int64_t own = first_.shape[2], whole = own + (ropes.empty() ? 0 : ropes[0].shape[2]);
    size = (whole + 7) / 8 * 8;
    if (pages.size() == 1 && size == own) {
      array = {first_.span ? bytes_of(first_) : nullptr, 0, first_.strides[0] * kElementBytes,
               first_.strides[1] * kElementBytes};
      return;
    }
    array = {nullptr, 0, first_.shape[1] * size * kElementBytes, size * kElementBytes};
    copy_.resize(pages.size() * first_.shape[0] * array.token);
    array.data = copy_.data();
    for (size_t page = 0; page < pages.size(); ++page) {
      char* const start = array.data + page * first_.shape[0] * array.token;
      move_rows(pages[page], start, true);
      if (!ropes.empty()) move_rows(ropes[page], start + own * kElementBytes, true);
    }
  }

  void copy_back() const {
    if (!copy_.empty()) move_rows(first_, array.data, false);
  }

  HeadArray array;
  int32_t size;

 private:
  void move_rows(const Tensor& page, char* start, bool is_inward) const {
    char* const own = page.span ? bytes_of(page) : nullptr;
    for (int64_t token = 0; token < page.shape[0]; ++token) {
      for (int64_t head = 0; head < page.shape[1]; ++head) {
        char* const row = own + (token * page.strides[0] + head * page.strides[1]) * kElementBytes;
        char* const copied = start + token * array.token + head * array.head;
        std::memcpy(is_inward ? copied : row, is_inward ? row : copied,
                    page.shape[2] * kElementBytes);
      }
    }
  }

  Tensor first_;
  std::vector<char> copy_;
};

// A device would read whatever is there, and give wrong values without a word.
void check_triangle(const Tensor& mask) {
  const char* const hidden = bytes_of(mask);
  std::vector<char> due(kMaskSide, 1);
  bool is_right = true;
  for (int64_t row = 0; row < kMaskSide; ++row) {
    due[row] = 0;
    is_right &= std::memcmp(hidden + row * kMaskSide, due.data(), kMaskSide) == 0;
  }
  require(is_right, kFault, "attenMask must be 1 above its diagonal and 0 elsewhere");
}

void attend(const AttentionWork& w, int64_t b, int64_t first_query, int64_t first_key) {
  using Pages = std::vector<Tensor>;
  const int64_t queries = w.queries[b], keys = w.keys[b];
  const auto run_of = [&](const Tensor& all, int64_t first, int64_t count) {
    if (!all.span) return Pages{};
    return Pages{part_of(entry_of(all, w.is_packed ? 0 : b), 0, w.is_packed ? first : 0, count)};
  };
  const Shape blocks = w.table.span ? integers_of(entry_of(w.table, b)) : Shape{};
  const auto keys_in = [&](const Tensor& all) {
    if (!w.table.span || !all.span) return run_of(all, first_key, keys);
    if (keys == 0) return Pages{part_of(entry_of(all, 0), 0, 0, 0)};
    Pages pages;
    for (int64_t key = 0; key < keys; key += all.shape[1]) {
      pages.push_back(entry_of(all, blocks[pages.size()]));
    }
    return pages;
  };
  const Joined q(run_of(w.q, first_query, queries), run_of(w.q_rope, first_query, queries));
  const Joined k(keys_in(w.k), keys_in(w.k_rope)), v(keys_in(w.v), {});
  const Joined out(run_of(w.out, first_query, queries), {});

  AttentionParams p{};
  p.dtype = w.q.type == ACL_FLOAT16 ? Float::fp16 : Float::bf16;
  p.mask = w.mask, p.window = w.window, p.scale = w.scale;
  p.batch = 1, p.q_tokens = queries, p.max_keys = keys;
  p.q_heads = w.q.shape[2], p.kv_heads = w.k.shape[2];
  p.head_size = q.size, p.value_size = v.size, p.v_column_stride = kElementBytes;
  p.q = q.array, p.k = k.array, p.v = v.array, p.out = out.array;
  Floats sinks = w.sink.span ? floats_of(w.sink) : Floats{}, lse(queries * p.q_heads);
  if (w.sink.span) p.sink = {reinterpret_cast<char*>(sinks.data()), 0, 0, sizeof(float)};
  if (w.lse.span) p.lse = {reinterpret_cast<char*>(lse.data()), 0, p.q_heads * 4, sizeof(float)};

  std::vector<char> memory(attention_scratch_bytes(p) + kScratchAlignment);
  char* const scratch =
      memory.data() + -reinterpret_cast<uintptr_t>(memory.data()) % kScratchAlignment;
  attention(p, {0, nullptr, scratch});
  out.copy_back();
  if (!w.lse.span) return;
  for (float& each : lse) each = each == -INFINITY ? INFINITY : each;  // CANN's mark for no keys
  store(run_of(w.lse, first_query, queries)[0], lse);
}

}  // namespace

void AttentionWork::run() const {
  if (triangle.span) check_triangle(triangle);
  int64_t first_query = 0, first_key = 0;
  for (size_t b = 0; b < queries.size(); first_query += queries[b], first_key += keys[b], ++b) {
    if (queries[b] > 0) attend(*this, b, first_query, first_key);
  }
}

}  // namespace kp::acl
