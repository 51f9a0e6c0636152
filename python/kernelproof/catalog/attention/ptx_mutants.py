from kernelproof.specs.ptx_rule import SECOND, Rule

RULES = {
    "attention": {
        "uses V before its copy has landed": Rule("cp.async.wait_*", only=SECOND, kernels="Half"),
        "does not rescale the sum": Rule(
            "mul.f32 scaled, factor, sum",
            "mov.f32 scaled, sum;",
            where="add.f32 _, weight, scaled; ex2.* factor; ex2.* weight",
            kernels="Half",
        ),
        "subtracts -inf from -inf": Rule(
            "selp.f32 base, 0f00000000, max, is_empty",
            "mov.f32 base, max;",
            where="setp.eq.f32 is_empty, max, 0fFF800000",
            kernels="Half",
        ),
    },
}
