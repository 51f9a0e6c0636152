from kernelproof.specs.ptx_rule import Rule

RULES = {
    "moe_fused_topk": {
        "a lane keeps its last of equals": Rule(
            "setp.lt.s32 takes, best, rank",
            "setp.le.s32 takes, best, rank;",
            where="max.s32 _, best, rank",
        ),
        "ranks -0 below +0": Rule(
            "neg.s32 rank, size", "not.b32 rank, size;", where="and.b32 size, _, 2147483647"
        ),
    },
}
