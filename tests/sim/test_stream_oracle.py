"""Random launches on the streams of two devices, judged by the simulator and by vector clocks."""

import itertools
from dataclasses import dataclass, field

import numpy as np
import pytest

from kernelproof.sim.program import run_program
from sim.tools import SIMULATED, build

LOAD, STORE, FENCE, SET, AWAIT = range(5)
STREAMS, DATA_WORDS, MOST_LAUNCHES = 4, 2, 16  # a stream's device is its parity


@dataclass
class Launch:
    """Of one thread. Its lists have a clock for each scope: the device's, and the system's."""

    index: int
    stream: int
    after: int  # the launch whose event it waits for, or -1
    start: np.ndarray
    steps: list = field(default_factory=list)

    def __post_init__(self):
        self.clock = self.start.copy()
        self.clock[self.index] = 1
        self.fenced, self.observed = [self.start] * 2, [self.start] * 2

    def end(self):
        return np.max([self.clock, *self.observed], 0)

    def fence(self, scope):
        if scope is None:
            return
        self.steps.append((FENCE, 0, scope))
        self.clock = np.max([self.clock, *self.observed[: scope + 1]], 0)
        self.fenced[: scope + 1] = [self.clock.copy()] * (scope + 1)
        self.clock[self.index] += 1


class Script:
    """Its steps are made in an order in which they could run, so nothing waits for ever."""

    def __init__(self, seed):
        self.random = random = np.random.default_rng(seed)
        self.launches, self.accesses, self.flags = [], [], itertools.count(DATA_WORDS)
        self.open, self.last = {}, {}  # by stream
        stream = random.integers(STREAMS)
        for _ in range(random.integers(2, 5)):
            launch, access = (
                self.on(stream),
                (random.choice([LOAD, STORE, STORE]), random.integers(2)),
            )
            launch.steps.append((*access, 0))
            self.accesses.append((launch.index, *access, launch.clock.copy()))
            for _ in range(random.integers(1, 3)):
                stream = self.hand_over(stream, (stream + random.integers(1, STREAMS)) % STREAMS)

    def on(self, stream, after=None):
        """The stream's present launch, or now and then a new one."""
        is_spare = len(self.launches) < MOST_LAUNCHES - 12 and self.random.random() < 0.3
        if stream not in self.open or after or is_spare:
            ends = [it.end() for it in (self.last.get(stream), after) if it]
            start = np.max([np.zeros(2 * MOST_LAUNCHES, int), *ends], 0)
            launch = Launch(len(self.launches), stream, after.index if after else -1, start)
            self.launches.append(launch)
            self.open[stream] = self.last[stream] = launch
        return self.open[stream]

    def hand_over(self, source, target):
        random, sender = self.random, self.on(source)
        if random.random() < 0.15:
            self.on(target, after=self.open.pop(source))
            return target
        receiver, flag, is_near = self.on(target), next(self.flags), (source - target) % 2 == 0
        sets, awaits = random.integers(2, size=2) if is_near else (1, 1)
        scopes = [None, 0, 0, *[1] * 9]
        sender.fence(random.choice(scopes))
        sender.steps.append((SET, flag, sets))
        receiver.steps.append((AWAIT, flag, awaits))
        for scope in [0] * int(is_near) + [1] * int(sets and awaits):
            receiver.observed[scope] = np.maximum(receiver.observed[scope], sender.fenced[scope])
        receiver.fence(random.choice(scopes))
        return target

    def races(self):
        return any(
            word == other_word and STORE in (verb, other_verb) and later[launch] < clock[launch]
            for (launch, verb, word, clock), (_, other_verb, other_word, later) in (
                itertools.combinations(self.accesses, 2)
            )
        )

    def __str__(self):
        numbers = [len(self.launches)]
        for it in self.launches:
            numbers += [it.stream, it.after, len(it.steps), *itertools.chain(*it.steps)]
        return " ".join(map(str, numbers))


# In these, a later launch of a stream is ordered with a byte's other user, and an earlier is not.
RARE = [1831, 5107, 5584, 17477]


@pytest.mark.parametrize(
    "seeds", [[*range(500), *RARE], pytest.param(range(20_000), marks=pytest.mark.soak)]
)
def test_the_same_scripts_race(seeds, tmp_path, capfd):
    scripts = [Script(seed) for seed in seeds]
    (tmp_path / "scripts").write_text("\n".join(map(str, scripts)))
    outcome = run_program([str(build("flag_scripts", *SIMULATED)), str(tmp_path / "scripts")])
    starts = list(map(int, capfd.readouterr().out.split()))
    assert (outcome.status, {finding.kind for finding in outcome.findings}) == (0, {"stream-race"})
    found = {np.searchsorted(starts, it.address, "right") - 1 for it in outcome.findings}
    assert found == {index for index, script in enumerate(scripts) if script.races()}
    assert 0.2 < len(found) / len(seeds) < 0.8
