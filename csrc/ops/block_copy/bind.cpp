#include <algorithm>
#include <map>

#include "bindings/array_list.h"
#include "bindings/launch.h"
#include "bindings/module.h"
#include "ops/block_copy/params.h"

namespace kp::bindings::block_copy {

constexpr const char* kBlockCopy = "block_copy";

// Which blocks go where, in both forms of block_copy.
struct BlockLists {
  const Array src, dst, cum_sum;

  BlockLists(py::handle src_, py::handle dst_, py::handle cum_sum_)
      : src({kBlockCopy, "src_block_indices", src_}),
        dst({kBlockCopy, "dst_block_indices", dst_}),
        cum_sum({kBlockCopy, "cum_sum", cum_sum_}) {
    for (const Array* indices : {&src, &dst, &cum_sum}) indices->expect_type(kInt32);
    src.expect_ndim(1, 1, "[sources]");
    cum_sum.expect_shape_of(src);
    dst.expect_ndim(1, 1, "[destinations]");
  }

  bool is_empty() const { return src.count() == 0 || dst.count() == 0; }

  BlockCopyParams params() const {
    BlockCopyParams p{};
    p.sources = src.count(), p.destinations = dst.count();
    p.src = src.as<int32_t>(), p.dst = dst.as<int32_t>(), p.cum_sum = cum_sum.as<int32_t>();
    return p;
  }
};

// A block that is not contiguous is several runs, each of which is copied as a cache of its own.
// Runs of one block stride and length share a launch.
using Runs = std::map<std::pair<int64_t, int64_t>, std::vector<int64_t>>;

void add_runs(Runs& runs, const Array& cache) {
  std::vector<std::pair<int64_t, int64_t>> axes;  // stride and size
  for (int axis = 1; axis < cache.ndim; ++axis) {
    if (cache.size(axis) == 0) return;
    if (cache.size(axis) > 1) axes.emplace_back(cache.stride(axis), cache.size(axis));
  }
  std::sort(axes.begin(), axes.end());
  int64_t run_bytes = cache.element_bytes;
  std::vector<int64_t> starts{reinterpret_cast<int64_t>(cache.data)};
  for (const auto& [stride, size] : axes) {
    if (stride == run_bytes || cache.size(0) == 0) {
      run_bytes *= size;
      continue;
    }
    for (size_t i = 0, more = starts.size() * (size - 1); i < more; ++i) {
      starts.push_back(starts[i] + stride);
    }
  }
  std::vector<int64_t>& alike = runs[{cache.size(0) > 1 ? cache.stride(0) : 0, run_bytes}];
  alike.insert(alike.end(), starts.begin(), starts.end());
}

void block_copy(py::handle key_caches, py::handle value_caches, py::handle src, py::handle dst,
                py::handle cum_sum) {
  ArrayList caches;
  const size_t layers = caches.append({kBlockCopy, "key_caches", key_caches});
  const Argument values{kBlockCopy, "value_caches", value_caches};
  if (const size_t count = caches.append(values); count != layers) {
    values.value_error("has length " + std::to_string(count),
                       std::to_string(layers) + " like key_caches");
  }
  const BlockLists lists(src, dst, cum_sum);
  if (layers == 0) return;

  const Array& first = caches.arrays().front();
  Runs runs;
  std::vector<const Array*> written;
  for (const Array& cache : caches.arrays()) {
    cache.expect_ndim(1, Layout::kMaxDims, "[blocks, ...]");
    if (cache.size(0) != first.size(0)) {
      cache.wrong_shape("the " + std::to_string(first.size(0)) + " blocks of " + first.name);
    }
    cache.expect_output({&lists.src, &lists.dst, &lists.cum_sum});
    add_runs(runs, cache);
    written.push_back(&cache);
  }
  caches.expect_disjoint();
  const Writes writes(written);
  if (lists.is_empty()) return;

  // The indices are the same for every launch, so a CPU refuses them before the first one writes.
  BlockCopyParams params = lists.params();
  params.blocks = first.size(0);
  params.addresses_on_host = true;
  for (auto& [form, starts] : runs) {
    if (starts.size() % 2) starts.push_back(starts.back());  // the kernels take pairs
    std::tie(params.block_stride, params.block_bytes) = form;
    params.layers = static_cast<int64_t>(starts.size() / 2);
    std::vector<int64_t> halves[2];
    for (size_t i = 0; i < starts.size(); ++i) halves[i % 2].push_back(starts[i]);
    params.key_caches = halves[0].data(), params.value_caches = halves[1].data();
    launch(kp::block_copy, params, first);
  }
}

void block_copy_by_address(py::handle key_cache_ptrs, py::handle value_cache_ptrs, py::handle src,
                           py::handle dst, py::handle cum_sum, py::handle numel_per_block,
                           py::handle cache_dtype) {
  constexpr const char* op = kBlockCopy;
  const Array key_caches({op, "key_cache_ptrs", key_cache_ptrs}),
      value_caches({op, "value_cache_ptrs", value_cache_ptrs});
  const BlockLists lists(src, dst, cum_sum);
  const int64_t element_bytes = Argument{op, "cache_dtype", cache_dtype}.dtype_bytes();

  // Any int32 index times the block's bytes then fits in 64 bits.
  const int64_t numel =
      Argument{op, "numel_per_block", numel_per_block}.integer(0, UINT32_MAX / element_bytes);
  for (const Array* addresses : {&key_caches, &value_caches}) addresses->expect_type(kInt64);
  key_caches.expect_ndim(1, 1, "[layers]");
  value_caches.expect_shape_of(key_caches);
  for (const Array* other : {&value_caches, &lists.src, &lists.dst, &lists.cum_sum}) {
    other->expect_on_device_of(key_caches);
  }
  expect_unrecorded(key_caches);
  if (key_caches.count() == 0 || lists.is_empty() || numel == 0) return;

  BlockCopyParams params = lists.params();
  params.layers = key_caches.count();
  params.blocks = int64_t{INT32_MAX} + 1;
  params.block_bytes = params.block_stride = numel * element_bytes;
  params.key_caches = key_caches.as<int64_t>(), params.value_caches = value_caches.as<int64_t>();
  launch(kp::block_copy, params, key_caches);
}

void add_to_xllm_cache(py::module_& module) {
  if (!kp::block_copy) return;
  define(module, "block_copy", block_copy,
         "Copies blocks within every layer's caches, which are lists of [blocks, ...].",
         "key_caches"_a, "value_caches"_a, "src_block_indices"_a, "dst_block_indices"_a,
         "cum_sum"_a);
  module.def("block_copy", block_copy_by_address, "key_cache_ptrs"_a, "value_cache_ptrs"_a,
             "src_block_indices"_a, "dst_block_indices"_a, "cum_sum"_a, "numel_per_block"_a,
             "cache_dtype"_a,
             "xllm_cache alone also takes xLLM's form, which has no bounds to check against: "
             "block_copy(key_cache_ptrs, value_cache_ptrs, src_block_indices, dst_block_indices, "
             "cum_sum, numel_per_block, cache_dtype).");
}

}  // namespace kp::bindings::block_copy
