"""Mistakes in the modules' host code. The quick suite on the stand-in must catch each.

All are compiled into one library, where a variable turns on one at a time.
"""

import os
import re
import shutil
import subprocess
from dataclasses import replace
from typing import NamedTuple

import pytest

from ascend.modules import cases_of, impl, row_of, subject
from ascend.tools import ROOT
from kernelproof.prebuilt.target import load_module
from kernelproof.row import Status
from needs import need


class Mistake(NamedTuple):
    file: str  # an op's folder, or a file in csrc/npu
    right: str  # with the part to change between « and »
    wrong: str
    op: str
    words: tuple[str, ...] = ()  # that narrow the search for a case, to save time


PAGED, DELTA = "paged_attention", "fused_recurrent_gated_delta_rule"
MISTAKES = {
    # Argument order
    "the norm and the sum swapped": Mistake(
        "norm",
        "normed = call.late_output(«input»",
        "residual",
        "fused_add_rms_norm",
    ),
    "keys given as values": Mistake("attention", "List{«a.value»}", "a.key", "attention"),
    "kept groups given as groups": Mistake(
        "steps.h", "«how.kept_groups»,", "how.groups", "grouped_topk"
    ),
    "the limit given as alpha": Mistake("steps.h", "«how.alpha»", "how.limit", "swigluoai_and_mul"),
    # Flags
    "the right half activated": Mistake("steps.h", "Left*/ «true»", "false", "gelu_and_mul"),
    "tanh for erf": Mistake(
        "steps.h", "«activation == Activation::gelu_tanh»", "true", "gelu_and_mul"
    ),
    "always NeoX": Mistake("rope", "«p.is_neox»", "true", "rotary_embedding", ("interleaved",)),
    "sections never interleaved": Mistake(
        "head_rope", "«p.sections_take_turns»", "false", "mrope", ("interleaved",)
    ),
    "Gemma's norm for any": Mistake(
        "head_rope", "plan(«p.weight_offset == 0»", "false", "fused_qk_norm_rope"
    ),
    "never renormalised": Mistake(
        "moe_topk", "p.topk, «p.renormalize», false", "false", "moe_fused_topk"
    ),
    "groups scored by their best": Mistake(
        "steps.h", "«bias.data && how.groups > 1»", "false", "grouped_topk"
    ),
    "cumulative expert sizes": Mistake(
        "moe_index", "kDropless, «kCounts»", "1", "moe_compute_index"
    ),
    "counts taken as cumulative": Mistake("products", "kAlongRows, «kCounts»", "0", "group_gemm"),
    "causal from the top left": Mistake(
        "attention", "Mask::causal ? «kBottomRight»", "kTopLeft", "attention"
    ),
    "a window one too wide": Mistake(
        "attention", "«batch.window - 1»", "batch.window", "attention", ("window",)
    ),
    # Layout
    "lengths that are not cumulative": Mistake(
        "attention", "«cumulative(batch.queries)»", "batch.queries", PAGED, ("batch",)
    ),
    "lse by token": Mistake("attention", "«lse.transposed(1, 2)»", "lse", "attention", ("lse",)),
    "a mask that hides the diagonal": Mistake("attention", "mask, «1»)", "0", "attention"),
    "the rope taken from the latents": Mistake(
        "attention", "k.slice(3, «kLatentSize», kRopeSize)", "0", PAGED, ("latent",)
    ),
    "a state that is not transposed": Mistake(
        "delta_rule", "ours = «states.transposed(2, 3)»", "states", DELTA
    ),
    "weights that are not transposed": Mistake(
        "products", "«b.transposed(1, 2)»", "b", "group_gemm"
    ),
    "strides in bytes": Mistake(
        "tensor.cpp", "«byte_strides[axis] / bytes_of(type)»", "byte_strides[axis]", "rms_norm"
    ),
    "a view's offset dropped": Mistake("call.cpp", "«skew / bytes_of(view.type)»", "0", "rms_norm"),
    "padding slots passed on": Mistake(
        "cache_write", "«given[token] >= 0»", "true", "reshape_paged_cache"
    ),
    "strides within a block passed on": Mistake(
        "cache_write", "«cache.slice(0, 0, 1).is_dense()»", "true", "reshape_paged_cache"
    ),
    # Workspace
    "the first operator's workspace for all": Mistake(
        "call.cpp", "«std::max(most, step.workspace_bytes)»", "uint64_t{64}", "rms_norm"
    ),
    "no workspace": Mistake(
        "call.cpp", "«step.workspace_bytes ? workspace : nullptr»", "nullptr", "rms_norm"
    ),
    # Streams and devices
    "the default stream": Mistake(
        "call.cpp", "executor, «context_.stream»", "nullptr", "rms_norm", ("side-stream",)
    ),
    "the caller's device": Mistake(
        "call.cpp", "«current == context_.device»", "true", "rms_norm", ("second-device",)
    ),
    "the device not restored": Mistake(
        "call.cpp", "«callers_device_ >= 0»", "false", "rms_norm", ("second-device",)
    ),
    # Leaks
    "tensors never destroyed": Mistake(
        "call.cpp", "releases_) «release()»", "void()", "silu_and_mul"
    ),
    "a list's members destroyed twice": Mistake(
        "call.cpp", "if («made») members", "nullptr", "attention", ("keys-7",)
    ),
    "executors left when it declines": Mistake(
        "call.cpp", "«step.executor && destroy»", "false", "moe_fused_topk", ("sigmoid",)
    ),
}
_SWITCH = """
#include <cstdlib>
#include <cstring>
static bool planted(const char* name) {
  return std::getenv("PLANTED") && !std::strcmp(std::getenv("PLANTED"), name);
}
"""


def plant(folder, name, mistake):
    is_op = "." not in mistake.file
    path = folder / (f"ops/{mistake.file}/ascend.cpp" if is_op else f"npu/{mistake.file}")
    parts = re.split("[«»]", mistake.right)
    pattern = "".join("({})".format(r"\s+".join(map(re.escape, p.split(" ")))) for p in parts)
    changed = rf'\1(planted("{name}") ? ({mistake.wrong}) : (\2))\3'
    text, count = re.subn(pattern, changed, path.read_text())
    assert count == 1, f"{path} has {mistake.right!r} {count} times"
    path.write_text(text)


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """Our impl, with the functions of the library that holds the mistakes."""
    bindings, folder = ROOT / "build/bindings/libbindings.a", tmp_path_factory.mktemp("planted")
    need(shutil.which("g++") and bindings.exists(), "g++ and the built bindings")
    sources = [*ROOT.glob("csrc/npu/*"), *ROOT.glob("csrc/ops/*/ascend.cpp")]
    copies = [folder / source.relative_to(ROOT / "csrc") for source in sources]
    for source, copy in zip(sources, copies, strict=True):
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, copy)
    for name, mistake in MISTAKES.items():
        plant(folder, name, mistake)
    files = [*(copy for copy in copies if copy.suffix == ".cpp"), "cpu/indices.cpp"]
    (folder / "all.cpp").write_text(_SWITCH + "".join(f'#include "{file}"\n' for file in files))

    target = subject().target
    ops = {mistake.op: target.manifest.ops[mistake.op] for mistake in MISTAKES.values()}
    flags = ["-std=c++17", "-shared", "-fPIC", "-fvisibility=hidden", "-w", "-DKP_ACL_STANDIN"]
    flags += ["-I.", f"-I{ROOT}/csrc", f"-I{ROOT}/csrc/acl_standin/include", "-o", "all.so"]
    flags += [f"-Wl,--undefined=PyInit_{name.removesuffix('.so')}" for name in ops.values()]
    subprocess.run(["g++", *flags, "all.cpp", bindings, "-ldl"], cwd=folder, check=True)
    opened = impl()  # which loads the stand-in
    for name in set(ops.values()):
        os.link(folder / "all.so", folder / name)
    functions = {op: getattr(load_module(folder / name), op) for op, name in ops.items()}
    return replace(opened, functions=functions)


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_in_the_host_code_is_caught(planted, name, monkeypatch):
    mistake = MISTAKES[name]
    monkeypatch.setenv("PLANTED", name)
    failing = (c for c in cases_of(mistake.op, *mistake.words) if row_of(c, planted).failed)
    case = next(failing, None)
    assert case, "every case passed"
    monkeypatch.delenv("PLANTED")
    assert row_of(case, planted).status in (Status.GREEN, Status.SKIPPED)
