"""What padding leaves to the engine, and what a user should know before serving the result."""

from collections.abc import Iterator
from fractions import Fraction

from kernelproof.errors import UsageError
from kernelproof.pad.families import LLAMA_AS_SEED_OSS, MARKER, QWEN2
from kernelproof.pad.formats import MXFP4_BLOCKS
from kernelproof.pad.geometry import Axis, round_up
from kernelproof.pad.plan import VOCAB_MULTIPLE, Job, Plan


def warnings(job: Job, plan: Plan) -> list[str]:
    found = [*_vocabulary(plan), *_wider_experts(plan), *_mtp(plan), *_no_tower(plan)]
    found += [*_head_dim(plan), *_seed_oss(plan), *_padded_twice(plan)]
    found += [*_own_code(plan), *_absent_head(plan)]
    if plan is job.drafter:
        found += _shared_kv_heads(job.model, plan)
    return found


def refuse_unproven(job: Job, allow_own_code: bool) -> None:
    """These checkpoints could load without a complaint, and compute something else."""
    for plan in job.plans:
        for cause in (*_absent_head(plan), *(() if allow_own_code else _own_code(plan))):
            raise UsageError(f"{plan.checkpoint.folder}: {cause}")


def _vocabulary(plan: Plan) -> Iterator[str]:
    before, after = plan.before.vocab_size, plan.after.vocab_size
    if after != before:
        yield (
            f"The vocabulary gains {after - before} tokens that the tokenizer does not know, from "
            f"{before} on. Each has the mean logit, so greedy decoding picks none, and sampling "
            f"picks each with a chance of at most 1 in {before}."
        )
    elif plan.model.family.has_vocabulary and round_up(before, VOCAB_MULTIPLE) % plan.ranks:
        yield (
            f"The vocabulary ({before}) does not split over {plan.ranks} ranks. It is left to the "
            "engine, as dummy tokens in the checkpoint could be sampled."
        )


def _wider_experts(plan: Plan) -> Iterator[str]:
    """Experts are most of the weights, and engines have ways to split them as they are."""
    formats = {growth.split.format for growth in plan.growths if growth.split.rule.is_routed}
    if MXFP4_BLOCKS in formats and plan.before.intermediate_size % plan.ranks == 0:
        yield (
            "vLLM and SGLang widen gpt-oss's MXFP4 experts themselves as they load. If only "
            "the experts grow here, try the original first."
        )
    elif formats and all(g.split.rule.is_routed for g in plan.growths):
        yield (
            "Only the experts grow. The original may load with whole experts on each rank: "
            "--enable-expert-parallel in vLLM, --ep-size in SGLang."
        ) + " Recent versions of both can also cut FP8 blocks finer, on fewer kernels." * any(
            "weight_scale_inv" in stored.parts for stored in formats
        )


def _mtp(plan: Plan) -> Iterator[str]:
    hidden = plan.after.hidden_size
    if plan.source.inventory.has_mtp and plan.model.family.mtp_prefix and hidden % plan.ranks:
        yield (
            f"vLLM cannot speculate with the MTP layers on {plan.ranks} ranks: it splits mtp.fc by "
            f"hidden_size ({hidden}), which cannot be padded."
        )


def _head_dim(plan: Plan) -> Iterator[str]:
    derived = plan.after.hidden_size // plan.after.num_attention_heads
    if plan.model.family is QWEN2 and derived != plan.after.head_dim:
        yield (
            f"Older vLLM, such as 0.32, has Qwen2 code that ignores head_dim, and would take "
            f"{derived} for {plan.after.head_dim}. There, serve with --model-impl transformers."
        )


def _seed_oss(plan: Plan) -> Iterator[str]:
    if plan.stand_in is LLAMA_AS_SEED_OSS:
        kept = "biases" if plan.model.has_biases else "tokenizer"
        yield (
            f"The model_type seed_oss needs transformers 4.56 or later. It has Llama's layers and, "
            f"unlike mistral, keeps this model's {kept}. vLLM and SGLang still run it as Llama."
        )


def _no_tower(plan: Plan) -> Iterator[str]:
    if plan.text_only:
        yield "The vision tower is left out: the padded model takes no images."


def _own_code(plan: Plan) -> Iterator[str]:
    named = plan.checkpoint.config.get("auto_map")
    only_for_inputs = isinstance(named, dict) and all(
        name.endswith(("Tokenizer", "Processor", "FeatureExtractor")) for name in named
    )
    if plan.growths and named and not only_for_inputs:
        yield (
            "config.json names its own code in auto_map, and padding is proven only for the stock "
            f"{plan.model.family.name}. If that code reads head_dim and derives nothing else from "
            "the head counts or the MLP width, or your engine does not run it, --out writes the "
            "checkpoint with --allow-own-code."
        )


def _absent_head(plan: Plan) -> Iterator[str]:
    config = plan.checkpoint.config
    names = config.get("architectures") or []
    generates = any(name.endswith(("ForCausalLM", "ForConditionalGeneration")) for name in names)
    untied = config.get("tie_word_embeddings") is False
    expected = generates and untied and plan.model.family.has_vocabulary  # a drafter borrows one
    if expected and not plan.source.inventory.has_head:
        yield (
            "tie_word_embeddings is false, and there is no lm_head.weight. An engine will refuse "
            "this checkpoint, or run it with a random head, so --out does not write it. Get the "
            "missing tensor."
        )


def _padded_twice(plan: Plan) -> Iterator[str]:
    if MARKER in plan.checkpoint.config and plan.growths:
        yield "This checkpoint is already padded. Starting from the original may add less."


def _shared_kv_heads(model: Plan, drafter: Plan) -> Iterator[str]:
    def copies(plan: Plan) -> int:
        return plan.ranks // plan.after.pieces(Axis.KV, plan.ranks)

    if (skew := Fraction(copies(model), copies(drafter))) != 1:
        yield (
            "The checkpoints keep their ratio of KV bytes per token, but ranks share KV heads, so "
            f"on each rank the model's cache is {skew} times that ratio to the drafter's."
        )
