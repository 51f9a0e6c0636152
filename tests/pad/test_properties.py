"""What holds for any geometry, format and number of ranks."""

import tempfile
from contextlib import suppress
from pathlib import Path

from hypothesis import assume, given, reject, settings
from hypothesis import strategies as st

from kernelproof.errors import UsageError
from kernelproof.pad.families import QWEN3
from kernelproof.pad.geometry import Geometry
from kernelproof.pad.plan import Options, make_job
from kernelproof.pad.proof.check import TOLERANCE, compare
from kernelproof.pad.proof.quantised import FLOATS
from kernelproof.pad.proof.samples import FAMILIES, FORMATS
from kernelproof.pad.search import Request, cheapest, cheapest_pair
from kernelproof.pad.writer import write_job
from pad.checkpoints import sample

seeded = settings(max_examples=100, derandomize=True, deadline=None, database=None)
up_to_8 = st.integers(1, 8)


def request(kv, group, keep_group_size=False):
    stock = Geometry(64, 8, kv * group, kv, 10)
    return Request(QWEN3, stock, frozenset(), keep_group_size=keep_group_size)


@seeded
@given(up_to_8, up_to_8, st.integers(1, 12), st.booleans())
def test_no_valid_geometry_is_cheaper(kv, group, ranks, keep_group_size):
    valid = {
        (new_kv * new_group, new_kv)
        for new_kv in range(kv, 100)
        for new_group in ([group] if keep_group_size else range(group, 30))
        if new_kv * new_group % ranks == 0 and (new_kv % ranks == 0 or ranks % new_kv == 0)
    }
    found = cheapest(request(kv, group, keep_group_size), ranks)
    counts = (found.num_attention_heads, found.num_key_value_heads)
    assert counts in valid
    assert sum(counts) == min(map(sum, valid))


@seeded
@given(up_to_8, up_to_8, up_to_8, up_to_8)
def test_a_pair_keeps_its_kv_ratio(model_kv, drafter_kv, group, ranks):
    ours, theirs = cheapest_pair(request(model_kv, group), request(drafter_kv, 2), ranks)
    assert ours.num_key_value_heads * drafter_kv == theirs.num_key_value_heads * model_kv
    assert ours.num_attention_heads % ranks == theirs.num_attention_heads % ranks == 0


@seeded
@given(
    family=st.sampled_from(list(FAMILIES)),
    storage=st.sampled_from(FORMATS),
    kv=st.integers(1, 4),
    group=st.integers(1, 4),
    head_dim=st.sampled_from([32, 64, 128]),
    mlp=st.integers(2, 9),
    ranks=up_to_8,
    pad_vocab=st.booleans(),
)
def test_padding_changes_no_output(family, storage, kv, group, head_dim, mlp, ranks, pad_vocab):
    limited = family in ("llama-biased", "gemma3")
    assume(not (limited or family == "llama") or 96 % (kv * group) == 0)
    group = 1 if family == "deepseek-v3" else group
    sizes = {"num_attention_heads": kv * group, "num_key_value_heads": kv, "head_dim": head_dim}
    with tempfile.TemporaryDirectory() as scratch:
        original, padded = Path(scratch, "original"), Path(scratch, "padded")
        sample(original, family, storage, hidden_size=96, intermediate_size=32 * mlp, **sizes)
        try:
            job = make_job(
                original, ranks, options=Options(pad_vocab=pad_vocab and family != "drafter")
            )
        except UsageError:
            assert limited or storage not in (*FLOATS, "fp8-tensor", "fp8-rows", "ct-int8")
            reject()
        write_job(job, padded)
        assert compare(original, padded, ranks) < TOLERANCE
        assert not make_job(padded, ranks).needs_padding
        if job.model.after.counts() != job.model.before.counts():
            assert all(width % (64 * ranks) == 0 for width in job.model.after.widths().values())


@seeded
@given(st.sampled_from(["config.json", "model.safetensors"]), st.data())
def test_a_damaged_byte_is_refused_or_harmless(name, data):
    with tempfile.TemporaryDirectory() as scratch:
        folder = sample(Path(scratch, "m"), "mistral", hidden_size=24)
        expected = make_job(folder, 3).model
        damaged = bytearray((folder / name).read_bytes())
        position = data.draw(st.integers(0, min(len(damaged), 1200) - 1))
        damaged[position] = data.draw(st.sampled_from(b'019-."[]{},x\xff\x00'))
        (folder / name).write_bytes(damaged)
        with suppress(UsageError):
            actual = make_job(folder, 3).model
            assert (actual.after, actual.added_bytes) == (expected.after, expected.added_bytes)
