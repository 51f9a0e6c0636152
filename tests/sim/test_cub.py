"""CUB is right on hardware, so it must give numpy's answers here, and raise no finding."""

from pathlib import Path
from typing import Any

import numpy as np
import pytest
from numpy.typing import NDArray

from kernelproof.sim.program import run_program
from sim.tools import SIMULATED, build

THREADS, TILE = 128, 512


def run_cub(name: str, values: NDArray[Any], folder: Path, threads: int = 2) -> NDArray[Any]:
    values.tofile(folder / "in")
    command = [str(build("cub", *SIMULATED)), name, str(folder / "in"), str(folder / "out")]
    outcome = run_program(command, threads=threads)
    assert [str(finding) for finding in outcome.findings] == []
    assert outcome.status == 0
    assert outcome.launches
    return np.fromfile(folder / "out", values.dtype)


def integers(count: int, limit: int = 1000) -> NDArray[np.int32]:
    return np.random.default_rng(count).integers(-limit, limit, count, dtype=np.int32)


@pytest.mark.parametrize("name", ["block_reduce", "block_reduce_raking"])
@pytest.mark.parametrize("count", [1, 33, 128, 1000])
def test_block_reduce(name: str, count: int, tmp_path: Path) -> None:
    values = integers(count)
    expected = np.add.reduceat(values, range(0, count, THREADS))
    np.testing.assert_array_equal(run_cub(name, values, tmp_path), expected)


@pytest.mark.parametrize("name", ["block_scan", "block_scan_raking"])
def test_block_scan(name: str, tmp_path: Path) -> None:
    tiles = integers(5 * TILE).reshape(-1, TILE)
    np.testing.assert_array_equal(run_cub(name, tiles, tmp_path), (tiles.cumsum(1) - tiles).ravel())


def test_block_radix_sort(tmp_path: Path) -> None:
    tiles = integers(5 * TILE, 2**31).reshape(-1, TILE)
    np.testing.assert_array_equal(run_cub("block_sort", tiles, tmp_path), np.sort(tiles).ravel())


@pytest.mark.parametrize("count", [1, 77, 5000, 1_000_003])
def test_device_reduce(count: int, tmp_path: Path) -> None:
    values = integers(count, 8).astype(np.float32)  # every partial sum is exact
    assert run_cub("device_reduce", values, tmp_path).tolist() == [values.sum(dtype=np.float64)]


@pytest.mark.parametrize(("count", "threads"), [(1, 1), (777, 1), (300_001, 1), (300_001, 5)])
def test_device_scan(count: int, threads: int, tmp_path: Path) -> None:
    values = integers(count)
    np.testing.assert_array_equal(
        run_cub("device_scan", values, tmp_path, threads), values.cumsum()
    )


@pytest.mark.parametrize(("count", "threads"), [(1, 1), (1000, 1), (60_001, 1), (60_001, 5)])
def test_device_radix_sort_is_stable(count: int, threads: int, tmp_path: Path) -> None:
    keys = integers(count, 20_000) * 100_003  # all four bytes vary, and keys repeat
    order = np.argsort(keys, kind="stable").astype(np.int32)
    pairs = np.concatenate([keys, np.arange(count, dtype=np.int32)])
    np.testing.assert_array_equal(
        run_cub("device_sort", pairs, tmp_path, threads), np.concatenate([keys[order], order])
    )
