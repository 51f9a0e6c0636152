"""Bugs to plant in csrc/gpu. All are compiled in together, and `BUG` is true for one at a time."""

from dataclasses import dataclass

from kernelproof.verify.mutation.mutant import Mutant


@dataclass(frozen=True)
class Edit:
    op: str
    name: str
    file: str  # in csrc/gpu
    right: str  # occurs there once
    wrong: str  # takes its place; it is as right as before unless BUG is true

    @property
    def mutant(self) -> Mutant:
        return Mutant(self.op, self.name, is_bug=True, in_cuda=True, is_strict=True)


def _either(op: str, name: str, file: str, right: str, wrong: str) -> Edit:
    """For an expression."""
    return Edit(op, name, file, right, f"(BUG ? ({wrong}) : ({right}))")


def _unless(op: str, name: str, file: str, before: str, statement: str) -> Edit:
    """Leaves a statement out. `before` is the text that leads up to it."""
    return Edit(op, name, file, before + statement, f"{before}if (!BUG) {statement}")


_NORM, _GATE, _ROPE = "kernels/norm.cu", "kernels/activation.cu", "kernels/rope.cu"
_TOPK, _SORT, _COMBINE = (f"kernels/moe_{name}.cu" for name in ("topk", "index", "combine"))
_CACHE = "kernels/cache.cu"
_TILED, _SOFTMAX = "attention/tiled.h", "attention/softmax.h"
_MEAN = "squares / static_cast<float>(p.width)"

EDITS = (
    _unless(
        "rms_norm", "no barrier in the block's sum", "team.h", "] = x;\n  ", "__syncthreads();"
    ),
    Edit(
        *("rms_norm", "reads partial sums that no warp wrote", "team.h"),
        *("lane < blockDim.x / kTeam ?", "BUG || lane < blockDim.x / kTeam ?"),
    ),
    _either(
        "rms_norm",
        "shuffles over half a warp",
        "team.h",
        "mask < lanes",
        "mask < lanes && mask < 16",
    ),
    _either(
        "rms_norm",
        "eps outside the root",
        _NORM,
        f"rsqrtf({_MEAN} + p.eps)",
        f"1 / (sqrtf({_MEAN}) + p.eps)",
    ),
    Edit(
        *("rms_norm", "sums only what its registers hold", _NORM),
        "row.take(column, row.first_read(column), squares);",
        "if (!BUG) row.take(column, row.first_read(column), squares);",
    ),
    _either(
        *("fused_add_rms_norm", "rereads the input for the sum", _NORM),
        *("kAdds ? row.residual : row.input", "row.input"),
    ),
    _either(
        *("fused_add_rms_norm", "idle threads repeat the last row", _NORM),
        *("first + threadIdx.y < p.rows ? p.width : 0", "p.width"),
    ),
    Edit(
        *("silu_and_mul", "stores a whole pack at the tail", _GATE),
        *("(out + column, left);", "(out + column, BUG ? P::kSize : left);"),
    ),
    Edit(
        *("silu_and_mul", "loads a whole pack at the tail", _GATE),
        *("p.width + column, left);", "p.width + column, BUG ? P::kSize : left);"),
    ),
    Edit(
        *("silu_and_mul", "converts with round toward zero", _GATE),
        "return active[i] * up[i];",
        "const float x = active[i] * up[i];"
        "return BUG ? __uint_as_float(__float_as_uint(x) & 0xFFFFE000) : x;",
    ),
    Edit(
        *("silu_and_mul", "32-bit row offsets", _GATE),
        "p.input.at<T>(row);",
        "BUG ? p.input.at<T>(0) + int(p.input.at<T>(row) - p.input.at<T>(0)) : p.input.at<T>(row);",
    ),
    _either(
        "gelu_and_mul",
        "a coefficient to three digits",
        _GATE,
        "fast_exp2(log_tail)",
        "fast_exp2(log_tail + 0.00111f * fabsf(x))",
    ),
    _either(
        *("rotary_embedding", "admits the position past the cache", _ROPE),
        *("position >= p.max_positions", "position > p.max_positions"),
    ),
    _either(
        *("rotary_embedding", "takes a pack's first angles twice", _ROPE),
        *("first == start", "true"),
    ),
    _either(
        *("rotary_embedding", "steps through keys by the query's stride", _ROPE),
        *("(h - p.query.count) * p.key.stride", "(h - p.query.count) * p.query.stride"),
    ),
    _either("reshape_paged_cache", "skips only slot -1", _CACHE, "slot < 0", "slot == -1"),
    _either(
        *("reshape_paged_cache", "gives values the keys' width", _CACHE),
        *("head < write.source.count && offset < write.head_bytes", "head < write.source.count"),
    ),
    _either(
        *("block_copy", "ignores the values' alignment", _CACHE),
        *("keys | values | p.block_bytes", "keys | p.block_bytes"),
    ),
    _either(
        "moe_fused_topk",
        "a lane keeps its last of equals",
        _TOPK,
        "its_rank > rank",
        "its_rank >= rank",
    ),
    _either(
        *("moe_fused_topk", "ranks -0 below +0", _TOPK),
        *("bits < 0 ? -magnitude : magnitude", "bits < 0 ? ~magnitude : magnitude"),
    ),
    _unless(
        "moe_compute_index",
        "no barrier after clearing counters",
        _SORT,
        "counter(expert) = 0;\n    ",
        "__syncthreads();",
    ),
    Edit(
        *("moe_compute_index", "counts without an atomic", _SORT),
        "expert >= 0) atomicAdd(&counter(expert), 1);\n    }\n  }\n\n",
        "expert >= 0) BUG ? counter(expert)++ : atomicAdd(&counter(expert), 1);\n    }\n  }\n\n",
    ),
    Edit(
        *("moe_combine_result", "accumulates in fp16", _COMBINE),
        "sums[i] = fmaf(rows[j][i], weights[j], sums[i]);",
        "sums[i] = fmaf(rows[j][i], weights[j], BUG ? Half::low(Half::pair(sums[i], 0))"
        " : sums[i]);",
    ),
    _unless("attention", "uses V before its copy has landed", _TILED, "", "v_copy.finish();"),
    _unless("attention", "does not rescale the sum", _SOFTMAX, "", "sum *= factor;"),
    _either(
        "attention", "subtracts -inf from -inf", _SOFTMAX, "max == -kInfinity ? 0 : max", "max"
    ),
)
