"""One case on one kernel: each way of going wrong gets its own status, and is explained."""

import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from kernelproof import Spec
from kernelproof import testing as t
from kernelproof.device.host import Host
from kernelproof.impls.base import Impl
from kernelproof.impls.foreign.subjects import foreign_impl
from kernelproof.row import Status
from kernelproof.specs.case import AFTER_OTHER_DATA
from kernelproof.verify.trial import run_trial


class Double(Spec):
    op = "double"

    def cases(self):
        return ()

    def inputs(self, case, rng):
        x = t.read(case.dtype, rng.uniform(1, 9, case.shape))
        return {"out": t.written(case.dtype, case.shape), "x": x}

    def expect(self, case, arguments, results):
        value = 2 * arguments["x"].values
        return {"out": t.Bounded(case.dtype, value, value * 1e-6, axes=("token", "head", "column"))}


class Returned(Double):
    returns = ("out",)

    def inputs(self, case, rng):
        return {"x": super().inputs(case, rng)["x"]}


def trial(kernel, *tags, spec=Double, setting="", shape=(5, 4, 20), ours=False, **options):
    case = spec().case("case", t.FP32, shape, *tags, **options)
    functions = {"double": kernel}
    impl = Impl(Host(), "hardware", functions) if ours else foreign_impl(Host(), functions)
    return run_trial(spec(), case.within(setting) if setting else case, impl)


def right(out, x):
    out[...] = 2 * x


def then(edit):
    def kernel(out, x):
        right(out, x)
        edit(out, x)

    return kernel


def setting(index, value):
    return then(lambda out, x: out.__setitem__(index, value(out[index])))


def raising(error):
    def kernel(out, x):
        raise error

    return kernel


def at(array, offset):
    """The element that lies `offset` elements from an array's first, inside it or not."""
    return as_strided(array, (2,), (offset * array.itemsize,))[1:]


@pytest.mark.parametrize("layout", ["padded", "ragged", "shifted", "permuted", "backwards", "far"])
def test_a_right_kernel_is_green_in_every_layout(layout):
    assert trial(right, layouts={"out": layout, "x": layout}).status is Status.GREEN


def test_an_output_may_be_a_scalar():
    assert trial(right, shape=()).status is Status.GREEN
    assert "never written" in trial(lambda out, x: None, shape=()).detail


@pytest.mark.parametrize(
    ("edit", "layout", "said"),
    [
        (lambda out, x: at(out, 400).fill(0), {}, "first 0 bytes past the end of out"),
        (lambda out, x: at(out, -1).fill(0), {}, "first 4 bytes before the start of out"),
        (lambda out, x: at(out, 20).fill(0), {"out": "padded"}, "in a gap between the rows of out"),
        (lambda out, x: at(x, 400).fill(0), {}, "past the end of x"),
        (lambda out, x: x[1, 2, 3:4].fill(0), {}, "the input x was changed in 1 elements"),
        (lambda out, x: np.copyto(at(out, 400), at(x, 400)), {}, "past the end of out"),
        (lambda out, x: at(out, 400).__imul__(2), {}, "past the end of out"),  # NaN would hide it
    ],
)
def test_memory_outside_the_outputs(edit, layout, said):
    verdict = trial(then(edit), layouts=layout)
    assert verdict.status is Status.FAULT
    assert said in verdict.detail


def test_a_result_that_changes_between_calls_is_a_fault_even_within_its_bound():
    ways = itertools.cycle((0, 99))
    verdict = trial(setting((0, 0, 0), lambda y: np.nextafter(y, np.float32(next(ways)))))
    assert verdict.status is Status.FAULT
    assert "a second call gave other bits in 1 elements" in verdict.detail


def test_a_kernel_that_needs_a_clean_output_is_caught_even_if_it_clears_nan():
    assert trial(lambda out, x: np.copyto(out, np.nan_to_num(out) + 2 * x)).status is Status.FAULT


def test_a_cached_result_is_caught_after_other_data():
    def cached():
        first = []
        return lambda out, x: np.copyto(out, (first.append(2 * x) or first)[0])

    assert trial(cached()).status is Status.GREEN
    assert trial(cached(), setting=AFTER_OTHER_DATA).status is Status.DRIFT


def test_a_returned_array_must_stay_the_callers():
    own = np.empty((5, 4, 20), np.float32)
    verdict = trial(lambda x: np.multiply(x, 2, out=own), spec=Returned, setting=AFTER_OTHER_DATA)
    assert (verdict.status, "reused the arrays" in verdict.detail) == (Status.FAULT, True)


@pytest.mark.parametrize(
    "kernel",
    [lambda x: None, lambda x: (2 * x).ravel(), lambda x: 2.0 * x.astype(float), lambda x: (x, x)],
)
def test_what_is_returned_must_have_the_shape_and_dtype(kernel):
    assert trial(kernel, spec=Returned).status is Status.BAD_SHAPE


@pytest.mark.parametrize(
    ("error", "tags", "ours", "status"),
    [
        (NotImplementedError(), (), False, Status.REJECTED),
        (ValueError(), (), False, Status.LAUNCH_FAIL),
        (ValueError(), ("hardening",), False, Status.REJECTED),
        (AssertionError(), ("hardening",), False, Status.REJECTED),
        (RuntimeError(), ("hardening",), False, Status.REJECTED),
        (RuntimeError(), ("hardening",), True, Status.LAUNCH_FAIL),
        (NameError(), ("hardening",), False, Status.LAUNCH_FAIL),
    ],
)
def test_which_errors_are_refusals(error, tags, ours, status):
    assert trial(raising(error), *tags, ours=ours).status is status


def test_a_refusal_is_clean_only_before_anything_is_written():
    assert trial(raising(IndexError()), "hardening", refusal=IndexError).status is Status.GREEN
    late = trial(then(raising(IndexError())), "hardening", refusal=IndexError)
    assert late.status is Status.FAULT


@pytest.mark.parametrize(
    ("kernel", "pattern"),
    [
        (lambda out, x: None, "never written"),
        (
            lambda o, x: right(o[..., :16], x[..., :16]),
            "only the last 4 columns of 20; never written",
        ),
        (setting(np.s_[:, 2], lambda y: 0), "only head 2 of 4; all zero"),
        (setting(np.s_[:2], lambda y: -y), "only the first 2 tokens of 5; a constant factor of -1"),
        (setting(..., lambda y: y * 1.25), "a constant factor of 1.25"),
        (setting(..., lambda y: y + 0.5), "a constant offset of 0.5"),
        (setting(..., lambda y: y * y[..., :1]), "a factor for each row"),
        (setting(..., lambda y: y * y[0, 0]), "a factor for each column"),
        (setting(..., lambda y: y[::-1, ::-1].copy()), "the right values in the wrong places"),
        (
            setting(np.s_[..., 3::8], lambda y: np.inf),
            "only columns 3, 11, 19 and so on; all infinite",
        ),
        (setting(..., lambda y: y * 1.000002), "within 4 times the bound, as lost precision gives"),
        (setting(np.s_[..., [12, 13, 17]], np.square), "only among columns 12 to 17 of 20"),
        (setting(..., np.square), ""),
    ],
)
def test_the_pattern_of_the_errors(kernel, pattern):
    verdict = trial(kernel)
    assert (verdict.status, verdict.extra["pattern"]) == (Status.DRIFT, pattern)
    assert pattern in verdict.detail


def test_the_heat_map_shows_one_wrong_element_of_many_where_it_is():
    verdict = trial(setting((-1, -1, 0), lambda y: np.nan), shape=(30, 4, 500))
    assert verdict.extra["heat_map"]["rows"] == ["0" * 48] * 11 + ["9" + "0" * 47]


@pytest.mark.parametrize("expect", [lambda *_: {}, lambda *_: {"out": 1}, lambda *_: 1 / 0])
def test_a_slip_in_a_spec_passes_nothing_and_blames_no_kernel(expect):
    verdict = trial(right, spec=type("Slipped", (Double,), {"expect": expect}))
    assert verdict.status is Status.LAUNCH_FAIL
    assert verdict.detail.startswith("the spec failed, not the kernel")
