from kernelproof.specs.ptx_rule import FIRST, Rule

_COUNTING = "sort_in_one_block|count_chunks"

RULES = {
    "moe_compute_index": {
        "no barrier after clearing counters": Rule("bar.sync", only=FIRST, kernels=_COUNTING),
        "counts without an atomic": Rule(
            "atom.global.add.* _, [at], 1",
            "{ .reg .u32 %n; ld.global.u32 %n, [at]; add.u32 %n, %n, 1; st.global.u32 [at], %n; }",
            only=FIRST,
            kernels=_COUNTING,
        ),
    },
}
