"""The bindings' overlap checks are exact: they agree with listing every address."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

seeded = settings(max_examples=400, derandomize=True, database=None, deadline=None)
MEMORY = 1024


@st.composite
def two_views(draw):
    """A shape, and for each of two views an offset and strides in elements."""
    leading = draw(st.lists(st.integers(1, 4), max_size=3))
    view = st.tuples(
        st.integers(MEMORY // 2 - 12, MEMORY // 2 + 12),
        st.tuples(*(st.integers(-30, 30) for _ in leading), st.just(1)),
    )
    return (*leading, draw(st.integers(1, 3))), draw(view), draw(view)


def view(memory, shape, offset, strides):
    size = memory.itemsize
    return np.ndarray(shape, memory.dtype, memory, offset * size, [s * size for s in strides])


def addresses(shape, offset, strides):
    return view(np.arange(MEMORY), shape, offset, strides).ravel().tolist()


def refusal(function, *args):
    try:
        function(*args)
    except ValueError as error:
        return str(error)
    return ""


@seeded
@given(two_views())
def test_an_output_is_refused_exactly_when_it_overlaps(ops, views):
    shape, output, source = views
    written, read = addresses(shape, *output), addresses(shape, *source)
    memory = np.random.default_rng(0).standard_normal(MEMORY).astype(np.float32)
    expected, weight = memory.copy(), np.full(shape[-1], 2, np.float32)
    said = refusal(ops.rms_norm, view(memory, shape, *output), view(memory, shape, *source), weight)

    if len(set(written)) < len(written):
        assert "output overlaps itself" in said
    elif set(written) & set(read) and written != read:
        assert "output overlaps input" in said
    else:
        assert not said
        apart = np.empty(shape, np.float32)
        ops.rms_norm(apart, view(expected, shape, *source).copy(), weight)
        expected[written] = apart.ravel()
    assert np.array_equal(memory, expected)


@seeded
@given(st.integers(0, 24), st.integers(2, 9), st.integers(0, 12), st.integers(0, 5))
def test_arrays_of_different_element_sizes_overlap_by_bytes(ops, offset, stride, start, step):
    memory = np.zeros(MEMORY, np.uint8)
    out = view(memory.view(np.float16), (3, 2), offset, (stride, 1))
    weights = view(memory.view(np.float32), (3, 1), start, (step, 1))
    halves = {2 * word + half for word in addresses((3, 1), start, (step, 1)) for half in (0, 1)}
    said = refusal(ops.moe_combine_result, np.ones((3, 2), np.float16), weights, 3, 1, out)
    shared = halves & set(addresses((3, 2), offset, (stride, 1)))
    assert ("out overlaps reduce_weight" in said) if shared else not said


def test_up_to_8_leading_axes_that_do_not_merge(ops):
    def call(axes):
        x = np.random.default_rng(0).random((3,) * axes + (2,), np.float32)[(slice(2),) * axes]
        out, dense, weight = np.empty_like(x), np.empty_like(x), np.ones(2, np.float32)
        ops.rms_norm(dense, x.copy(), weight)
        return refusal(ops.rms_norm, out, x, weight) or np.array_equal(out, dense)

    assert call(8) is True
    assert call(9).endswith("expected at most 8 leading axes that do not merge")
