"""`python -m benchmarks [PART ...] [--scale 0.1] [--chart FILE]` prints Markdown tables."""

import importlib
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Literal, get_args

import cyclopts

from benchmarks import report
from benchmarks.harness import Run
from clickodds.service.warmup import compile_kernels

Part = Literal["singles", "bulk", "python", "latency", "resources", "cluster", "accuracy"]


def main(*parts: Part, scale: float = 1.0, chart: Path | None = None):
    """Measure clickodds beside its peers. It needs wrk, 15 GB of disk and an idle machine.

    Args:
        parts: What to measure. Default: everything.
        scale: The share of the full sizes to use.
        chart: Where to draw the ratios.
    """
    if not shutil.which("wrk"):
        sys.exit("wrk is not installed; Debian and Homebrew have it")
    compile_kernels()
    everything = []
    for part in parts or get_args(Part):
        module, results = importlib.import_module(f"benchmarks.{part}"), []
        print(f"## {part}\n", flush=True)
        if part == "accuracy":
            print(module.run())
            continue
        # Not in /tmp, which may be memory: the journal has to reach a disk.
        with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
            for result in module.measure(Run(Path(folder), scale)):
                print(report.row(result), file=sys.stderr)
                results.append(result)
        print(*report.tables(results), "", sep="\n\n", flush=True)
        everything += results
    if chart:
        report.chart(everything, chart)


if __name__ == "__main__":
    cyclopts.run(main)
