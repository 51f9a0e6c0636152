from kernelproof.specs.ptx_rule import Rule

RULES = {
    "silu_and_mul": {
        "stores a whole pack at the tail": Rule("@bra", skipping="st.global.u16"),
        "loads a whole pack at the tail": Rule(
            "@bra", skipping="ld.global.u16", only=slice(8, None)
        ),
        "converts with round toward zero": Rule(
            "cvt.rn.f16x2.f32 pair, high, low",
            "cvt.rz.f16x2.f32 pair, high, low;",
            where="mul.f32 low, active, up; cvt.f32.f16 active; cvt.f32.f16 up",
        ),
        # The input's row is found first: along its inner axes, then along the outermost.
        "32-bit row offsets": Rule(
            "mul.lo.s64 offset, stride, row",
            "mul.lo.s64 offset, stride, row; cvt.s64.s32 offset, offset;",
            where="ld.param.* stride; add.s64 _, _, offset",
            only=slice(2),
        ),
    },
    "gelu_and_mul": {
        "a coefficient to three digits": Rule(
            "ex2.* tail, log_tail",
            "fma.rn.f32 tail, x, 0f3A917D6B, log_tail; ex2.approx.ftz.f32 tail, tail;",  # 0.00111
            where="fma.* log_tail, _, x; abs.f32 x",
        ),
    },
}
