"""Before a serve, check the headers of the checkpoints that MODELS, SNAP or DRAFTER name."""

import os
from pathlib import Path
from types import SimpleNamespace

from kernelproof.errors import UsageError
from kernelproof.pad.model import text_config
from kernelproof.pad.plan import Plan, make_job
from radiance_tp3pad.loader import Tally, spec_of, widen
from radiance_tp3pad.preset import PAD

_FOLDERS = {"SNAP": "Qwen3.8-27B-MXFP4-mtpfp8", "DRAFTER": "Qwen3.8-27B-DFlash2-FP8"}


def check_named_checkpoints(ranks: int | None = None) -> list[str]:
    """Print a line for each checkpoint, and return the failures."""
    failures = []
    for variable, folder in _named_folders().items():
        try:
            plan = make_job(folder, PAD if ranks is None else ranks).model
            preset = _check_preset(plan) if plan.ranks == PAD else ""
        except (UsageError, RuntimeError) as error:
            failures.append(f"{variable}: {error}")
            continue
        print(
            f"{folder}: ok, all {len(plan.checkpoint.tensors)} tensors fit a plan for "
            f"{plan.ranks} ranks{preset}"
        )
    return failures


def _named_folders() -> dict[str, Path]:
    folders = {}
    for variable, default in _FOLDERS.items():
        if given := os.environ.get(variable):
            folders[variable] = Path(given).expanduser()
        elif models := os.environ.get("MODELS"):
            folder = Path(models).expanduser() / default
            if variable == "SNAP" or folder.exists():  # serving needs no drafter
                folders[variable] = folder
            else:
                print(f"{folder}: not there, skipped")
    return folders


def _check_preset(plan: Plan) -> str:
    """Go through a load with the preset's hooks, on shapes alone."""
    config = plan.checkpoint.config
    text = SimpleNamespace(**{**text_config(config), "layer_types": plan.model.layer_types})
    spec = spec_of(SimpleNamespace(**config), text)
    if spec is None:
        return ""
    widen(spec, text)
    tally = Tally(spec, text)
    for name, tensor in plan.checkpoint.tensors.items():
        tally.plan(name, tensor.shape)
    tally.check()
    return f", and the preset's {spec}"
