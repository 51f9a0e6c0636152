"""What a process prints, in bounded memory however much that is."""

import os
import select
import signal
import subprocess

_KEPT_BYTES = 8192  # at each end
_POLL_SECONDS = 0.1


class Output:
    def __init__(self) -> None:
        self._first = self._last = b""

    def read_from(self, pipe: int) -> bool:
        """Takes what is ready in a pipe. False once the pipe has closed."""
        data = os.read(pipe, 1 << 20)  # at least as much as a pipe holds
        self._first += data[: _KEPT_BYTES - len(self._first)]
        self._last = (self._last + data)[-_KEPT_BYTES:]
        return bool(data)

    def follow(self, process: "subprocess.Popen[bytes]") -> None:
        """Reads standard error until the process ends. Its children may hold the pipe longer."""
        assert process.stderr is not None
        pipe, ended = process.stderr.fileno(), False
        while not ended:
            ended = process.poll() is not None
            if select.select([pipe], [], [], _POLL_SECONDS)[0] and not self.read_from(pipe):
                break
        process.wait()

    def __contains__(self, text: str) -> bool:
        return text.encode() in self._first or text.encode() in self._last

    @property
    def last_words(self) -> str:
        """A colon and the last line, or nothing if nothing was printed."""
        lines = self._last.decode(errors="replace").strip().splitlines()
        return f": {lines[-1].strip()[-1000:]}" if lines else ""


def how_it_ended(status: int) -> str:
    if status < 0:
        return f"was killed ({signal.strsignal(-status)})"
    return f"exited with status {status}"
