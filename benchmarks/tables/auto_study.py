"""`auto` beside scikit-learn's boosting and linear model, with no target label and with 16. See shifted_data.py.

python benchmarks/tables/auto_study.py [DATA_SET ...] [--seeds 200 201 202 203 204] [--runs FOLDER]

The seed draws a third of the target, at most 1,000 rows, as the pool: `auto` trains with its inputs, and `select` asks
for labels from it. The other rows are scored. The baselines have scikit-learn's defaults, and learn from all source
rows. With labels, they also learn from the very rows that `select`
asked about. On images and texts they get the features of `auto`'s encoder, and on images boosting is left out, as it
is slow and far behind. `planted` and `correlated-mnist` have shortcuts, and there DivDis is the rival. What the results
file already holds is not run again.
"""

import argparse
import tempfile
import warnings
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from shifted_data import DATA_SETS, KEPT_OUT, Shifted
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

import smerl

RESULTS = Path(__file__).parents[1] / "results" / "auto" / "results.csv"
BUDGET, MNIST = 16, "correlated-mnist"

Scores = dict[str, float]


def score(data: Shifted, rows: pd.DataFrame, predicted: np.ndarray) -> float:
    """Return the RMSE, or the accuracy in percent."""
    truth = rows[data.label].to_numpy()
    return float(np.sqrt(np.mean((predicted - truth) ** 2)) if data.regression else 100 * np.mean(predicted == truth))


def baseline(name: str, data: Shifted, features: pd.DataFrame) -> Any:
    """Make boosting, which handles categories and gaps itself, or a linear model on imputed z-scores and one-hots."""
    numbers, categories = make_column_selector(dtype_include="number"), make_column_selector(dtype_exclude="number")
    if name == "linear":
        columns = make_column_transformer(
            (OneHotEncoder(handle_unknown="ignore"), categories),
            (make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler()), numbers),
        )
        return make_pipeline(columns, Ridge() if data.regression else LogisticRegression(max_iter=1000))
    codes = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan, max_categories=250)
    trees = HistGradientBoostingRegressor if data.regression else HistGradientBoostingClassifier
    model = trees(categorical_features=list(range(len(categories(features)))) or None, random_state=0)
    return make_pipeline(make_column_transformer((codes, categories), ("passthrough", numbers)), model)


def features_of(data: Shifted, rows: pd.DataFrame, run: Any) -> pd.DataFrame:
    """Return what a baseline reads: the encoder's features, or the columns, with a date's day, weekday and month."""
    rows = rows.drop(columns=data.label)
    if run.preparation.source:
        return pd.DataFrame(run.preparation.transform(run.reader().read(rows).inputs)[:].numpy())
    for name in rows.select_dtypes("datetime"):
        dates = rows.pop(name)
        rows = rows.assign(
            days=(dates - pd.Timestamp(0)).dt.days, day_of_week=dates.dt.day_of_week, month=dates.dt.month
        )
    return rows.drop(columns=data.flags.get("domain", []))


def baseline_scores(
    data: Shifted, train: pd.DataFrame, scored: pd.DataFrame, run: Any, cache: dict
) -> dict[str, float]:
    features = features_of(data, train, run)
    with warnings.catch_warnings(action="ignore"):
        for name in ({"boosting", "linear"} if run.preparation.table else {"linear"}) - set(cache):
            cache[name] = baseline(name, data, features).fit(features, train[data.label])
        return {
            name: score(data, scored, cache[name].predict(features_of(data, scored, run))) for name in sorted(cache)
        }


def pool_and_scored(data: Shifted, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    order, count = np.random.default_rng(seed).permutation(len(data.target)), min(len(data.target) // 3, 1000)
    pool, scored = data.target.iloc[order[:count]], data.target.iloc[order[count:]]
    inputs = list(data.target.columns.drop(data.label))
    is_copy = pd.concat([pool, scored]).duplicated(inputs).to_numpy()[count:]
    return pool, scored[~is_copy] if data.has_copies else scored


def train(method: str, data: Shifted, pool: pd.DataFrame, seed: int, out: Path) -> Any:
    return smerl.train(
        method, data=data.source, label=data.label, regression=data.regression, target=pool.drop(columns=data.label),
        seed=seed, split_seed=seed, out=out, threads=1, progress=False, **data.flags,
    )  # fmt: skip


def natural_shift(name: str, seed: int, runs: Path, fitted: dict[str, Any]) -> Scores:
    """Score every method on one data set. `fitted` keeps the baselines without labels, which no seed changes."""
    data = DATA_SETS[name]()
    pool, scored = pool_and_scored(data, seed)
    run = train("auto", data, pool, seed, runs / f"{name}-{seed}")
    choice = smerl.select(run, data=pool, budget=BUDGET, seed=seed)
    scores = {"auto": score(data, scored, run.predict(scored))}
    scores["auto+16"] = score(data, scored, choice.candidate.predict(scored))
    scores |= zip(("forecast low", "forecast", "forecast high"), choice.evidence.estimate, strict=True)
    scores |= baseline_scores(data, data.source, scored, run, fitted)
    with_labels = pd.concat([data.source, pool.iloc[choice.evidence.rows]])
    scores |= {f"{method}+16": x for method, x in baseline_scores(data, with_labels, scored, run, {}).items()}
    if data.regression:
        calibrated = smerl.select(run, data=pool, budget=2 * BUDGET, seed=seed).candidate
        for key, model in (("coverage", run), ("coverage+32", calibrated)):
            scores[key] = 100 * scored[data.label].between(*model.predict_interval(scored).T).mean()
    if name == "planted":
        heads = train("divdis", data, pool, seed, runs / f"{name}-divdis-{seed}")
        chosen = smerl.select(heads, data=pool, budget=BUDGET, seed=seed).candidate
        scores["divdis+16"] = score(data, scored, chosen.predict(scored))
    return scores


def correlated_mnist(seed: int, runs: Path) -> Scores:
    """Return the worst group's accuracy on the built-in problem's target, as `evaluate` reports it."""
    scores = {}
    for method in ("auto", "divdis"):
        out = runs / f"{MNIST}-{method}-{seed}"
        smerl.train(method, data=MNIST, seed=seed, out=out, threads=1, progress=False)
        with tempfile.TemporaryDirectory() as scratch:
            rows = smerl.evaluate(out, out=scratch, budget=BUDGET, progress=False)
        [scores[f"{method}+16"]] = (
            100 * row.value
            for row in rows
            if (row.metric, row.selector) == ("worst_group_accuracy", "disagreement") and row.shift != "none"
        )
    return scores


def print_summary(results: pd.DataFrame) -> None:
    """Print each data set's means, and `auto`'s lead: in points of accuracy, or in percent of the rival's RMSE."""
    table = results.pivot_table("value", "data_set", "measure")
    print(table.round(2).to_string())
    runs = results.pivot_table("value", ["data_set", "seed"], "measure").dropna(subset="forecast")
    truth = runs["auto+16"].where(runs.reindex(columns=["coverage"]).coverage.notna(), runs["auto+16"] / 100)
    held = truth.between(runs["forecast low"], runs["forecast high"])
    print(f"select's 90% interval held the score in {held.sum()} of {len(held)} selections.")
    table = table.drop(["planted", MNIST], errors="ignore")
    for labels in ("", "+16"):
        rivals = table.reindex(columns=[f"boosting{labels}", f"linear{labels}"])
        leads = rivals.rsub(table.get(f"auto{labels}", np.nan), axis=0)
        if "coverage" in table:
            leads = leads.where(table.coverage.isna(), -100 * leads / rivals, axis=0)
        print(pd.concat([leads, leads.mean().to_frame("mean").T]).round(1).to_string())


def write_table(results: pd.DataFrame, path: Path) -> None:
    """Write the means on the natural shifts, which the manual shows."""
    measures = [f"{method}{labels}" for labels in ("", "+16") for method in ("auto", "boosting", "linear")]
    means = results.pivot_table("value", "data_set", "measure").drop(["planted", MNIST], errors="ignore")
    table = means.reindex(columns=measures).round(2).rename(columns=lambda name: name.replace("+16", ", 16 labels"))
    is_regression = means.reindex(columns=["coverage"]).coverage.notna()
    table.insert(0, "metric", np.where(is_regression, "RMSE", "accuracy, %"))
    table.insert(1, "seeds", results.groupby("data_set").seed.nunique())
    kept_out = {make.__name__: f"{make.__name__} (kept out)" for make in KEPT_OUT}
    table = table.rename(index=kept_out)
    table.sort_values("metric", ascending=False, kind="stable").to_csv(path, index_label="data")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data_sets", nargs="*", default=[*DATA_SETS, MNIST])
    parser.add_argument("--seeds", nargs="+", type=int, default=range(200, 205))
    parser.add_argument("--runs", type=Path, default=Path("runs/auto-study"))
    parser.add_argument("--results", type=Path, default=RESULTS)
    arguments = parser.parse_args()
    arguments.results.parent.mkdir(parents=True, exist_ok=True)
    rows = pd.read_csv(arguments.results).to_numpy().tolist() if arguments.results.exists() else []
    columns = ["data_set", "seed", "measure", "value"]
    fitted: dict[str, dict[str, Any]] = {name: {} for name in arguments.data_sets}
    for seed, name in product(arguments.seeds, arguments.data_sets):
        if any(row[:2] == [name, seed] for row in rows):
            continue
        runs = arguments.runs
        scores = correlated_mnist(seed, runs) if name == MNIST else natural_shift(name, seed, runs, fitted[name])
        rows += [[name, seed, measure, round(float(value), 4)] for measure, value in scores.items()]
        pd.DataFrame(rows, columns=columns).to_csv(arguments.results, index=False)
        print(name, seed, {measure: round(float(value), 2) for measure, value in scores.items()}, flush=True)
    print_summary(pd.DataFrame(rows, columns=columns))
    if arguments.results == RESULTS:
        write_table(pd.DataFrame(rows, columns=columns), RESULTS.parents[1] / "tables" / "auto.csv")


if __name__ == "__main__":
    main()
