"""Real torch tensors, taken by the path for a torch that has no DLPack exchange API."""

import json

from kernelproof.specs import all_specs
from programs import kernelproof

KERNELS = """
import torch
from kernelproof import ops

del torch.Tensor.__dlpack_c_exchange_api__
assert not hasattr(torch.nn.Parameter, "__dlpack_c_exchange_api__")
torch.Tensor.__dlpack__ = None  # the other way in
globals().update({op: getattr(ops, op) for op in dir(ops)})
"""


def test_every_op_is_right(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)
    flags = ("--impl", "kernels.py", "--shard", "1/12", "--json", "rows.json")
    kernelproof("verify", *flags, cwd=tmp_path)
    rows = json.loads((tmp_path / "rows.json").read_text())
    assert {row["family"] for row in rows if row["status"] == "GREEN"} == set(all_specs())
    assert [row["detail"] for row in rows if row["status"] == "REJECTED"] == []
