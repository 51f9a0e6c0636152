"""Random programs, each judged both by the simulator and by plain vector clocks."""

import itertools
from dataclasses import dataclass

import numpy as np
import pytest

from kernelproof.sim import KernelFaultError, Module
from sim.tools import ptx_kernel

BLOCKS, THREADS, BYTES = 2, 64, 512
EVERYONE = BLOCKS * THREADS
TYPES = {1: "u8", 2: "u16", 4: "u32"}


@dataclass
class Access:
    space: str
    verb: str
    size: int
    places: dict[int, int]  # by thread
    clocks: np.ndarray
    finished: np.ndarray


class Program:
    """Builds the PTX, and runs the clocks beside it. Every store changes each byte."""

    def __init__(self, random):
        self.random, self.lines, self.accesses, self.tables = random, [], [], []
        self.clocks = np.eye(EVERYONE, dtype=int)
        self.fenced = np.zeros_like(self.clocks)  # what a flag would tell another block
        # By thread and block: before which access that block's loads are known to have finished.
        self.finished = np.zeros((EVERYONE, BLOCKS), int)
        # Most steps keep to a few threads, so that about half of the programs are right.
        self.cast = [*random.choice(32, 2), *random.choice(EVERYONE, 2)]

    def join(self, threads):
        self.clocks[threads] = self.clocks[threads].max(0)
        self.fenced[threads] = self.fenced[threads].max(0)
        self.finished[threads] = self.finished[threads].max(0)
        self.clocks[threads, threads] += 1

    def fence(self, thread, scope):
        if scope == "gpu":
            self.fenced[thread] = self.clocks[thread]
        self.clocks[thread, thread] += 1

    def access(self):
        random = self.random
        space, verb = random.choice(["shared", "global"]), random.choice(["ld", "ld", "st", "red"])
        size = 4 if verb == "red" else int(random.choice([1, 2, 4, 4]))
        first = random.choice(self.cast)
        threads = range(first, min(first + random.choice([1, 1, 3, 40]), EVERYONE))
        start, step = random.integers(12), random.choice([1, 1, 2] + [0] * (verb != "st"))
        places = {thread: (start + n * step) * size for n, thread in enumerate(threads)}
        self.tables.append([places.get(thread, -1) for thread in range(EVERYONE)])
        value = len(self.tables) * 0x01010101 % 256**size
        action = {
            "ld": f"ld.{space}.{TYPES[size]} x, [a]",
            "st": f"st.{space}.{TYPES[size]} [a], {value}",
            "red": f"red.{space}.add.u32 [a], 0x40404040",
        }[verb]
        self.lines.append(
            f"ld.global.s32 x, [table+{4 * EVERYONE * (len(self.tables) - 1)}];"
            f"setp.ge.s32 p, x, 0; mad.wide.s32 a, x, 1, in_{space}; @p {action};"
        )
        known = self.clocks.copy(), self.finished.copy()
        self.accesses.append(Access(space, verb, size, places, *known))

    def block_barrier(self):
        self.lines.append("bar.sync 0;")
        for block in range(BLOCKS):
            self.join(list(range(block * THREADS, (block + 1) * THREADS)))
            self.finished[block * THREADS : (block + 1) * THREADS, block] = len(self.accesses)

    def warp_barrier(self):
        warp = self.random.choice(self.cast) // 32
        lanes = np.flatnonzero(self.random.random(32) < self.random.choice([0.6, 1])).tolist()
        mask = sum(1 << lane for lane in lanes)
        self.lines.append(
            f"shr.u32 x, t, 5; setp.eq.u32 p, x, {warp}; and.b32 x, lane, {mask};"
            f"setp.ne.and.u32 p, x, 0, p; @p bar.warp.sync {mask};"
        )
        self.join([32 * warp + lane for lane in lanes])

    def hand_over(self):
        """Through a flag, whose first fence may be too narrow."""
        sender, receiver = self.random.choice(self.cast, 2)
        scope, n = self.random.choice(["gpu", "gpu", "gpu", "cta"]), len(self.lines)
        self.lines.append(
            f"setp.eq.u32 p, t, {sender}; @p fence.acq_rel.{scope};"
            f"@p st.relaxed.gpu.global.u32 [flags+{4 * n}], 1;"
            f"setp.ne.u32 p, t, {receiver}; @p bra GO{n};"
            f"WAIT{n}: ld.relaxed.gpu.global.u32 x, [flags+{4 * n}]; setp.eq.u32 p, x, 0;"
            f"@p bra WAIT{n}; fence.acq_rel.gpu; GO{n}:"
        )
        told = self.clocks[sender].copy()
        self.fence(sender, scope)
        is_near = sender // THREADS == receiver // THREADS
        self.clocks[receiver] = np.maximum(
            self.clocks[receiver], told if is_near else self.fenced[sender]
        )
        self.fence(receiver, "gpu")
        self.finished[receiver] = self.finished[[sender, receiver]].max(0)

    def races(self):
        found = set()
        for (index, one), (_, other) in itertools.combinations(enumerate(self.accesses), 2):
            if one.space != other.space or one.verb == other.verb != "st":
                continue
            for (t, at), (u, to) in itertools.product(one.places.items(), other.places.items()):
                meet = at < to + other.size and to < at + one.size
                meet &= one.space == "global" or t // THREADS == u // THREADS
                meet &= one.verb != "ld" or index >= other.finished[u, t // THREADS]
                if meet and other.clocks[u, t] < one.clocks[t, t]:
                    found.add(f"{one.space}-race")
        return found

    def findings(self):
        body = f"""
            .reg .b32 t, x, lane; .reg .b64 a, table, flags, in_global, in_shared; .reg .pred p;
            mov.u32 t, %tid.x; mov.u64 in_shared, tile; mad.wide.u32 a, t, 8, in_shared;
            st.shared.u64 [a], 0; bar.sync 0;
            mov.u32 x, %ctaid.x; mad.lo.u32 t, x, {THREADS}, t; mov.u32 lane, %lanemask_eq;
            ld.param.u64 table, [tables]; mad.wide.u32 table, t, 4, table;
            ld.param.u64 in_global, [memory]; ld.param.u64 flags, [signals];
        """
        parameters = ", ".join(f".param .u64 {name}" for name in ("tables", "memory", "signals"))
        tile = f".shared .align 16 .b8 tile[{BYTES}];"
        code = ptx_kernel(body + "\n".join(self.lines), parameters, tile)
        arrays = np.array(self.tables, np.int32), np.zeros(BYTES, np.uint8), np.zeros(64, np.int32)
        try:
            Module(code).launch("k", BLOCKS, THREADS, *arrays)
        except KernelFaultError as error:
            return {finding.kind for finding in error.findings}
        return set()


def drawn(seed):
    random = np.random.default_rng(seed)
    program = Program(random)
    steps = [Program.block_barrier, Program.warp_barrier] + [Program.hand_over] * 4 * (seed % 2)
    for _ in range(random.integers(2, 9)):
        program.access()
        for _ in range(random.integers(4)):
            steps[random.integers(len(steps))](program)
    return program


@pytest.mark.parametrize("seeds", [600, pytest.param(20_000, marks=pytest.mark.soak)])
def test_the_same_races_are_found(seeds):
    racing = 0
    for seed in range(seeds):
        program = drawn(seed)
        due = program.races()
        assert program.findings() == due, seed
        racing += bool(due)
    assert 0.25 < racing / seeds < 0.75
