"""Whether vLLM and SGLang will load a plan's checkpoint, by what their loaders check.

The search already meets what both ask of heads and blocks. Here is what it cannot or may not mend.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from kernelproof.pad import families
from kernelproof.pad.families import Family
from kernelproof.pad.geometry import COUNTS, round_up
from kernelproof.pad.inventory import Split
from kernelproof.pad.plan import VOCAB_MULTIPLE, Plan
from kernelproof.pad.search import VECTOR

_QWEN_EXPERTS = (families.QWEN3_MOE, families.QWEN3_5_MOE, families.QWEN3_NEXT)


class Finding(NamedTuple):
    cause: str
    flag: str | None = None  # the engine's own, with which it loads all the same
    option: str | None = None  # ours, with which the checkpoint loads


Check = Callable[["Engine", Plan], Iterator[Finding]]


class Engine(NamedTuple):
    name: str
    version: str  # whose source the checks follow
    checks: tuple[Check, ...]
    whole_tower: Mapping[str, str]  # by family: the flag that keeps a vision tower on every rank
    needs_an_expert_per_rank: tuple[Family, ...]
    needs_single_experts: tuple[Family, ...]

    def findings(self, plan: Plan) -> list[Finding]:
        return [finding for check in self.checks for finding in check(self, plan)]


def _splits(plan: Plan) -> list[Split]:
    return plan.source.inventory.splits


def _vocabulary(_: Engine, plan: Plan) -> Iterator[Finding]:
    rounded = round_up(plan.after.vocab_size, VOCAB_MULTIPLE)
    if plan.model.family.has_vocabulary and rounded % plan.ranks:
        cause = f"its vocabulary of {rounded} does not divide by {plan.ranks}"
        yield Finding(cause, option="--pad-vocab")


def _vision_tower(engine: Engine, plan: Plan) -> Iterator[Finding]:
    vision, family = plan.config.get("vision_config"), plan.model.family
    uneven = [
        f"{key} {size}"
        for key in ("num_heads", "num_attention_heads", "intermediate_size")
        if isinstance(vision, dict) and type(size := vision.get(key)) is int and size % plan.ranks
    ]
    if uneven:
        cause = f"the vision tower does not split ({', '.join(uneven)})"
        flag = engine.whole_tower.get(family.name)
        yield Finding(cause, flag, "--text-only" if family.tower and not flag else None)


def _few_experts(engine: Engine, plan: Plan) -> Iterator[Finding]:
    experts = plan.model.experts
    if plan.model.family in engine.needs_an_expert_per_rank and plan.ranks > experts:
        yield Finding(f"it takes no more ranks than the {experts} experts")


def _ragged_width(_: Engine, plan: Plan) -> Iterator[Finding]:
    for key, width in plan.after.widths().items():
        if (share := width // plan.ranks) % VECTOR:
            yield Finding(
                f"each rank's {COUNTS[key][0]} is {share}, and its activation kernels "
                f"need a multiple of {VECTOR}"
            )


def _derived_head_dim(_: Engine, plan: Plan) -> Iterator[Finding]:
    derived = plan.after.hidden_size // plan.after.num_attention_heads
    if plan.model.family is families.MIXTRAL and derived != plan.after.head_dim:
        yield Finding(
            f"its Mixtral code ignores head_dim, and would take {derived} for {plan.after.head_dim}"
        )


def _seed_oss_class(_: Engine, plan: Plan) -> Iterator[Finding]:
    if families.with_llamas_classes(plan.config) != plan.config:
        yield Finding("it has no Seed-OSS: set architectures in config.json back to Llama's")


def _act_order(_: Engine, plan: Plan) -> Iterator[Finding]:
    if any(split.format.act_order for split in _splits(plan)):
        yield Finding("it reads no groups in activation order (g_idx), padded or not")


def _beyond_marlin(_: Engine, plan: Plan) -> Iterator[Finding]:
    if any(split.format.beyond_marlin for split in _splits(plan)):
        yield Finding("it reads only symmetric GPTQ of 4 or 8 bits, padded or not")


def _stacked_experts(engine: Engine, plan: Plan) -> Iterator[Finding]:
    family = plan.model.family
    if family in engine.needs_single_experts and any(s.rule.stacked for s in _splits(plan)):
        yield Finding(f"it reads {family.name}'s experts only one by one, padded or not")


_COMMON = (_vision_tower, _few_experts, _stacked_experts, _beyond_marlin)
_QWEN_TOWERS = (families.QWEN3_5.name, families.QWEN3_5_MOE.name)
VLLM = Engine(
    "vLLM",
    "0.36",
    (_vocabulary, *_COMMON, _act_order),
    dict.fromkeys(_QWEN_TOWERS, "--mm-encoder-tp-mode data"),
    _QWEN_EXPERTS,
    (families.MIXTRAL,),
)
SGLANG = Engine(
    "SGLang",
    "1.0",
    (*_COMMON, _ragged_width, _derived_head_dim, _seed_oss_class),
    dict.fromkeys(_QWEN_TOWERS, "--mm-enable-dp-encoder"),
    (*_QWEN_EXPERTS, families.DEEPSEEK_V3, families.GLM4_5),
    (families.MIXTRAL, families.QWEN3_MOE, families.QWEN3_NEXT, families.GLM4_5),
)
ENGINES = (VLLM, SGLANG)
