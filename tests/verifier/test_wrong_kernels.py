"""Kernels that are wrong only where two things meet. No case was written for any of them."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from kernelproof import testing
from kernelproof.catalog import all_specs
from kernelproof.verify.select import Selection, select
from soak import sampled
from verifier import kernels
from verifier.kernels import dense, paged
from verifier.tools import write


def when(condition, **changes):
    def edit(call):
        if condition(call):
            call.update({n: c(call) if callable(c) else c for n, c in changes.items()})

    return edit


def always(**changes):
    return when(lambda call: True, **changes)


def misplacing_the_second_half(table, query, size):
    return size if table.dtype != query.dtype else table.shape[1]


WRONG = {
    "decode ignores the window": paged(when(lambda call: call["is_decode"], window=0)),
    "decode ignores the scale": paged(when(lambda call: call["is_decode"], scale=None)),
    "paged: no sink without a mask": paged(when(lambda call: call["mask"] == "none", sink=None)),
    "no sink without a mask": dense(when(lambda call: call["mask"] == "none", sink=None)),
    "paged: a sink for each split": paged(always(sinks=lambda call: 1 + call["keys"] // 8192)),
    "a sink for each split": dense(always(sinks=lambda call: 1 + call["keys"] // 8192)),
    "the prefix reaches past kv_lens": dense(
        always(keys=lambda call: max(call["keys"], min(call["prefix"], call["room"])))
    ),
    "16-bit block ids": paged(always(blocks=lambda call: call["blocks"] & 0xFFFF)),
    "paged: 8,192 keys at most": paged(always(keys=8192)),
    "65,536 keys at most": dense(always(keys=lambda call: min(call["keys"], 65_536))),
    "weighs evicted pages by 0": paged(always(skips=False)),
    "partial rotation with an fp32 table": kernels.rope(misplacing_the_second_half),
    "0 / 0 when the scores underflow": kernels.router(guard=0),
    "writes 16-bit block ids": kernels.cache_write(block_of=lambda blocks: blocks & 0xFFFF),
    "writes slot -1": kernels.cache_write(is_kept=lambda slots: slots == slots),
}


def keeping_its_first_lengths(kernel):
    def paged_attention(out, q, key_cache, value_cache, table, kv_lens, *more, **options):
        kv_lens.plan = getattr(kv_lens, "plan", kv_lens.clone())
        kernel(out, q, key_cache, value_cache, table, kv_lens.plan, *more, **options)

    return paged_attention


WRONG |= {
    "keeps a plan of the lengths": keeping_its_first_lengths(paged()),
    "takes equal lengths for full ones": dense(
        when(lambda call: call["keys"] > 100, keys=lambda call: call["room"])
    ),
}
RIGHT = [dense(), paged(), kernels.rope(), kernels.router(1e-20), kernels.cache_write()]


def first_failure(kernel, checks):
    with pytest.raises(AssertionError) as failure:
        for check in sorted(
            checks, key=lambda check: all_specs()[check.case.op].memory(check.case)
        ):
            check(kernel)
    return str(failure.value)


def combinations(kernel, seed):
    return testing.checks(kernel.__name__, only="combinations", skip="hardening", seed=seed)


@pytest.mark.parametrize("name", sampled(list(WRONG), 6))
def test_it_is_caught(name):
    seed = list(WRONG).index(name)
    assert first_failure(WRONG[name], combinations(WRONG[name], seed)).startswith(
        ("DRIFT", "FAULT")
    )


@pytest.mark.parametrize("kernel", sampled(RIGHT, 2), ids=lambda kernel: kernel.__name__)
def test_without_its_bug_it_passes(kernel):
    testing.assert_passes(kernel, combinations(kernel, 0))


def test_reading_evicted_pages_is_named_as_the_cause():
    checks = testing.checks("paged_attention", only="evicted", skip="hardening")
    assert "engines leave stale NaN" in first_failure(WRONG["weighs evicted pages by 0"], checks)


@pytest.mark.parametrize("op", ["attention", "paged_attention"])
def test_nothing_but_nan_fails_every_case_with_evicted_keys(op):
    for check in testing.checks(op, only="-evicted", suite="full", strict=True):
        with pytest.raises(AssertionError, match="all NaN"):
            check(lambda out, *args, **kwargs: out.fill_(torch.nan))


DEEPSEEK = {
    "model_type": "deepseek_v3",
    "hidden_size": 7168,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "kv_lora_rank": 512,
    "qk_rope_head_dim": 64,
    "qk_nope_head_dim": 128,
    "rope_scaling": {"type": "yarn", "factor": 40, "mscale": 1.0, "mscale_all_dim": 1.0},
}
WINDOWED = {"hidden_size": 512, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64}
GPT_OSS = {
    "model_type": "gpt_oss",
    **WINDOWED,
    "sliding_window": 128,
    "layer_types": ["sliding_attention", "full_attention"] * 3,
}
GEMMA = {
    "model_type": "gemma3_text",
    **WINDOWED,
    "sliding_window": 1024,
    "sliding_window_pattern": 6,
    "query_pre_attn_scalar": 168,
}


def model_checks(config, op):
    config = {"num_hidden_layers": 6, **config}
    cases = select(Selection(model=Path(write("config.json", json.dumps(config)))))
    return [testing.Check(all_specs()[op], case) for case in cases if case.op == op]


@pytest.mark.parametrize("make", [dense, paged])
@pytest.mark.parametrize(
    ("config", "edit"),
    [
        (DEEPSEEK, always(scale=None)),
        (GEMMA, always(scale=None)),
        (GEMMA, when(lambda call: not call["window"], keys=0)),
        (GEMMA, always(window=0)),
        (GPT_OSS, when(lambda call: not call["window"], keys=0)),
    ],
)
def test_a_models_own_options_are_tried(cli, config, edit, make):
    checks = model_checks(config, make().__name__)
    assert first_failure(make(edit), checks).startswith("DRIFT")


def test_deepseeks_scale_is_that_of_a_whole_head_raised_by_yarn(cli):
    scales = {check.case.params["scale"] for check in model_checks(DEEPSEEK, "paged_attention")}
    np.testing.assert_allclose(list(scales), [0.1352337788608801])


@pytest.mark.parametrize("op", ["rotary_embedding", "reshape_paged_cache", "paged_attention"])
@pytest.mark.parametrize("config", [DEEPSEEK, GPT_OSS], ids=["deepseek", "gpt-oss"])
def test_a_right_kernel_passes_a_models_cases(cli, config, op):
    [kernel] = [each for each in RIGHT if each.__name__ == op]
    testing.assert_passes(kernel, model_checks(config, op))
