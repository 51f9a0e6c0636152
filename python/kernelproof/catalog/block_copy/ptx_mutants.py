from kernelproof.specs.ptx_rule import Rule

RULES = {
    "block_copy": {
        # The second store of a byte is a value's.
        "ignores the values' alignment": Rule(
            "or.b64 all, others, values",
            "mov.b64 all, others;",
            where="add.s64 block, values; add.s64 to, block; st.u8; st.u8 [to]",
        ),
    },
}
