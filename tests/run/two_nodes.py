"""Starts a Ray cluster of two nodes, verifies on it, and kills one node in the middle of a run.

Ray calls outside addresses as it starts, so this runs only where there is nothing but loopback.
It leaves its results in the current folder.
"""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

from ascend.namespace import bring_up_loopback
from ascend.tools import only, script, stand_in, wait_until

ADDRESS = "127.0.0.1:6379"
RAY = [sys.executable, "-m", "ray.scripts.scripts"]


def start_nodes():
    """`ray start` adds no second node while Ray is held to loopback, and its test cluster does."""
    from ray.cluster_utils import Cluster

    small = {"num_cpus": 0, "num_gpus": 0, "object_store_memory": 100_000_000}
    cluster = Cluster(shutdown_at_exit=False)
    with patch.dict(os.environ, PYTHONPATH=""):
        cluster.add_node(
            resources={"NPU": 1}, gcs_server_port=6379, include_dashboard=False, **small
        )
        os.environ |= {"NODE": "second", "ACL_STANDIN_FAIL": "aclrtMalloc@1=hang"}
        cluster.add_node(resources={"NPU": 2}, **small)
    return cluster


def processes_of(node):
    """Each one's id and command."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if f"NODE={node}".encode() in (process / "environ").read_bytes().split(b"\0"):
                found[int(process.name)] = (process / "cmdline").read_text().strip("\0")
    return found


def start_run(name, *flags):
    command = [sys.executable, "-m", "kernelproof", "verify", "--ray", ADDRESS, *flags]
    with Path(f"{name}.txt").open("w") as output:
        return subprocess.Popen([*command, "--json", f"{name}.json"], stdout=output, stderr=output)


def hung_programs():
    """Those of the second node's device 1."""
    found = []
    for pid, command in processes_of("second").items():
        with contextlib.suppress(OSError):
            if b"ASCEND_RT_VISIBLE_DEVICES=1\0" in Path(f"/proc/{pid}/environ").read_bytes():
                is_case = b"IO_DIR=" in Path(f"/proc/{pid}/environ").read_bytes()
                found += [command] * (is_case and command.endswith("test_aclnn"))
    return found


def main(home):
    bring_up_loopback()
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    os.environ["SPT_NOENV"] = (
        "1"  # Ray renames its processes, and would overwrite their environment
    )
    os.environ |= {"HOME": home, "RAY_TMPDIR": home}
    os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    # The nodes and the runs share this HOME, and so the token of this cluster.
    subprocess.run([*RAY, "get-auth-token", "--generate"], check=True, stdout=subprocess.DEVNULL)
    _cluster = start_nodes()

    helper = script(Path.cwd(), "attend", "helper")  # not sent, but the nodes have it
    body = f'unset ACL_STANDIN_FAIL; [ "$DEVICE_ID" = 0 ] && {helper}'
    program = script(Path.cwd(), body, "my op")
    statuses = {"exe": start_run("exe", "--exe", program, *only()).wait()}

    for name in ("same", "edited"):
        shutil.copy("exe.json.journal", f"{name}.json.journal")
    flags = ("--exe", program, *only(), "--changed")
    statuses["same"] = start_run("same", *flags).wait()
    helper.write_text(f"{helper.read_text()}# edited\n")
    statuses["edited"] = start_run("edited", *flags).wait()

    run = start_run("staged", "--backend", "npu", "--prebuilt", stand_in().parent, *only())
    journal = Path("staged.json.journal")
    wait_until(
        lambda: (
            run.poll() is not None or (hung_programs() and journal.read_text().count('"row"') == 11)
        )
    )
    hung = hung_programs()
    for pid in processes_of("second"):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    statuses["staged"] = run.wait()
    Path("outcome.json").write_text(json.dumps({"statuses": statuses, "hung": hung}))


if __name__ == "__main__":
    main(home=sys.argv[1])
