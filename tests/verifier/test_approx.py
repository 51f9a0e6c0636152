"""Numbers that carry their error: every rule holds for fp32, and a formula is a whole spec."""

import ml_dtypes
import numpy as np
import pytest

from kernelproof import Spec, testing
from kernelproof.numerics.approx import Approx, normal_cdf, sigmoid
from kernelproof.numerics.formats import BF16, FORMATS, FP4, FP16, FP32
from kernelproof.numerics.judge import judge
from kernelproof.numerics.rules import RULES, erfc

FUNCTIONS = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "divide": lambda a, b: a / (abs(b) + 1),
    "negative": lambda a, b: -a,
    "absolute": lambda a, b: abs(a),
    "maximum": np.maximum,
    "minimum": np.minimum,
    "sqrt": lambda a, b: np.sqrt(abs(a)),
    "exp": lambda a, b: np.exp(a),
    "log": lambda a, b: np.log(abs(a) + 1),
    "sin": lambda a, b: np.sin(a),
    "cos": lambda a, b: np.cos(a),
    "tanh": lambda a, b: np.tanh(a),
    "sigmoid": lambda a, b: sigmoid(a) if isinstance(a, Approx) else 1 / (1 + np.exp(-a)),
    "normal_cdf": lambda a, b: normal_cdf(a) if isinstance(a, Approx) else erfc(-a * 0.5**0.5) / 2,
    "sum": lambda a, b: np.sum(a, axis=0),
    "max": lambda a, b: a.max(-1, keepdims=True),
    "min": lambda a, b: np.min(a),
    "matmul": lambda a, b: a @ b.T,
    "cumsum": lambda a, b: np.cumsum(a, 1),
    "rint": lambda a, b: np.round(a * 99),
    "floor": lambda a, b: np.floor(a * 99),
    "ceil": lambda a, b: np.ceil(a * 99),
    "sign": lambda a, b: np.sign(a),
    "contractions": lambda a, b: np.einsum("ik,jk->ji", a, b) + np.dot(b, a.transpose()),
    "whole powers": lambda a, b: a ** np.int64(2) + b ** np.float32(3) + a**0,
    "logaddexp": lambda a, b: np.logaddexp(a, 0) + np.logaddexp(a, b),
    "powers": lambda a, b: a**3 + np.square(b) + (a * a + 1) ** -0.5 + (b * b + 1) ** 0.3,
    "other bases": lambda a, b: np.exp2(a) + np.expm1(b) + np.log2(1 + a * a) + np.log1p(b * b),
    "moments": lambda a, b: (
        a.var(-1, ddof=1) + np.mean(b, -1) + b.std(1) + np.linalg.norm(a, axis=1)
    ),
    "clip": lambda a, b: np.clip(a, -1, None) + b.clip(None, 0.3),
    "moves": lambda a, b: np.concatenate([np.split(a, 2, -1)[1], b[:, ::2]], -1).reshape(-1),
    "where": lambda a, b: np.where(np.arange(24) % 3 > 0, np.roll(a, 1, 0), 0.1),
}
SUMS = ("sum", "cumsum", "matmul", "contractions", "moments")  # whose errors mostly cancel


def test_every_rule_is_tried():
    assert set(RULES) <= set(FUNCTIONS)


@pytest.mark.parametrize("share", [0, 1e-6, 1e-3, 0.05])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_rule_holds_what_fp32_gives_from_any_operands_within_their_errors(name, share):
    rng = np.random.default_rng(0)
    values = FP32.round(3 * rng.standard_normal((2, 40, 24)))
    errors = share * rng.random(values.shape)
    nudges = rng.choice([-1, 1, 0.3], (20, *values.shape)) * errors
    held = (values + nudges).astype(np.float32)
    errors = np.abs(held - values).max(0)
    due = FUNCTIONS[name](*map(Approx, values, errors if share else (0, 0)))
    np.testing.assert_allclose(due.value, FUNCTIONS[name](*values), rtol=1e-12, atol=1e-13)
    seen = np.abs([FUNCTIONS[name](*each) - due.value for each in held]).max(0)
    assert (seen <= due.error * (1 + 1e-9) + 1e-15).all()
    if share >= 1e-3 and name not in SUMS:
        assert np.median(due.error) <= 4 * np.median(seen)


def test_a_masked_logit_passes_no_error_on():
    x = Approx([[0.0, -np.inf, 1.0]])
    powers = np.exp(x - x.max(-1, keepdims=True))
    due = (powers / powers.sum(-1, keepdims=True)).stored(FP32)
    assert due.value[0, 1] == 0 and ((due.bound > 0) & (due.bound < 2e-6)).all()


def test_a_rounding_on_the_way_is_allowed_only_where_the_formula_has_one():
    x, w = BF16.round(np.random.default_rng(0).standard_normal((2, 999)))
    third = Approx(x) / 3
    twice = BF16.encode(BF16.round(x / 3) * w)
    assert judge("y", twice, (third * w).stored(BF16)).complaint
    assert not judge("y", twice, (third.rounded(BF16) * w).stored(BF16)).complaint


def test_a_function_near_the_identity_may_round_one_way_but_not_truncate():
    x = BF16.round(np.random.default_rng(0).uniform(1.5, 2.2, (300, 64)))
    due = (30 * np.tanh(Approx(x) / 30)).stored(BF16)
    assert np.mean((BF16.round(due.value) - due.value) / due.value) > 0.2 * BF16.unit_roundoff
    assert not judge("y", BF16.encode(due.value), due).complaint
    truncated = (FP32.encode(due.value) >> 16).astype(np.uint16)
    assert "bias toward zero" in judge("y", truncated, due, slack=3).complaint


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (np.arctan, "no rule for arctan"),
        (np.sort, "no rule for sort"),
        (lambda x: x[:1].__imul__(2), "in place"),
        (lambda x: (-x) ** np.array([1, 2]), "one whole exponent"),
        (np.asarray, "would lose its error"),
        (lambda x: x * 0.1 > 0, "Compare inputs"),
        (lambda x: np.zeros(2).__iadd__(x), "in place"),
        (lambda x: (1 / (x / 3 - x / 3 + 1e-9)).stored(FP16), "does not determine 2 of"),
    ],
)
def test_what_has_no_bound_is_refused(formula, message):
    with pytest.raises((TypeError, ValueError), match=message):
        formula(Approx([1.0, 2.0]))


class LayerNorm(Spec):
    op = "layer_norm"

    def cases(self):
        yield from testing.row_cases(self, widths=[1, 7, 64, 1000, 4096])

    def inputs(self, case, rng):
        weight, bias = (testing.read(case.dtype, v) for v in rng.normal(size=(2, case.shape[-1])))
        x = testing.read(case.dtype, 2 * rng.standard_normal(case.shape) + 1)
        return {"out": testing.written(case.dtype, case.shape), "x": x, "w": weight, "b": bias}

    def reference(self, x, w, b):
        centred = x - x.mean(-1, keepdims=True)
        return centred / np.sqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * w + b


def layer_norm(eps=1e-5, less=0, narrow=lambda x, dtype: x):
    def kernel(out, x, w, b):
        x, w, b = (each.astype(np.float32) for each in (x, w, b))
        centred = x - narrow(x.sum(-1, keepdims=True) / x.shape[-1], out.dtype)
        variance = np.cumsum(centred**2, -1)[..., -1:] / max(x.shape[-1] - less, 1)
        out[...] = centred * (1 / np.sqrt(variance + np.float32(eps))) * w + b

    return kernel


def test_a_formula_is_enough_for_a_users_spec():
    torch = pytest.importorskip("torch")

    def torchs(out, x, w, b):
        out.copy_(torch.nn.functional.layer_norm(x, w.shape, w, b))

    testing.assert_passes(torchs, LayerNorm())
    testing.assert_passes(layer_norm(), LayerNorm(), arrays="numpy")


@pytest.mark.parametrize(
    "bug", [{"eps": 1e-4}, {"less": 1}, {"narrow": lambda x, dtype: x.astype(dtype)}], ids=" ".join
)
def test_its_bound_is_tight_enough_to_fail_a_wrong_kernel(bug):
    with pytest.raises(AssertionError, match="DRIFT"):
        testing.assert_passes(layer_norm(**bug), LayerNorm(), arrays="numpy")


class Quantise(Spec):
    op, returns = "quantise", ("largest",)

    def cases(self):
        yield self.case("plain", BF16, (9, 100))

    def inputs(self, case, rng):
        x = testing.read(case.dtype, rng.standard_normal(case.shape))
        return {"out": testing.written(testing.INT8, case.shape), "x": x, "most": testing.OMITTED}

    def reference(self, x, dtype, most=127):
        assert dtype == BF16
        return {"out": x * (most / abs(x).max(-1, keepdims=True)), "largest": x.value.argmax(-1)}


def quantise(whole):
    def kernel(out, x):
        x = x.astype(np.float32)
        out[...] = whole(x / (abs(x).max(-1, keepdims=True) / 127))
        return x.argmax(-1)

    return kernel


def test_one_formula_serves_an_op_that_returns_its_optional_out():
    class Halve(Spec):
        op, returns = "halve", ("result",)

        def cases(self):
            return [self.case(label, FP16, (3, 5)) for label in ("new", "into")]

        def inputs(self, case, rng):
            out = testing.written(FP16, case.shape) if "into" in case.name else testing.OMITTED
            return {"x": testing.read(FP16, rng.random(case.shape)), "out": out}

        def reference(self, x):
            return x / 2

    testing.assert_passes(lambda x, out=None: np.divide(x, 2, out), Halve(), arrays="numpy")
    with pytest.raises(AssertionError, match="DRIFT halve/into"):
        testing.assert_passes(lambda x, out=None: x / 2, Halve(), arrays="numpy")


def test_an_integer_output_must_be_the_nearest():
    testing.assert_passes(quantise(np.rint), Quantise(), arrays="numpy")
    with pytest.raises(AssertionError, match="DRIFT"):
        testing.assert_passes(quantise(np.trunc), Quantise(), arrays="numpy")


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda x, mots=1: x, "takes mots, which is none of dtype, out, x, most"),
        (lambda x: x, "must return a dict"),
        (lambda x: {"out": x.sum(-1), "largest": 0}, r"gives out the shape \(9,\)"),
        (lambda x: {"out": x.value, "largest": 0}, "without its error"),
    ],
)
def test_a_slip_in_a_formula_is_not_blamed_on_the_kernel(formula, message):
    spec = Quantise()
    spec.reference = formula
    with pytest.raises(AssertionError, match=f"the spec failed, not the kernel: .*{message}"):
        testing.assert_passes(quantise(np.rint), spec, arrays="numpy")


@pytest.mark.parametrize("dtype", [d for d in FORMATS if d.is_float and d.itemsize == 1], ids=str)
def test_a_narrow_format_converts_as_ml_dtypes_does(dtype):
    theirs = getattr(ml_dtypes, dtype.library_name)
    bits = np.arange(16 if dtype == FP4 else 256, dtype=np.uint8)
    numbers = bits.view(theirs).astype(float)
    np.testing.assert_array_equal(dtype.decode(bits), numbers)
    finite = np.unique(numbers[np.isfinite(numbers)])
    ties = (finite[1:] + finite[:-1]) / 2
    large = finite[-1] * np.array([1.01, 29 / 28, 1.04, 15 / 14, 1.1, 3, np.inf])
    values = np.r_[finite, ties, ties * 1.001, ties * 0.999, large, -large, -0.0].astype("f")
    np.testing.assert_array_equal(dtype.encode(values)[:-15], values.astype(theirs).view("B")[:-15])
    np.testing.assert_array_equal(dtype.round(values), values.astype(theirs).astype(float))


def test_fp16_is_read_as_numpy_reads_it():
    bits = np.arange(1 << 16, dtype=np.uint16)
    np.testing.assert_array_equal(FP16.decode(bits), bits.view(np.float16).astype(float))
