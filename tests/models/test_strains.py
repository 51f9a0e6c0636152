"""A model's cases catch the bugs that ordinary data at its sizes would hide."""

import pytest

from kernelproof import testing
from kernelproof.catalog import all_specs
from kernelproof.models.strains import STRAINED
from kernelproof.verify.select import Selection, select
from models.configs import SMALL, saved, without_transformers
from verifier.tools import write

HIDDEN_BUGS = {
    "qwen3.5": {
        "chunk_gated_delta_rule": ["factors the decay", "holds its factors in fp16"],
        "reshape_and_cache_flash": [
            *("writes padding to the last slot", "32-bit offsets", "ignores the strides of value")
        ],
        "fused_recurrent_gated_delta_rule": ["takes padding for the last slot"],
        "causal_conv1d_fn": ["takes padding for the last slot"],
        "causal_conv1d_update": ["takes padding for the last slot", "resumes one token late"],
        "fused_gdn_gating": ["has no threshold"],
        "fused_qk_norm_rope": ["keeps 16 bits of a position"],
        "gated_layer_norm": ["divides infinities"],
        "silu_and_mul": ["overflows as exp(x) / (1 + exp(x))", "keeps the last call's input"],
        "moe_fused_topk": ["does not subtract the maximum", "starts the maximum at 0"],
        "moe_expand_input": ["takes the last token for padding"],
        "fused_experts": ["takes padding for expert 0"],
        "top_k_top_p_sample": [
            *("keeps k + 1", "seeks top-p among 1024 tokens", "takes 32 candidates from a span")
        ],
    },
    "deepseek-v3": {
        "attention": ["subtracts no maximum", "maximum starts at 0", "takes a length of 0 for 1"],
        "grouped_topk": ["clamps the logits at 8"],
    },
    "gpt-oss": {
        "paged_attention": ["weighs values before the window by 0", "keeps the last call's table"],
    },
}


def checks(config, only):
    with without_transformers():
        cases = select(Selection(model=saved(config), only=only))
    return [testing.Check(all_specs()[case.op], case) for case in cases]


@pytest.mark.parametrize(
    ("name", "op", "bug"),
    [(n, op, bug) for n, ops in HIDDEN_BUGS.items() for op, bugs in ops.items() for bug in bugs],
)
def test_a_planted_bug_fails(cli, name, op, bug):
    own = checks(SMALL[name] | {"vocab_size": 5000}, (f"/{op}/",))
    with pytest.raises(AssertionError, match=r"DRIFT|FAULT"):
        testing.assert_passes(all_specs()[op].mutants().bugs[bug], own, arrays="numpy")


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        pytest.param(name, dtype, marks=[pytest.mark.soak] * (name + dtype != "qwen3.5bfloat16"))
        for name in SMALL
        for dtype in ("bfloat16", "float16", "float32")
        if (name, dtype) != ("gpt-oss", "float16")  # which lacks MXFP4's range
    ],
)
def test_valid_kernels_pass(cli, name, dtype):
    every = checks(SMALL[name] | {"dtype": dtype}, (STRAINED,))
    for op in {check.case.op for check in every}:
        for kernel in all_specs()[op].mutants().variants.values():
            testing.assert_passes(kernel, [c for c in every if c.case.op == op], arrays="numpy")


def test_a_kernel_may_decline_views(cli):
    kernel = write(
        "dense.py",
        "from kernelproof import ops\n"
        "def rms_norm(output, input, weight, eps=1e-6):\n"
        "    assert input.is_contiguous()\n"
        "    ops.rms_norm(output, input, weight, eps)\n",
    )
    flags = ("--model", saved(SMALL["deepseek-v3"]), "--only", "/rms_norm/")
    with without_transformers():
        run = cli.verify("--impl", kernel, *flags)
    assert run.status == 0 and " verified  " in run.out, run.out
    assert {row["status"] == "GREEN" for row in run.rows if "views" in row["name"]} == {False}


def test_rope_gets_the_head_size_that_its_library_form_needs(cli):
    kernel = write("rope.py", "from kernelproof.ops import rotary_embedding")
    run = cli.verify("--impl", kernel, "--only", "flat")
    assert run.status == 0, run.out
