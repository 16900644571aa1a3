"""Time and peak memory of `smerl train` for one pass over a CSV file of 50 columns, at two sizes."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb

SIZES = 100_000, 1_000_000
NUMBERS, CATEGORIES = 40, 9


def write(path: Path, rows: int) -> None:
    numbers = [f"round(random() * 100, 4) AS n{n}" for n in range(NUMBERS)]
    categories = [f"'level ' || floor(random() * 20)::INT AS k{n}" for n in range(CATEGORIES)]
    table = duckdb.sql(f"SELECT {', '.join(numbers + categories)} FROM range({rows})")
    table.project("*, if(n0 + n1 > 100, 'high', 'low') AS label").write_csv(str(path))


def main() -> None:
    seconds = []
    for rows in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            # A child's peak memory starts from its parent's, so the file is made elsewhere too.
            subprocess.run([sys.executable, __file__, path := f"{folder}/table.csv", str(rows)], check=True)
            flags = ["--data", path, "--out", f"{folder}/run", "--steps", str(rows // 128), "--device", "cpu"]
            start = time.perf_counter()
            child = subprocess.Popen([sys.executable, "-m", "smerl", "train", "erm", *flags], stderr=subprocess.DEVNULL)
            _, status, usage = os.wait4(child.pid, 0)
            seconds.append(time.perf_counter() - start)
        if status:
            raise SystemExit("Training failed.")
        print(f"{rows:,} rows: {seconds[-1]:.0f} s, peak {usage.ru_maxrss / 1e6:.2f} GB\n")
    print(f"{SIZES[1] // SIZES[0]} times the rows take {seconds[1] / seconds[0]:.1f} times as long")


if __name__ == "__main__":
    write(Path(sys.argv[1]), int(sys.argv[2])) if sys.argv[1:] else main()
