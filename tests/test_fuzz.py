"""A short run of the fuzzer. Bounds checks need kernels of their own, and so another process."""

import re
import subprocess
import sys
from pathlib import Path


def test_a_short_run_finds_nothing():
    command = [sys.executable, Path(__file__).with_name("fuzz.py"), "60"]
    run = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert run.returncode == 0, run.stderr
    accepted = [int(count) for count in re.findall(r": (\d+) of", run.stdout)]
    assert accepted and all(accepted), run.stdout
