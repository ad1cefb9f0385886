"""The idle team that keeps OpenMP from spinning comes and goes with the wait for cores."""

import os
import subprocess
import sys

import pytest
from support.experiments import ROOT

PROGRAM = """
import os, queue, threading
from xnmt_like.cli import spinning

answers, asked = queue.Queue(), queue.Queue()
spinning._cores_are_contended = lambda: asked.put(threading.current_thread()) or answers.get()
spinning.limit_spinning()
watcher = asked.get(timeout=60)
before = len(os.listdir("/proc/self/task"))
answers.put(True)
holder = asked.get(timeout=60)
assert holder is not watcher and len(os.listdir("/proc/self/task")) - before > os.cpu_count()
answers.put(False)
while asked.get(timeout=60) is not watcher:
    answers.put(False)
assert not holder.is_alive()
"""


@pytest.mark.skipif(not os.path.exists("/proc/self/schedstat"), reason="only Linux tells how long threads wait")
def test_more_threads_than_cpus_are_kept_only_while_cores_are_contended():
    environment = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    done = subprocess.run([sys.executable, "-c", PROGRAM], cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
