from kernelproof.specs.ptx_rule import Rule

RULES = {
    "reshape_paged_cache": {
        "skips only slot -1": Rule("setp.lt.s64 skip, slot, 0", "setp.eq.s64 skip, slot, -1;"),
        "gives values the keys' width": Rule(
            "setp.ge.s64 past, offset", "setp.ne.s64 past, 0, 0;", where="shl.b64 offset, _, 4"
        ),
    },
}
