from kernelproof.specs.ptx_rule import Rule

RULES = {
    "rotary_embedding": {
        "admits the position past the cache": Rule(
            "setp.ge.s64 past, position, rows",
            "setp.gt.s64 past, position, rows;",
            where="setp.lt.s64 _, position, 0",
        ),
        "takes a pack's first angles twice": Rule(
            "setp.eq.s64 is_first, start, pair",
            "setp.eq.s64 is_first, pair, pair;",
            where="and.b64 start, pair",
        ),
        "steps through keys by the query's stride": Rule(
            "mul.lo.s64 offset, key",
            "ld.param.u64 offset, [field]; mul.lo.s64 offset, offset, key;",
            where="sub.s64 key, head, queries; setp.lt.s64 _, head, queries;"
            "mul.lo.s64 _, head, stride; ld.param.u64 stride, [field]",
        ),
    },
}
