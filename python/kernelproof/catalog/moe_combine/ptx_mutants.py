from kernelproof.specs.ptx_rule import Rule

RULES = {
    "moe_combine_result": {
        "accumulates in fp16": Rule(
            "fma.rn.f32 more, x, weight, sum",
            "{ .reg .b16 %h; cvt.rn.f16.f32 %h, sum; cvt.f32.f16 more, %h; }"
            "fma.rn.f32 more, x, weight, more;",
            kernels="combine.*Half",
        ),
    },
}
