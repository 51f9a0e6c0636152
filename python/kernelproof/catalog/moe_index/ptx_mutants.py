from kernelproof.specs.ptx_rule import FIRST, Rule

_COUNTING = "sort_in_one_block|count_chunks"

RULES = {
    "moe_compute_index": {
        "no barrier after clearing counters": Rule("bar.sync", only=FIRST, kernels=_COUNTING),
        "counts without an atomic": Rule(
            "atom.global.add.* count, [at], 1",
            "ld.global.u32 count, [at]; add.u32 count, count, 1; st.global.u32 [at], count;",
            only=FIRST,
            kernels=_COUNTING,
        ),
    },
}
