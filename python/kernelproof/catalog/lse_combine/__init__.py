"""The merge of attention over two sets of keys."""

from kernelproof.specs.signature import In, Out


def lse_combine(
    output: Out,
    shared_o: In,
    shared_lse: In,
    unshared_o: In,
    unshared_lse: In,
    natural_log: bool = False,
) -> None:
    """Merges attention over two sets of keys, weighting each part by `2^lse`. Each `lse` is fp32,
    with one entry for each row. Those of `attention` are natural logarithms, and need
    `natural_log`. A part whose `lse` is −inf is not read, and two such give 0.
    """
