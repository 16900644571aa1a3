"""Every supervised method beside its baseline, at default settings, on the problems in `method_claims.py`.

python benchmarks/tables/method_study.py [METHOD or PROBLEM ...] [--seeds 200 201 202] [--table-only]

It adds a line to results.csv after each run, and skips the runs that are there. A line from other defaults, or from an
earlier revision of its method, does not count. Then it writes the tables claims.csv and checks.csv. No default was
tuned on these seeds or on the scored rows. The tables and photographs among the problems need SMERL_DATA.
"""

import argparse
import csv
import tempfile
import time
from pathlib import Path

from method_claims import CHECKS, CLAIMS, PROBLEMS, RECIPES, Claim, Recipe

import smerl
from smerl.api.evaluation import evaluations_of
from smerl.classifiers.defaults import default_config
from smerl.harness.config import EvaluationConfig
from smerl.harness.report.statistics import difference, estimate
from smerl.harness.selection.probes import SelectorSpec
from smerl.registry import SUPERVISED_METHODS
from smerl.runs.checksums import digest
from smerl.runs.revisions import REVISIONS
from smerl.runs.variants import is_off

FOLDER = Path(__file__).parents[1] / "results" / "methods"
COLUMNS = ["problem", "run", "version", "seed", "score", "without_labels", "unshifted_accuracy", "cpu_seconds", "best"]
HEADER = "method,problem,metric,labels,baseline,its score,ours,gain,clear,seeds,published,remark"
METRICS = {"outliers/max-softmax/kmnist/auroc": "AUROC", "error/spread_rank": "rank correlation of spread and error"}
FIRST_SEED = 200


def version_of(problem: str, run: str) -> str:
    """Return a checksum of the revisions and the defaults behind a run."""
    recipe, data = RECIPES.get(run, Recipe(run)), str(PROBLEMS[problem].settings.get("data"))
    parts: list[object] = [recipe.settings]
    for name in filter(None, [recipe.method, recipe.start]):
        method = SUPERVISED_METHODS[name]
        defaults = {key: x for key, x in vars(default_config(method, data)).items() if not is_off(x)}
        parts += [REVISIONS.get(name), defaults, method.tuned.get(data)]
    return digest(parts)[:8]


def measure(problem_name: str, run: str, seed: int, folder: Path) -> list[float]:
    """Train and score one run.

    Return its score, the score without target labels, its unshifted accuracy, and its best candidate's score.
    """
    problem, recipe = PROBLEMS[problem_name], RECIPES.get(run, Recipe(run))
    settings = {**problem.settings, **problem.write(folder), "seed": seed}
    settings |= {"threads": 1, "device": "cpu", "progress": False}
    if recipe.start:
        smerl.train(recipe.start, out=folder / "start", **settings)
        settings["start_from"] = folder / "start"
    heads = smerl.train(recipe.method, out=folder / "run", **settings | dict(recipe.settings))
    config = EvaluationConfig(refit=False, **problem.evaluation)
    [evaluation] = evaluations_of([folder / "run"], config, pool=bool(problem.labels))
    trials = evaluation.trials(lambda *_, **__: None)
    chosen = default = heads.default or 0
    if problem.labels and len(trials[-1].predicted) > 1:
        chosen = trials[-1].probe(problem.labels).select(SelectorSpec("disagreement", problem.labels)).chosen
    unshifted, shifted = (
        {**scores.overall, **{name: rows.mean(1) for name, rows in scores.each.items()}}
        for scores in (trials[0].score(), trials[-1].score())
    )
    accuracy = unshifted["accuracy"][chosen] if "accuracy" in unshifted else float("nan")
    scores = shifted[problem.metric]
    return [scores[chosen], scores[default], accuracy, min(scores) if problem.metric == "log_loss" else max(scores)]


def scores_of(problem: str, run: str, folder: Path, column: str = "score") -> dict[int, float]:
    """Return the run's current scores by seed."""
    key = [problem, run, version_of(problem, run)]
    with (folder / "results.csv").open(newline="", encoding="utf-8") as file:
        return {int(line[3]): float(line[COLUMNS.index(column)]) for line in csv.reader(file) if line[:3] == key}


def table_row(claim: Claim, folder: Path) -> list[object]:
    """Return the cells under `HEADER`. Scores are × 100, and gains are paired by seed."""
    ours, baseline = (scores_of(claim.problem, run, folder) for run in (claim.method, claim.baseline))
    problem, figures = PROBLEMS[claim.problem], ["", "not measured", "", "", ""]
    if seeds := ours.keys() & baseline.keys():
        ours, baseline = ({seed: scores[seed] for seed in seeds} for scores in (ours, baseline))
        gain = difference(baseline, ours) if problem.metric == "log_loss" else difference(ours, baseline)
        is_clear = gain.margin is not None and gain.mean > gain.margin
        means = [estimate(scores.values()).text(1, 100) for scores in (baseline, ours)]
        figures = [*means, gain.text(1, 100), "yes" if is_clear else "no", str(len(seeds))]
    metric = METRICS.get(problem.metric, problem.metric.replace("_", " "))
    setting = [claim.method, claim.problem, metric, problem.labels, claim.baseline]
    return [*setting, *figures, claim.published, claim.remark]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="methods or problems; by default, all")
    parser.add_argument("--seeds", nargs="+", type=int, help=f"by default, each row's number from {FIRST_SEED}")
    parser.add_argument("--table-only", action="store_true", help="train nothing")
    parser.add_argument("--out", type=Path, default=FOLDER)
    arguments = parser.parse_args()
    if unclaimed := set(SUPERVISED_METHODS) - {"erm", *(claim.method for claim in CLAIMS)}:
        parser.error(f"method_claims.py has no row for {', '.join(sorted(unclaimed))}")
    if misspelt := set(arguments.names) - {*PROBLEMS, *(claim.method for claim in CLAIMS)}:
        parser.error(f"no row has {', '.join(sorted(misspelt))}")
    rows = CLAIMS + CHECKS
    wanted = [claim for name in arguments.names for claim in rows if name in (claim.method, claim.problem)] or rows
    folder, results = arguments.out, arguments.out / "results.csv"
    folder.mkdir(parents=True, exist_ok=True)
    if not results.exists():
        results.write_text(",".join(COLUMNS) + "\n", encoding="utf-8")
    for claim, run in [(row, name) for row in wanted for name in (row.baseline, row.method)]:
        problem, seeds = claim.problem, arguments.seeds or range(FIRST_SEED, FIRST_SEED + claim.seeds)
        for seed in [] if arguments.table_only else sorted(set(seeds) - scores_of(problem, run, folder).keys()):
            started = time.process_time()
            with tempfile.TemporaryDirectory() as scratch:
                *scores, best = [f"{score:.4f}" for score in measure(problem, run, seed, Path(scratch))]
            seconds = f"{time.process_time() - started:.0f}"
            line = [problem, run, version_of(problem, run), str(seed), *scores, seconds, best]
            with results.open("a", encoding="utf-8") as file:
                file.write(",".join(line) + "\n")
            print(*line, flush=True)
    for name, claims in {"claims.csv": CLAIMS, "checks.csv": CHECKS}.items():
        with (folder / name).open("w", newline="", encoding="utf-8") as file:
            table = [HEADER.split(","), *(table_row(claim, folder) for claim in claims)]
            csv.writer(file, lineterminator="\n").writerows(table)


if __name__ == "__main__":
    main()
