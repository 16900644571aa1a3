"""Seconds that `smerl report` takes for 100,000 made-up result rows of several shapes, from a cold start."""

import itertools
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

import numpy as np

from smerl.harness.folder import ResultsFolder
from smerl.harness.panels import Panel, PathsPanel, SaliencyPanel, panel_to_json
from smerl.harness.results import Row, write_results
from smerl.runs.files import write_json

ROWS = 100_000
MANY = range(ROWS)
SHAPES = {  # problems, methods, seeds and shifted worlds; the first that is `MANY` grows until the table is full
    "many seeds": (range(1), range(3), MANY, 2),
    "many methods": (range(1), MANY, range(3), 2),
    "many problems": (MANY, range(3), range(3), 2),
    "many shifts": (MANY, range(8), range(5), 20),
}
RNG = np.random.default_rng(0)


def run_rows(key: Row, worlds: int, supervised: bool) -> Iterator[Row]:
    main = ["accuracy", "worst_group_accuracy"] if supervised else ["return"]
    more = ["macro_f1", *(f"accuracy/group/{n}" for n in range(4))] if supervised else ["return_sem", "unstable"]
    candidates = range(1 if key.method in ("sac", "erm") else 3)
    choices = [("equal", 10, 0), ("blind", 0, None), ("oracle", 100, 0), *(("fixed", 0, n) for n in candidates)]
    if not supervised:
        yield key._replace(selector="blind", metric="random_return", value=-1.0)
    for shift, level in [("none", 0), *((f"shift {n // 5}", n % 5 + 1) for n in range(worlds))]:
        world = key._replace(shift=shift, level=level)
        for (selector, budget, candidate), metric in itertools.product(choices, main + more):
            value = 0 if metric == "unstable" else RNG.random()
            yield world._replace(selector=selector, budget=budget, candidate=candidate, metric=metric, value=value)
        for group in range(4 * supervised):
            yield world._replace(selector="equal", budget=10, candidate=0, metric=f"size/group/{group}", value=50)
        for metric, budget in itertools.product(main if len(candidates) > 1 else [], (3, 5, 10, 20)):
            yield world._replace(selector="equal", budget=budget, metric=f"replayed_{metric}", value=RNG.random())


def panel(supervised: bool) -> Panel:
    if supervised:
        images, maps = (RNG.integers(256, size=size).tolist() for size in [(6, 14, 14, 3), (3, 6, 14, 14)])
        return SaliencyPanel(title="Saliency", images=images, maps=maps, predictions=[["cat"] * 6] * 3)
    paths = RNG.normal(size=(3, 3, 100, 2)).cumsum(axis=2).round(3).tolist()
    return PathsPanel(title="Paths", axes=["x", "y"], paths=paths, walls=[], marks=[], to_scale=True)


def fill(folder: ResultsFolder, shape: str, supervised: bool) -> int:
    """Returns the number of runs."""
    *ranges, worlds = SHAPES[shape]
    order = sorted(range(3), key=lambda place: ranges[place] is not MANY)
    rows: list[Row] = []
    runs, panels = [], [panel_to_json(panel(supervised))]
    for numbers in itertools.product(*(ranges[place] for place in order)):
        problem, method, seed = (numbers[order.index(place)] for place in range(3))
        key = Row(f"method-{method}" if method else "erm" if supervised else "sac", "", f"problem-{problem}", seed)
        rows += run_rows(key, worlds, supervised)
        runs.append({"run": key[:4], "units": {}, "notes": [], "panels": panels})
        if len(rows) >= ROWS:
            break
    write_results(folder.table, rows)
    write_json(folder.details, {"format": 1, "runs": runs}, indent=None)
    return len(runs)


def main() -> None:
    for shape, supervised in itertools.product(SHAPES, (False, True)):
        with tempfile.TemporaryDirectory() as path:
            folder = ResultsFolder(path)
            runs, start = fill(folder, shape, supervised), time.perf_counter()
            program = f"from smerl.cli import main; raise SystemExit(main(['report', {path!r}]))"
            subprocess.run([sys.executable, "-c", program], check=True, stdout=subprocess.DEVNULL)
            seconds, size = time.perf_counter() - start, folder.report.stat().st_size / 1e6
        print(
            f"{shape:14} {'supervised' if supervised else 'control':11} {runs:5} runs {seconds:5.1f} s {size:4.1f} MB"
        )


if __name__ == "__main__":
    main()
