"""Random programs with locks, judged by the simulator and by a search of all their schedules."""

import itertools

import numpy as np
import pytest

from kernelproof.sim.program import run_program
from sim.tools import SIMULATED, build

LOAD, STORE, LOCK, UNLOCK, SET, AWAIT = range(6)
LOCKS, GUARDED, LOOSE, FLAGS = 0, 8, 16, 24  # where the words of each kind begin
ACTORS = ["blocks", "warps", "launches", "streams"]


def drawn(seed):
    """Each actor's steps. Rounds of locks lie around two accesses that they may not order."""
    random = np.random.default_rng(seed)
    actors, locks = random.integers(2, 4), random.integers(1, 3)
    rounds = [
        [
            [(LOCK, LOCKS + lock), (random.integers(2), GUARDED + lock), (UNLOCK, LOCKS + lock)]
            for lock in random.integers(locks, size=random.integers(3, 8))
        ]
        for _ in range(actors)
    ]
    first, second = (rounds[actor] for actor in random.permutation(actors)[:2])
    places = []
    for own, verb in zip(
        (first, second), random.permutation([STORE, random.integers(2)]), strict=True
    ):
        places.append(random.integers(len(own)))
        if random.random() < 0.3:
            own[places[-1]].insert(1, (verb, LOOSE))
        else:
            own.insert(places[-1], [(verb, LOOSE)])
    if random.random() < 0.6:  # a flag, which may be a round too early or too late
        first.insert(places[0] + random.choice([0, 1, 1, 2]), [(SET, FLAGS)])
        second.insert(max(places[1] + random.choice([-1, 0, 0, 1]), 0), [(AWAIT, FLAGS)])
    return [list(itertools.chain(*own)) for own in rounds]


def can_race(script):
    """Whether some schedule brings two actors to conflicting accesses at once."""
    start = (0,) * len(script), frozenset()
    seen, unvisited = {start}, [start]
    while unvisited:
        places, raised = unvisited.pop()
        due = [
            (n, *own[at])
            for n, (own, at) in enumerate(zip(script, places, strict=True))
            if at < len(own)
        ]
        accesses = [(verb, word) for _, verb, word in due if verb in (LOAD, STORE)]
        for (verb, word), (other_verb, other_word) in itertools.combinations(accesses, 2):
            if word == other_word and STORE in (verb, other_verb):
                return True
        for actor, verb, word in due:
            if (verb == LOCK and word in raised) or (verb == AWAIT and word not in raised):
                continue
            state = (
                (*places[:actor], places[actor] + 1, *places[actor + 1 :]),
                raised ^ {word} if verb in (LOCK, UNLOCK, SET) else raised,
            )
            if state not in seen:
                seen.add(state)
                unvisited.append(state)
    return False


def findings_of(scripts, who, threads, tmp_path, capfd):
    """By script. Addresses count from the script's memory."""
    numbers = [
        [len(script), *(n for own in script for n in (len(own), *itertools.chain(*own)))]
        for script in scripts
    ]
    (tmp_path / "scripts").write_text(" ".join(map(str, itertools.chain(*numbers))))
    command = [str(build("lock_scripts", *SIMULATED)), str(tmp_path / "scripts"), who]
    outcome = run_program(command, threads=threads)
    starts = list(map(int, capfd.readouterr().out.split()))
    assert (outcome.status, len(starts)) == (0, len(scripts))
    found = [[] for _ in scripts]
    for it in outcome.findings:
        assert it.kind.endswith("-race"), it
        index = np.searchsorted(starts, it.address, "right") - 1
        found[index].append((it.detail, it.block, it.thread, it.address - starts[index]))
    return found


@pytest.mark.parametrize("seeds", [60, pytest.param(3000, marks=pytest.mark.soak)])
@pytest.mark.parametrize("who", ACTORS)
def test_a_race_is_found_if_any_schedule_has_one(who, seeds, tmp_path, capfd):
    scripts = [drawn(seed) for seed in range(seeds)]
    due = [can_race(script) for script in scripts]
    found = findings_of(scripts, who, 1, tmp_path, capfd)
    assert [(seed, due[seed]) for seed in range(seeds) if bool(found[seed]) != due[seed]] == []
    assert 0.4 < np.mean(due) < 0.8


@pytest.mark.parametrize("who", ACTORS)
def test_the_findings_go_neither_by_the_run_nor_the_threads_nor_what_ran_before(
    who, tmp_path, capfd
):
    scripts = [drawn(seed) for seed in range(100, 120)]
    found = findings_of(scripts, who, 1, tmp_path, capfd)
    assert any(found)
    assert findings_of(scripts, who, 5, tmp_path, capfd) == found
    assert findings_of(scripts[::-1], who, 2, tmp_path, capfd) == found[::-1]


@pytest.mark.parametrize("seeds", [60, pytest.param(3000, marks=pytest.mark.soak)])
def test_long_launches_race_alike_on_any_number_of_host_threads(seeds, capfd):
    def racing(threads):
        outcome = run_program([str(build("crowds", *SIMULATED)), str(seeds)], threads=threads)
        words = list(map(int, capfd.readouterr().out.split()))
        assert (outcome.status, len(words)) == (0, seeds)
        return {words.index(finding.address) for finding in outcome.findings}

    alone = racing(1)
    assert 0.1 < len(alone) / seeds < 0.9
    assert [racing(threads) ^ alone for threads in (2, 7)] == [set(), set()]
