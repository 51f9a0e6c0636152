"""Sampling of tokens."""

from kernelproof.specs.signature import In, New, Out


def apply_top_k_top_p(
    logits: Out, temperatures: In | None, top_k: In | None, top_p: In | None
) -> None:
    """Divides each row of `logits`, `[..., V]`, by its temperature, and sets to −inf what top-k and
    then top-p leave out. A token stays if fewer than k are better, and if their probabilities,
    renormalised after top-k, add up to less than p. So ties stay together, and the best always
    stays. Each option has one entry, or one for each row. k ≤ 0 is off, a temperature ≤ 0 keeps
    only the best, and NaN counts as −inf. V is below 2²³. The filters see the quotients
    before they are rounded.
    """


def random_sample(probs: In, uniforms: In | None = None) -> New:
    """Returns an int64 id for each row of `probs`, which need not add up to 1: the first whose
    running share exceeds the row's uniform, an fp32 from 0 up to 1. By default the uniforms come
    from torch's generator for a tensor, and else are fresh. An id has `p > 0`, or is 0 if none has.
    """
    return probs.new_empty(probs.shape[:-1]).long()


def top_k_top_p_sample(
    logits: In,
    temperatures: In | None = None,
    top_k: In | None = None,
    top_p: In | None = None,
    uniforms: In | None = None,
) -> New:
    """`apply_top_k_top_p`, a softmax and `random_sample` in one, without writing `logits`."""
    return logits.new_empty(logits.shape[:-1]).long()
