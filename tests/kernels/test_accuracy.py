"""The errors that csrc/cpu/simd states, with a fused multiply-add and without."""

import subprocess

from .compiler import compile_program, plain_environment

FLAGS = {
    "baseline": ["-DKP_LANES=4", "-DKP_BASELINE"],
    "avx2": ["-DKP_LANES=8", "-mavx2", "-mfma", "-mf16c"],
    "avx512": ["-DKP_LANES=16", "-mfma", *(f"-mavx512{part}" for part in ("f", "bw", "dq", "vl"))],
    "neon": ["-DKP_LANES=4"],
}


def test_exp2_tanhc_and_the_normal_distribution(each_isa, tmp_path):
    for isa in (ops.variant for ops in each_isa if ops.variant in FLAGS):
        flags = [f"-DKP_ISA={isa}", *FLAGS[isa], "-O1", "-ffp-contract=off"]
        compile_program("accuracy.cpp", *flags, "-o", tmp_path / isa)
        printed = subprocess.check_output([tmp_path / isa], env=plain_environment())
        tanhc_error, *lines = printed.splitlines()
        assert 0.5 < float(tanhc_error) <= 7, isa
        cdf_limits = [3, 5] if isa == "avx512" else [3]
        for line, cdf_limit in zip(lines, cdf_limits, strict=True):
            exp2_error, cdf_error, wrong_ends = map(float, line.split())
            assert 0.5 < exp2_error <= 4, isa
            assert 0.5 < cdf_error <= cdf_limit, isa
            assert wrong_ends == 0, isa
