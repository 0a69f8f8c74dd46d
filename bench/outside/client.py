"""The harness's side of a worker process."""

import multiprocessing
import subprocess
from pathlib import Path
from typing import Any

from bench.clock import HostClock
from bench.outside import ENVIRONMENTS, channel

ROOT = Path(__file__).resolve().parents[2]


class PeerError(RuntimeError):
    """The peer is missing, or could not do what was asked."""

    def __init__(self, library: str, reason: str) -> None:
        super().__init__(reason)
        self.library = library


class Worker:
    """A peer's process, which has this one's allocator settings. `start` starts it, also after a crash."""

    def __init__(self, library: str, threads: int) -> None:
        self.versions: str | None = None
        self._library, self._threads = library, threads
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def is_running(self) -> bool:
        return self._process is not None

    def start(self) -> None:
        if self._process:
            return
        folder = ENVIRONMENTS[self._library].folder
        python = ROOT / folder / "bin" / "python"
        if not python.exists():
            raise PeerError(self._library, f"it is not installed in {folder}")
        self._connection, theirs = multiprocessing.Pipe()
        with theirs:
            command = [str(python), "-m", "bench.outside.worker", self._library, str(theirs.fileno())]
            self._process = subprocess.Popen(
                command, cwd=ROOT, pass_fds=[theirs.fileno()], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            )
        try:
            self.versions = self.call("configure", self._threads)
        except PeerError as error:
            self.close()
            raise PeerError(self._library, f"it does not load from {folder} ({error})") from None

    def call(self, method: str, *arguments: Any) -> Any:
        """Runs a method of `worker.Service`, while this process is idle."""
        if not self._process:
            raise PeerError(self._library, "its process has ended")
        HostClock().settle()
        try:
            channel.send(self._connection, (method, arguments))
            value, error = channel.receive(self._connection)
        except (EOFError, OSError):
            self.close()
            raise PeerError(self._library, "its process crashed") from None
        if error:
            raise PeerError(self._library, error)
        return value

    def unload(self) -> None:
        if self._process:
            self.call("unload")

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
            self._connection.close()
            self._process = None
