"""Tables that save each row as it arrives, and the processes that are measured. Linux only."""

import compileall
import csv
import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
RESULTS = ROOT / "benchmarks" / "results" / "speed"
CORES = sorted(os.sched_getaffinity(0))
UNSET = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "PYTHONDONTWRITEBYTECODE")


class Table:
    """A CSV file. A benchmark skips what its table already holds, so the same command continues it."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def rows(self, **wanted: Any) -> list[dict[str, str]]:
        lines = self.path.read_text().splitlines() if self.path.exists() else []
        return [row for row in csv.DictReader(lines) if all(row[name] == str(wanted[name]) for name in wanted)]

    def values(self, column: str, **wanted: Any) -> list[float]:
        return [float(row[column]) for row in self.rows(**wanted)]

    def add(self, *rows: dict[str, Any]) -> None:
        """Append `rows`, with the last minute's load average. That counts the benchmark's own threads too."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a", newline="") as file:
            writer = csv.DictWriter(file, [*rows[0], "load"], lineterminator="\n")
            if file.tell() == 0:
                writer.writeheader()
            writer.writerows(row | {"load": round(os.getloadavg()[0], 2)} for row in rows)
        print(*rows[-1].values(), flush=True)


def start(arguments: list[Any], source: Path = ROOT, cores: list[int] = CORES) -> subprocess.Popen[str]:
    """Start Python on `cores`, with the smerl in `source`. Libraries choose their own numbers of threads."""
    variables = {name: value for name, value in os.environ.items() if name not in UNSET}
    variables |= {"PYTHONPATH": f"{source}{os.pathsep}{Path(__file__).parent}", "CUDA_VISIBLE_DEVICES": ""}
    return subprocess.Popen(
        [sys.executable, "-P", *map(str, arguments)],
        env=variables,
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
    )


def start_call(function: str, *arguments: Any, source: Path = ROOT, cores: list[int] = CORES) -> subprocess.Popen[str]:
    """Start a fresh process that calls `function`, written as `module.name`. Arguments and result travel as JSON."""
    program = f"import json, sys, {function.split('.')[0]}; print(json.dumps({function}(*json.loads(sys.argv[1]))))"
    return start(["-c", program, json.dumps(arguments, default=str)], source, cores)


def output_of(process: subprocess.Popen[str]) -> str:
    output = process.communicate()[0]
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return output


def call(function: str, *arguments: Any, source: Path = ROOT, cores: list[int] = CORES) -> Any:
    """Return the result of `start_call`."""
    return json.loads(output_of(start_call(function, *arguments, source=source, cores=cores)).splitlines()[-1])


def timed(*processes: subprocess.Popen[str]) -> tuple[dict[str, float], list[str]]:
    """Wait for `processes`, which have just started. Return their wall and CPU times, and what they printed."""
    began, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    outputs = list(map(output_of, processes))
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return {"seconds": round(time.perf_counter() - began, 1), "cpu_seconds": round(cpu_seconds, 1)}, outputs


def source_of(release: str, scratch: Path) -> Path:
    """Return the folder `release`, or unpack that git revision into `scratch`."""
    if Path(release, "smerl").is_dir():
        return Path(release).resolve()
    archive = subprocess.check_output(["git", "archive", release, "smerl"], cwd=ROOT)
    (source := scratch / "source").mkdir()
    subprocess.run(["tar", "-x", "-C", source], input=archive, check=True)
    compileall.compile_dir(source, quiet=1)  # as installing would, so that it is off the clock
    return source
