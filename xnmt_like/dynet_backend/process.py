"""Starting a worker, asking it for things, and saying why it ended."""

import logging
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from xnmt_like.dynet_backend.messages import Message, receive, send
from xnmt_like.files.errors import XnmtLikeError

logger = logging.getLogger(__name__)


class WorkerError(XnmtLikeError):
    """DyNet's process ended before its work was done."""


class WorkerProcess:
    """A child process with DyNet settings of its own. It ends when its input closes, and so with this process."""

    def __init__(self, *, memory: int, autobatch: bool) -> None:
        self._memory = memory
        self._output = tempfile.TemporaryFile()  # noqa: SIM115  # a pipe could fill up and block the worker
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "xnmt_like.dynet_backend.worker", str(memory), str(int(autobatch))],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},  # a checkout need not be installed
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._output,
            start_new_session=True,  # Ctrl-C reaches this process alone, which lets the update finish
        )
        assert self._process.stdin is not None and self._process.stdout is not None
        self._requests, self._replies = self._process.stdin, self._process.stdout
        logger.debug("DyNet runs as process %d.", self._process.pid)

    def call(self, request: str, arrays: Mapping[str, np.ndarray] | None = None, **arguments: Any) -> Message:
        """Runs the method of that name of the worker's `Learner`."""
        try:
            send(self._requests, {"request": request, "arguments": arguments}, arrays)
            return receive(self._replies)
        except (EOFError, OSError):
            status = self._process.wait()
            raise WorkerError(self._explain(status, self._log_output())) from None

    def close(self) -> None:
        if self._output.closed:
            return
        self._process.kill()
        self._process.wait()
        self._log_output()
        for stream in (self._requests, self._replies, self._output):
            with suppress(OSError):  # part of a request may be left in the buffer
                stream.close()

    def _log_output(self) -> str:
        """Moves what the worker has printed to the log. It must have ended, since both share a place in the file."""
        self._output.seek(0)
        text = self._output.read().decode(errors="replace").strip()
        self._output.seek(0)
        self._output.truncate()
        if text:
            logger.debug("DyNet's process printed:\n%s", text)
        return text

    def _explain(self, status: int, output: str) -> str:
        setting = f"exp_global.dynet_mem (now {self._memory} MB)"
        smaller = "or put fewer examples in a batch (under automatic batching, lower train.update_every)"
        if "pre-allocate enough memory" in output:
            return f"DyNet ran out of the memory set aside for it. Raise {setting}, {smaller}."
        if "allocation failed" in output or "MemoryError" in output:
            return f"This machine cannot give DyNet the memory that it asks for. Lower {setting}, {smaller}."
        if status >= 0:
            last_line = output.rpartition("\n")[2]
            return f"DyNet's process failed: {last_line} (log.txt has all that it printed)."
        ending = f"DyNet's process ended with signal {-status} ({signal.strsignal(-status)})."
        if -status == signal.SIGKILL:
            return f"{ending} If the machine ran out of memory, lower {setting}, {smaller}."
        return f"{ending} DyNet aborts when it is short of memory: raise {setting}, {smaller}."
