"""Lanes with equal or consecutive addresses are checked together, yet each as if on its own."""

from collections import Counter
from functools import cache

import numpy as np
import pytest

from kernelproof.sim import KernelFaultError, Module, Uninitialised
from sim.tools import ptx_kernel

BYTES = 2048
DATA = np.random.default_rng(0).integers(0, 256, BYTES, np.uint8)
LANES = np.arange(32)
IDLE = NOBODY = -1
SPACES = "shared", "global"
ELEMENTS = {1: ("u8", "x"), 2: ("u16", "x"), 4: ("u32", "x"), 8: ("v2.u32", "{x, y}")}
ELEMENTS[16] = "v4.u32", "{x, y, z, w}"


@cache
def reader(space: str, size: int) -> Module:
    """One warp copies `count` bytes to the tile, then each lane reads at its offset into `out`.

    Around that read, and with no barrier, lanes `early` and `late` change the tile's first byte.
    """
    kind, value = ELEMENTS[size]
    body = f"""
        .reg .b32 t, i, n, x, y, z, w, early, late; .reg .b64 a, b, in, tile_at; .reg .pred p;
        mov.u32 t, %tid.x; ld.param.u64 in, [data]; mov.u64 tile_at, tile; ld.param.u32 n, [count];
        ld.param.u32 early, [before]; ld.param.u32 late, [after]; mov.u32 i, t;
        FILL: setp.ge.u32 p, i, n; @p bra FILLED;
        cvt.u64.u32 a, i; add.u64 b, a, in; ld.global.u8 x, [b];
        add.u64 b, a, tile_at; st.shared.u8 [b], x; add.u32 i, i, 32; bra FILL;
        FILLED: bar.sync 0;
        setp.eq.u32 p, t, early; @p st.shared.u8 [tile], {DATA[0] ^ 1};
        ld.param.u64 a, [offsets]; mad.wide.u32 a, t, 8, a; ld.global.u64 a, [a];
        setp.ne.u64 p, a, {IDLE}; add.u64 a, a, {"tile_at" if space == "shared" else "in"};
        @p ld.{space}.{kind} {value}, [a];
        ld.param.u64 b, [out]; mad.wide.u32 b, t, {size}, b; @p st.global.{kind} [b], {value};
        setp.eq.u32 p, t, late; @p st.shared.u8 [tile], {DATA[0] ^ 1};
    """
    parameters = [f".param .u64 {name}" for name in ("out", "data", "offsets")]
    parameters += [f".param .u32 {name}" for name in ("count", "before", "after")]
    return Module(ptx_kernel(body, ", ".join(parameters), f".shared .align 16 .b8 tile[{BYTES}];"))


def read(space, size, offsets, data=DATA, count=BYTES, early=NOBODY, late=NOBODY):
    out, offsets = np.zeros((32, size), np.uint8), np.array(offsets, np.int64)
    launch = reader(space, size).launch("k", 1, 32, out, data, offsets, count, early, late)
    (load,) = [site for site in launch.sites if site.instruction.startswith(f"@p ld.{space}")]
    return out, load


def finding_of(*arguments, **options):
    with pytest.raises(KernelFaultError) as caught:
        read(*arguments, **options)
    (finding,) = caught.value.findings
    return finding.kind, finding.thread[0], finding.count


def stretches(size, rng):
    """Offsets in runs of random lengths: equal, consecutive, strided or idle."""
    elements, longest = [], rng.choice([2, 9, 64])
    while len(elements) < 32:
        steps = np.arange(rng.integers(1, longest + 1)) * rng.choice([0, 0, 1, 1, -1, 2, 32])
        run = (rng.integers(BYTES) + steps) * size % BYTES
        elements += [IDLE] * len(run) if rng.random() < 0.15 else run.tolist()
    return elements[:32]


def bank_conflicts(offsets, size):
    width = max(size, 4)
    group = 128 // width
    conflicts = 0
    for first in range(0, 32, group):
        wanted = {offset // width for offset in offsets[first : first + group] if offset != IDLE}
        conflicts += max(Counter(each % group for each in wanted).values(), default=1) - 1
    return conflicts


@pytest.mark.parametrize("size", ELEMENTS)
@pytest.mark.parametrize("space", SPACES)
def test_values_and_counters(space, size):
    rng = np.random.default_rng(size)
    for _ in range(150):
        offsets = stretches(size, rng)
        out, load = read(space, size, offsets)
        due = [[0] * size if at == IDLE else DATA[at : at + size].tolist() for at in offsets]
        assert out.tolist() == due
        if space == "shared":
            assert load.bank_conflicts == bank_conflicts(offsets, size)
        else:
            assert load.sectors_read == len({at // 32 for at in offsets if at != IDLE})


@pytest.mark.parametrize("space", SPACES)
@pytest.mark.parametrize("step", [4, 64])
def test_only_the_lanes_beyond_the_end_are_out_of_bounds(space, step):
    assert finding_of(space, 4, BYTES + (LANES - 29) * step) == ("out-of-bounds", 29, 3)
    assert finding_of(space, 4, (LANES - 2) * step) == ("out-of-bounds", 0, 2)


@pytest.mark.parametrize("space", SPACES)
@pytest.mark.parametrize("step", [0, 4, 64])
def test_one_lane_amid_a_stretch_is_misaligned(space, step):
    assert finding_of(space, 4, LANES * step + 2 * (LANES == 13)) == ("misaligned", 13, 1)


@pytest.mark.parametrize("space", SPACES)
def test_only_the_lanes_that_read_unwritten_bytes_are_undefined(space):
    unwritten = {"shared": DATA, "global": Uninitialised(DATA.copy())}[space]
    offsets = np.where(LANES < 7, IDLE, 64)
    assert finding_of(space, 4, offsets, unwritten, count=0)[:2] == ("uninitialised", 7)
    if space == "shared":
        offsets = np.where(LANES < 20, 0, 64)
        assert finding_of(space, 4, offsets, count=67)[:2] == ("uninitialised", 20)


@pytest.mark.parametrize("writer", [0, 1, 15, 29, 30, 31])
def test_a_broadcast_races_with_the_write_of_any_of_its_lanes(writer):
    everyone = np.zeros(32)
    assert finding_of("shared", 4, everyone, early=writer) == ("shared-race", int(writer == 0), 31)
    assert finding_of("shared", 4, everyone, late=writer) == ("shared-race", writer, 1)

    alone = np.where(writer == LANES, 0, 4)
    read("shared", 4, alone, early=writer)
    read("shared", 4, alone, late=writer)
