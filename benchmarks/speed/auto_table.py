"""Time and peak memory of `smerl train auto` on two cores, for a CSV file of 20 columns and a shifted target.

python benchmarks/speed/auto_table.py [ROWS ...]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

NUMBERS, CATEGORIES, TARGET_ROWS = 15, 5, 2000
COMMAND = """
import sys, time
from smerl.cli import main
status = main(sys.argv[1:])
print(f"{1 - time.thread_time() / time.process_time():.0%} of the CPU time was spent beside the main thread.")
sys.exit(status)
"""


def write(path: Path, rows: int, shift: float) -> None:
    """Write rows whose label is a noisy function of several columns. Two columns move by `shift`."""
    rng = np.random.default_rng(rows)
    x, levels = rng.normal(size=(NUMBERS, rows)), rng.integers([[3], [5], [10], [20], [50]], size=(CATEGORIES, rows))
    x[:2] += shift
    odds = x[0] + x[2] * x[3] + 2 * np.sin(2 * x[4]) + x[5:9].sum(0) / 2 + np.cos(levels[3]) + levels[0] - 1
    labels = odds + rng.logistic(size=rows) > 0
    with path.open("w", encoding="utf-8") as file:
        print(*(f"column{n}" for n in range(NUMBERS + CATEGORIES)), "label", sep=",", file=file)
        for numbers, codes, label in zip(x.T.round(4), levels.T, labels, strict=True):
            print(*numbers, *(f"level{code}" for code in codes), label, sep=",", file=file)


def main() -> None:
    for rows in map(int, sys.argv[1:] or (10_000, 100_000)):
        with tempfile.TemporaryDirectory() as scratch:
            write(old := Path(scratch, "old.csv"), rows, 0)
            write(new := Path(scratch, "new.csv"), TARGET_ROWS, 1.5)
            flags = ["--data", old, "--target", new, "--out", Path(scratch, "run"), "--device", "cpu", "--threads", "2"]
            start = time.perf_counter()
            child = subprocess.Popen([sys.executable, "-c", COMMAND, "train", "auto", *flags])
            _, status, usage = os.wait4(child.pid, 0)
        if status:
            raise SystemExit("Training failed.")
        seconds, cpu_seconds = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
        print(f"{rows:,} rows: {seconds:.0f} s, {cpu_seconds:.0f} CPU s, peak {usage.ru_maxrss / 1e6:.2f} GB\n")


if __name__ == "__main__":
    main()
