from kernelproof.specs.ptx_rule import FIRST, LAST, Rule

RULES = {
    "rms_norm": {
        "no barrier in the block's sum": Rule("bar.sync", only=FIRST),
        "reads partial sums that no warp wrote": Rule("@bra", skipping="ld.shared.*"),
        "shuffles over half a warp": Rule(
            "shfl.* theirs, _, _, mask", "mov.b32 theirs, 0;", where="mov.* mask, 16"
        ),
        "eps outside the root": Rule(
            "rsqrt.* y, sum",
            "sqrt.rn.f32 y, mean; add.f32 y, y, eps; rcp.rn.f32 y, y;",
            where="add.f32 sum, mean, eps; div.* mean",
        ),
        # The loop over the rest of a row comes last, and squares one pack.
        "sums only what its registers hold": Rule(
            "fma.* more, _, _, sum", "mov.f32 more, sum;", only=slice(-8, None)
        ),
    },
    "fused_add_rms_norm": {
        "rereads the input for the sum": Rule(
            "add.s64 from, residual, column",
            "add.s64 from, input, column;",
            where="ld.global.* _, [from]; add.s64 kept, residual; st.global.* [kept];"
            "add.s64 to, input, column; st.global.* [to]",
            only=LAST,
        ),
        "idle threads repeat the last row": Rule(
            "selp.b64 own, width, 0", "mov.b64 own, width;", only=FIRST
        ),
    },
}
