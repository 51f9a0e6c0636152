"""Scores assert_matches and torch.allclose on the corpus.

python tests/matching/score.py --seeds 20 [--only NAME]
"""

import argparse
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path

import torch

from kernelproof import testing

sys.path.insert(0, str(Path(__file__).parents[1]))

from matching.corpus import CASES

# torch.testing.assert_close's, as (rtol, atol). It compares other types exactly.
DEFAULTS = {
    torch.float32: (1.3e-6, 1e-5),
    torch.float16: (1e-3, 1e-5),
    torch.bfloat16: (1.6e-2, 1e-5),
}


def assert_matches(problem, kernel):
    args, kwargs = problem.inputs()
    testing.assert_matches(
        kernel, problem.reference, *args, grad=problem.grad, tf32=problem.tf32, **kwargs
    )


def assert_allclose(problem, kernel, tolerance=None):
    pairs = zip(problem.results(kernel), problem.results(problem.reference), strict=True)
    for n, (result, expected) in enumerate(pairs):
        rtol, atol = tolerance or DEFAULTS.get(expected.dtype, (0, 0))
        assert torch.allclose(result.double(), expected.double(), rtol, atol), f"result {n} differs"


JUDGES = {
    "assert_matches": assert_matches,
    "allclose, assert_close's defaults": assert_allclose,
    "allclose, atol=rtol=1e-2": partial(assert_allclose, tolerance=(1e-2, 1e-2)),
}
FALSE_ALARM, MISSED, INCONCLUSIVE, CRASH = OFFENCES = (
    "false alarms",
    "wrong kernels passed",
    "inconclusive",
    "crashes",
)


def offences(judge, problem):
    """Yields the offence, the kernel's name and the message, for each call that is misjudged."""
    for name, kernel in (problem.valid | problem.wrong).items():
        try:
            judge(problem, kernel)
        except AssertionError as error:
            if name in problem.valid:
                yield FALSE_ALARM, name, str(error)
        except testing.Inconclusive as error:
            yield INCONCLUSIVE, name, str(error)
        except Exception as error:  # one crash should not hide the rest of the score
            yield CRASH, name, repr(error)
        else:
            if name in problem.wrong:
                yield MISSED, name, ""


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--only", default="", metavar="NAME", help="cases whose name holds this")
    parser.add_argument("--messages", action="store_true", help="each offender's first message")
    options = parser.parse_args()
    names = [name for name in CASES if options.only in name]
    if not names or options.seeds < 1:
        parser.error("nothing to score")

    found = defaultdict(lambda: defaultdict(list))
    valid = wrong = 0
    for name in names:
        for seed in range(options.seeds):
            problem = CASES[name](seed)
            valid, wrong = valid + len(problem.valid), wrong + len(problem.wrong)
            for title, judge in JUDGES.items():
                for offence, kernel, message in offences(judge, problem):
                    found[title, offence][f"{name}: {kernel}"].append((seed, message))

    for (title, offence), offenders in sorted(found.items()):
        print(f"{title}: {offence}")
        for offender, calls in offenders.items():
            seed, message = calls[0]
            print(f"  {offender} ({len(calls)} of {options.seeds} seeds, first {seed})")
            if options.messages and message:
                print("      " + message.replace("\n", "\n      "))

    print(f"\n{len(names)} references, {options.seeds} seeds")
    print(" " * 34 + "".join(f"{offence:>22}" for offence in OFFENCES))
    for title in JUDGES:
        counts = (sum(map(len, found[title, offence].values())) for offence in OFFENCES)
        shares = zip(counts, (valid, wrong, valid + wrong, valid + wrong), strict=True)
        print(f"{title:34}" + "".join(f"{f'{count} of {of}':>22}" for count, of in shares))


if __name__ == "__main__":
    main()
