"""Running one PTX instruction on arrays of operands."""

import numpy as np

from kernelproof.sim import Uninitialised, launch
from sim.tools import ptx_kernel


def execute(code, dtype, *operands, declarations=""):
    """`code` computes `d` from `a`, `b` and `c`, a thread for each element. `p` is a predicate."""
    result = np.empty(len(operands[0]), dtype)
    arrays = dict(zip("dabc", (result, *operands), strict=False))
    lines = [".reg .pred p; .reg .b32 i, n; .reg .b64 at;", "mov.b32 i, %ctaid.x;"]
    lines += ["mov.b32 n, %tid.x; mad.lo.u32 i, i, 64, n;", f"setp.ge.u32 p, i, {len(result)};"]
    lines += ["@p ret;"]

    def address(name):
        return f"ld.param.b64 at, [{name}_at]; mad.wide.u32 at, i, {arrays[name].itemsize}, at;"

    for name, array in arrays.items():
        bits = 8 * array.itemsize
        lines += [f".reg .b{max(bits, 16)} {name};"]
        lines += [address(name), f"ld.global.b{bits} {name}, [at];"] * (name != "d")
    lines += [f"{code};", address("d"), f"st.global.b{8 * result.itemsize} [at], d;"]
    parameters = ", ".join(f".param .b64 {name}_at" for name in arrays)
    text = ptx_kernel("\n".join(lines), parameters, declarations)
    launch(text, "k", -(-len(result) // 64), 64, Uninitialised(result), *operands)
    return result


def random_bits(dtype, count, seed):
    size = np.dtype(dtype).itemsize
    return np.frombuffer(np.random.default_rng(seed).bytes(count * size), dtype).copy()
