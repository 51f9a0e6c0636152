"""--ray, on a real cluster. Ray itself is only ever started inside a network namespace."""

import importlib.util
import json
import os
import shlex
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from ascend.namespace import isolated
from ascend.tools import KEY_COUNTS, ROOT, stand_in
from kernelproof.errors import DeviceError, UsageError
from kernelproof.verify.workers.cluster import check_address
from needs import need


@pytest.mark.parametrize("address", ["local", "", "localhost", "http://localhost:1", "a:b"])
def test_an_address_for_which_ray_might_start_a_cluster_is_refused(address):
    with pytest.raises(UsageError, match="never starts one"):
        check_address(address)


def test_an_address_where_nothing_listens_is_refused_at_once():
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(DeviceError, match="no Ray cluster answers"):
            check_address(f"127.0.0.1:{silent.getsockname()[1]}")


def test_two_nodes_of_which_one_is_killed():
    need(importlib.util.find_spec("ray"), "Ray")
    command = isolated(sys.executable, Path(__file__).with_name("two_nodes.py"))
    path = os.pathsep.join([str(ROOT / "python"), str(ROOT / "tests")])
    with tempfile.TemporaryDirectory(dir="/tmp") as home:  # a short path, as it holds sockets
        environment = {**os.environ, "PYTHONPATH": path}
        subprocess.run([*command, home], env=environment, check=True, timeout=900)

    outcome = json.loads(Path("outcome.json").read_text())
    for name, sent in (("exe", Path("my op").absolute()), ("staged", stand_in().parent)):
        assert outcome["statuses"][name] == 0, Path(f"{name}.txt").read_text()
        rows = json.loads(Path(f"{name}.json").read_text())
        assert sorted(row["name"] for row in rows) == sorted(
            f"attention/keys-{n}/fp16" for n in KEY_COUNTS
        )
        assert {(row["status"], row["ran_on"]) for row in rows} == {("GREEN", "stand-in")}
        assert len({row["extra"]["host"] for row in rows}) == 2
        assert all(str(sent) in shlex.split(row["replay"]) for row in rows)

    for name, reused in (("same", 12), ("edited", 0)):
        said = Path(f"{name}.txt").read_text()
        assert (outcome["statuses"][name], f"Reused {reused} of 12" in said) == (0, True), said

    [hung] = outcome["hung"]
    assert Path(hung) != stand_in()  # it ran the copy that it was sent
    assert "is lost" in Path("staged.txt").read_text()
