"""Planning from a Hub name, against a local server that speaks enough of the Hub's protocol."""

import hashlib
import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from pad.checkpoints import hollow, sample
from pad.reported import REPORTED


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        asked = re.fullmatch(r"/acme/model/resolve/(main|v2|a{40})/([\w.-]+)", self.path)
        path = asked and self.server.folder / asked[2]
        if not path or not path.exists():
            code = {"X-Error-Code": "EntryNotFound" if path else "RepoNotFound"}
            self.answer(404, {} if self.server.is_mirror else code, 0)
            return b""
        size = path.stat().st_size
        span = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or f"bytes=0-{size}")
        first, end = int(span[1]), min(int(span[2]) + 1, size)
        tags = {"ETag": hashlib.sha1(path.name.encode()).hexdigest(), "X-Repo-Commit": "a" * 40}
        self.answer(206 if self.headers["Range"] else 200, tags, end - first)
        if self.command == "HEAD":
            return b""
        self.server.sent += end - first
        with path.open("rb") as file:
            file.seek(first)
            return file.read(min(end - first, 10**7))

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def answer(self, status, headers, length):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": length}).items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path):
    model = REPORTED["Qwen3-30B"]
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder = hollow(tmp_path / "served", model.config, model.storage, shards=3)
        server.sent, server.is_mirror = 0, False
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def ask(hub, tmp_path):
    """In another process, as the client reads its settings when it is imported."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")} | {
        "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
        "HF_HOME": str(tmp_path / "cache"),
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "no_proxy": "127.0.0.1",
    }

    def run(*args):
        command = [sys.executable, "-m", "kernelproof", "pad", *args]
        return subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)

    return run


@pytest.mark.parametrize("name", ["acme/model", "acme/model@v2"])
def test_the_plan_is_the_folders_and_costs_only_the_headers(hub, ask, planned, tmp_path, name):
    done = ask(name, "--tp", "8", "--json", "remote.json")
    assert done.returncode == 0, done.stderr
    remote, local = json.loads((tmp_path / "remote.json").read_text()), planned(hub.folder, 8)
    assert remote["model"] == local["model"] | {"path": name}
    assert hub.sent < 10**6 < 10**9 < local["model"]["source_bytes"]


@pytest.mark.parametrize(("name", "declared"), [(None, "mistral"), ("LlamaTokenizer", "seed_oss")])
def test_a_llamas_tokenizer_is_read_there_too(hub, ask, tmp_path, name, declared):
    hub.folder = sample(tmp_path / "llama", "llama")
    if name:
        hub.is_mirror = True
        (hub.folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": name}))
    done = ask("acme/model", "--tp", "3")
    assert f'model_type: "{declared}"' in done.stdout, done.stderr


def test_a_name_that_the_hub_lacks(ask):
    done = ask("acme/other", "--tp", "8")
    assert done.returncode == 2
    assert "acme/other is not a folder, and cannot be read from the Hub: " in done.stderr
    assert "404" in done.stderr


def test_what_is_not_asked_of_the_hub(refusal, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert "pip install huggingface_hub" in refusal("acme/model")
    assert "serves only for planning" in refusal("acme/model", "--out", "out")
    (tmp_path / "acme").mkdir()
    assert "give the one that holds config.json" in refusal("acme/model")
