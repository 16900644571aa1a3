"""One study of control and supervised jobs must give one table, wherever it runs and however it is disturbed."""

import os
import random
import subprocess
import sys
import time
from collections.abc import Callable
from difflib import unified_diff
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import tyro

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from loopback_ray import LoopbackRay

STUDY = """
seeds = [0, 1, 2]

[[experiment]]
task = "smerl/PointGoal-v0"
methods = ["sac", "smerl"]
shifts = { obstacle = [0.5], motor = [10] }
episodes = 3
config = { steps = 3000, envs = 4, hidden = [16, 16], batch_size = 32, random_steps = 200, checkpoint_every = 300 }
grid.smerl.alpha = [1, 3]

[[experiment]]
data = "colored-digits"
methods = ["erm", "divdis"]
config = { steps = 200 }
"""
JOBS = 27
PATIENCE = 900  # seconds


def start(out: Path, *flags: str, variables: dict[str, str] | None = None) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "smerl", "run", out.parent / "study.toml", "--out", out, "--device", "cpu", *flags]
    with out.with_suffix(".log").open("a") as log:
        return subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | (variables or {}))


def finish(driver: subprocess.Popen[bytes], out: Path) -> bytes:
    try:
        if driver.wait(PATIENCE):
            sys.exit(out.with_suffix(".log").read_text())
    finally:
        driver.kill()
    return (out / "results.csv").read_bytes()


def finished_jobs(out: Path) -> int:
    return sum(len(list(out.glob(f"runs/*/{name}"))) for name in ("summary.json", "assessment-*"))


def wait_until(condition: Callable[[], bool], driver: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition() and driver.poll() is None and time.monotonic() < deadline:
        time.sleep(0.02)


def killed_ten_times(out: Path, seed: int) -> bytes:
    """The moments follow the study's progress, so that on any machine they are spread over its work."""
    rng = random.Random(seed)
    for jobs in sorted(rng.sample(range(1, JOBS - 4), 10)):
        marker, began = out / "study.json", time.time()
        driver = start(out, "--workers", "2")
        wait_until(lambda: finished_jobs(out) >= jobs and marker.stat().st_mtime > began, driver)  # noqa: B023
        time.sleep(rng.uniform(0, 0.5))
        if driver.poll() is not None:
            sys.exit(f"The study ended before it could be killed:\n{out.with_suffix('.log').read_text()}")
        driver.kill()
        driver.wait()
        partial = sum(not (file.parent / "summary.json").exists() for file in out.glob("runs/*/checkpoint.*"))
        print(f"  killed with {finished_jobs(out)} of {JOBS} jobs done and {partial} runs part-trained", flush=True)
    return finish(start(out, "--workers", "2"), out)


def on_two_nodes(out: Path, lose_one: bool) -> bytes:
    with LoopbackRay() as cluster:
        cluster.add_node()
        second = cluster.add_node()
        driver = start(out, "--ray", cluster.address, variables=cluster.variables)
        scratch = cluster.folder / "node1"

        def midway() -> bool:
            """The second node is training a run whose checkpoint has reached the driver."""
            runs = [out / "runs" / run.name for own in scratch.glob("smerl-*") for run in entries(own)]
            begun = (run for run in runs if (run / "checkpoint.safetensors").exists())
            return finished_jobs(out) >= 2 and any(not (run / "summary.json").exists() for run in begun)

        wait_until(midway, driver)
        if not midway() and driver.poll() is not None:
            sys.exit(f"The second node trained nothing:\n{out.with_suffix('.log').read_text()}")
        if lose_one:
            cluster.kill(second)
            print(f"  killed the second node in a job, with {finished_jobs(out)} of {JOBS} jobs done", flush=True)
        return finish(driver, out)


def entries(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except FileNotFoundError:  # its job has just ended
        return []


def main(only: Literal["local", "ray"] | None = None, seed: int = 0) -> None:
    checks: dict[str, Callable[[Path], bytes]] = {
        "local, two workers": lambda out: finish(start(out, "--workers", "2"), out),
        "local, killed ten times": lambda out: killed_ten_times(out, seed),
        "ray, two nodes": lambda out: on_two_nodes(out, lose_one=False),
        "ray, one node killed": lambda out: on_two_nodes(out, lose_one=True),
    }
    with TemporaryDirectory() as scratch:
        Path(scratch, "study.toml").write_text(STUDY)
        expected = finish(start(out := Path(scratch, "expected"), "--workers", "1"), out)
        print(f"one worker: {len(expected.splitlines()) - 1:,} rows", flush=True)
        same = []
        for number, (name, check) in enumerate(checks.items()):
            if name.startswith(only or ""):
                table = check(Path(scratch, f"out{number}"))
                same.append(table == expected)
                print(f"{name}: {'the same table' if same[-1] else 'ANOTHER TABLE'}", flush=True)
                lines = unified_diff(expected.decode().splitlines(), table.decode().splitlines(), n=0, lineterm="")
                for line in islice(lines, 20):
                    print(f"  {line}")
    sys.exit(not all(same))


if __name__ == "__main__":
    tyro.cli(main)
