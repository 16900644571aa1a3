"""Every CUDA test and benchmark, within ten minutes, with no network and nothing installed from this checkout.

Each part runs in a process of its own, under its own time limit, and appends its rows to one table as they arrive.
What the parts print goes to a log beside the table. `--device cpu` is a rehearsal, whose figures mean nothing.
"""

import argparse
import csv
import math
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import tomllib
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch

ROOT = Path(__file__).resolve().parents[1]
TASK = "smerl/HalfCheetahGoal-v0"
ALL_SECONDS, TEST_SECONDS, PART_SECONDS = 570, 180, 90
COLUMNS = ["part", "mode", "case", "value", "unit"]
LIBRARIES = """charset_normalizer dateutil duckdb filelock gymnasium h5py hypothesis imagecodecs jinja2 matplotlib
minari mujoco PIL pooch pytest python_calamine rich safetensors scipy sklearn stable_baselines3 tensorboard tifffile
transformers tyro"""
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Part:
    name: str
    """A benchmark, or a file of tests."""
    mode: str
    """`graphs` or `eager` on the GPU, or `cpu`."""
    out: Path
    rehearsal: bool

    @property
    def device(self) -> str:
        return "cpu" if self.mode == "cpu" else "cuda"

    def save(self, case: str, value: Any, unit: str = "") -> None:
        with self.out.open("a", newline="", encoding="utf-8") as table:
            csv.writer(table).writerow([self.name, self.mode, case, value, unit])

    def measure(self, case: str, rate: Callable[[], float], unit: str = "updates/s") -> None:
        try:
            self.save(case, f"{rate():.1f}", unit)
        except Exception as error:
            traceback.print_exc()
            self.save(case, "failed", repr(error)[:200])

    def clock(self) -> float:
        if self.device == "cuda":
            torch.cuda.synchronize()  # work that is still queued counts
        return time.perf_counter()

    def rate(self, work: Callable[[Callable[..., None]], Any], warm_up: int) -> float:
        """Steps a second of `work`, from its first report past `warm_up` steps. It is stopped after a few seconds."""
        marks: list[tuple[int, float]] = []

        def report(label: str, done: int, *_: Any) -> None:
            if done > warm_up:
                marks.append((done, self.clock()))
                if marks[-1][1] - marks[0][1] > (0.1 if self.rehearsal else 4):
                    raise Enough

        with suppress(Enough):
            work(report)
        return (marks[-1][0] - marks[0][0]) / (marks[-1][1] - marks[0][1])

    def training_rate(self, method: str, warm_up: int, per_step: float = 1, **settings: Any) -> float:
        import smerl

        train = partial(smerl.train, method, out=tempfile.mkdtemp(dir="."), device=self.device, **settings)
        return per_step * self.rate(lambda report: train(progress=report), warm_up)


class Enough(Exception):
    """Stops work that has been timed for long enough."""


def restarts(part: Part) -> None:
    """All the learners' updates together, with the simulation that feeds them."""
    settings = {"task": TASK, "hidden": (64, 64), "batch_size": 128, "updates_per_step": 0.375, "random_steps": 160}
    for learners in (1, 2) if part.rehearsal else (1, 8, 64):
        sizes = {"learners": learners, "snapshots": 1, "steps": 100_000 * learners}
        rate = partial(part.training_rate, "restarts", 400 * learners, 0.375, **settings, **sizes)
        part.measure(f"learners={learners}", rate)


def sb3(part: Part) -> None:
    """Stable-Baselines3's SAC at its defaults, and at the network and batch size of `restarts` above."""
    from stable_baselines3 import SAC

    def learn(settings: dict[str, Any], report: Callable[..., None]) -> None:
        model = SAC("MlpPolicy", f"smerl:{TASK}", device=part.device, **settings)
        for done in range(20, 10**6, 20):
            model.learn(20, reset_num_timesteps=False)
            report("", done)

    torch.set_num_threads(1)
    for case, settings in {
        "defaults": {},
        "64-64": {"batch_size": 128, "policy_kwargs": {"net_arch": [64, 64]}},
    }.items():
        part.measure(case, partial(part.rate, partial(learn, settings), 120))


def offline(part: Part) -> None:
    import h5py

    rng, rows = np.random.default_rng(0), 100_000
    with h5py.File("logs.hdf5", "w") as logs:
        for name, shape in {"observations": (rows, 17), "actions": (rows, 6), "rewards": rows}.items():
            logs[name] = rng.uniform(-1, 1, shape).astype(np.float32)
        logs["terminals"], logs["timeouts"] = np.zeros(rows, bool), np.arange(rows) % 1000 == 999
    sizes = {"hidden": (4,), "batch_size": 4} if part.rehearsal else {}
    # At its default size, an update of cql takes one core so long that two reports would outlast the part.
    for method in ("iql", "td3-bc") if part.mode == "cpu" else ("iql", "td3-bc", "cql"):
        part.measure(method, partial(part.training_rate, method, 0, data="logs.hdf5", steps=10**6, **sizes))


def supervised(part: Part) -> None:
    """ERM on noise, with its validation."""
    rng, rows = np.random.default_rng(0), 200 if part.rehearsal else 10_000
    for case, shape, steps in [("mlp, 100 features", (100,), 4000), ("cnn, 28×28", (1, 28, 28), 1000)]:
        data = rng.normal(size=(rows, *shape)).astype(np.float32), np.arange(rows) % 10
        sizes = {"steps": 4, "validate_every": 2} if part.rehearsal else {"steps": steps}
        part.measure(case, partial(part.training_rate, "erm", 0, data=data, **sizes))


def encoder(part: Part) -> None:
    """A ResNet-18 with random weights, predicting images that it has not seen."""
    import transformers

    import smerl

    side, rows = (32, 8) if part.rehearsal else (224, 128 if part.mode == "cpu" else 1024)
    shape = transformers.ResNetConfig(layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512])
    transformers.ResNetModel(shape).save_pretrained("resnet")
    transformers.ViTImageProcessor(size={"height": side, "width": side}).save_pretrained("resnet")
    images = np.random.default_rng(0).integers(256, size=(40 + rows, side, side, 3), dtype=np.uint8)
    settings = {"encoder": "resnet", "steps": 2, "device": part.device, "threads": CORES, "progress": False}
    model = smerl.train("erm", data=(images[:40], np.arange(40) % 2), out="run", **settings).to(part.device)

    def rate() -> float:
        torch.set_num_threads(CORES)
        start = part.clock()
        model.predict(images[40:])
        return rows / (part.clock() - start)

    part.measure(f"resnet-18, {side}×{side}", rate, "images/s")


BENCHMARKS = {
    restarts: ("graphs", "eager", "cpu"),
    sb3: ("eager",),
    offline: ("graphs", "eager", "cpu"),
    supervised: ("graphs", "eager", "cpu"),
    encoder: ("eager", "cpu"),
}


class CudaTests:
    """A pytest plugin that keeps the tests that are skipped for want of a GPU, and saves each one's outcome."""

    def __init__(self, part: Part) -> None:
        self.part = part

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        def is_wanted(test: Any) -> bool:
            reasons = " ".join(mark.kwargs.get("reason", "") for mark in test.iter_markers("skipif"))
            needs_graphs = "graph" in test.nodeid
            return bool(re.search("needs a (CUDA )?GPU", reasons)) and not (needs_graphs and self.part.mode == "eager")

        items[:] = filter(is_wanted, items)

    def pytest_runtest_call(self) -> None:
        os.environ["SMERL_CUDA_GRAPHS"] = str(int(self.part.mode == "graphs"))  # after the fixture that sets it

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when == "call" or not report.passed:
            self.part.save(report.nodeid.partition("::")[2], report.outcome, "test")
        if report.failed:
            print(report.nodeid, report.longreprtext, sep="\n")  # now, since the process may not reach its summary


def work(part: Part) -> int:
    """Do `part` in this process, and return the exit status."""
    for benchmark in BENCHMARKS:
        if benchmark.__name__ == part.name:
            benchmark(part)
            return 0
    import pytest

    status = pytest.main([str(ROOT / part.name), "-q", "--tb=short", "-p", "no:cacheprovider"], [CudaTests(part)])
    return 0 if status == pytest.ExitCode.NO_TESTS_COLLECTED else status


def metadata_in(scratch: str) -> Path:
    """Return a folder for `sys.path` that gives the checkout's version, which every run records."""
    version = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["version"]
    (folder := Path(scratch, "site", f"smerl-{version}.dist-info")).mkdir(parents=True)
    (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: smerl\nVersion: {version}\n")
    return folder.parent


def launch(part: Part, seconds: float, deadline: float) -> None:
    """Do `part` in a process of its own, which is killed after `seconds` or at the `deadline`."""
    start = time.monotonic()
    command = [sys.executable, "-u", __file__, "--part", part.name, part.mode, "--out", str(part.out)]
    command += ["--device", "cpu" if part.rehearsal else "cuda"]
    outcome = "no time left"
    if start < deadline:
        with tempfile.TemporaryDirectory() as scratch, part.out.with_suffix(".log").open("a") as log:
            variables = os.environ | {
                "PYTHONPATH": os.pathsep.join(
                    filter(None, [str(ROOT), str(metadata_in(scratch)), os.environ.get("PYTHONPATH")])
                ),
                "SMERL_CUDA_GRAPHS": str(int(part.mode == "graphs")),
                "SMERL_CACHE": scratch,
                "HF_HUB_OFFLINE": "1",
            }
            print(f"== {part.name} ({part.mode})", file=log, flush=True)
            process = subprocess.Popen(command, cwd=scratch, env=variables, stdout=log, stderr=log, process_group=0)
            try:
                outcome = "failed" if process.wait(min(seconds, deadline - start)) else "finished"
            except subprocess.TimeoutExpired:
                outcome = "timed out"
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
    part.save("whole part", outcome, f"{time.monotonic() - start:.0f} s")
    print(f"{part.name} ({part.mode}): {outcome} after {time.monotonic() - start:.0f} s", flush=True)


def summarise(out: Path) -> bool:
    """Print the figures, each beside its baselines, and the failures. Returns whether there were none."""
    with out.open(newline="", encoding="utf-8") as table:
        rows = list(csv.DictReader(table))
    rates = [row for row in rows if row["unit"].endswith("/s")]
    on_cpu = {(row["part"], row["case"]): float(row["value"]) for row in rates if row["mode"] == "cpu"}
    best_sb3 = max((float(row["value"]) for row in rates if row["part"] == "sb3"), default=math.nan)
    for row in rates:
        name, mode, case, value, unit = row.values()
        baselines = {"our CPU": math.nan if mode == "cpu" else on_cpu.get((name, case), math.nan)}
        baselines["SB3 at its faster setting"] = best_sb3 if name == "restarts" else math.nan
        ratios = [f"{float(value) / rate:.2f}× {who}" for who, rate in baselines.items() if not math.isnan(rate)]
        print(f"{name:11} {mode:7} {case:20} {float(value):9,.0f} {unit:10}", ", ".join(ratios))
    outcomes = [row["value"] for row in rows if row["unit"] == "test"]
    print("Tests:", ", ".join(f"{outcomes.count(outcome)} {outcome}" for outcome in ("passed", "failed", "skipped")))
    failures = [row for row in rows if row["value"] in ("failed", "timed out", "no time left")]
    for row in failures:
        print(*row.values())
    print(f"The rows are in {out}, and what the parts printed is in {out.with_suffix('.log')}.")
    return not failures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--out", type=Path, help="the table; by default, a new one under out/")
    parser.add_argument("--only", default="", help="a regular expression for the names of the parts to run")
    parser.add_argument("--part", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    out = (arguments.out or ROOT / "out" / time.strftime(f"{arguments.device}-%Y%m%d-%H%M%S.csv")).resolve()
    rehearsal, start = arguments.device == "cpu", time.monotonic()
    if arguments.part:
        return work(Part(*arguments.part, out, rehearsal))
    if not (rehearsal or torch.cuda.is_available()):
        sys.exit(f"There is no GPU: torch {torch.__version__} finds none, so nothing was run. --device cpu rehearses.")
    if missing := [name for name in LIBRARIES.split() if not find_spec(name)]:
        print(f"These modules are missing, so the parts that need them will fail: {', '.join(missing)}.", flush=True)
    if out.exists():
        sys.exit(f"{out} exists. Choose another file.")
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(",".join(COLUMNS) + "\n")
    machine = "no GPU (a rehearsal)" if rehearsal else torch.cuda.get_device_name()
    Part("machine", "", out, rehearsal).save(f"torch {torch.__version__}, {CORES} cores", machine)

    def parts(name: str, modes: tuple[str, ...]) -> list[Part]:
        modes = ("cpu",) if rehearsal else modes
        return [Part(name, mode, out, rehearsal) for mode in modes if re.search(arguments.only, name)]

    files = [
        path for path in sorted(ROOT.glob("tests/**/test_*.py")) if re.search(b"needs.a.(CUDA )?GPU", path.read_bytes())
    ]
    tests = [part for path in files for part in parts(str(path.relative_to(ROOT)), ("graphs", "eager"))]
    with ThreadPoolExecutor(min(CORES, 16)) as pool:  # tests are not timed, so they may share the machine
        list(pool.map(partial(launch, seconds=TEST_SECONDS, deadline=start + TEST_SECONDS), tests))
    for benchmark, modes in BENCHMARKS.items():
        for part in parts(benchmark.__name__, modes):
            launch(part, PART_SECONDS, start + ALL_SECONDS)
    return 0 if summarise(out) else 1


if __name__ == "__main__":
    sys.exit(main())
