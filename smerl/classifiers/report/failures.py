"""Tables of how models fail: calibration, detectors of mistakes and outliers, and a regression's errors and risks."""

from collections.abc import Callable, Mapping
from itertools import product

from smerl.harness.report.comparison import PLAIN, Comparison, World, without_empty_columns
from smerl.harness.report.statistics import Estimate
from smerl.harness.report.tables import T_INTERVAL, ReportTable

FEW_WORLDS = 3
_RANKING = {"auroc": "AUROC", "aupr": "AUPR", "fpr95": "FPR95"}
_CALIBRATION = {"ece": "ECE", "rms": "RMS error", "scaled_ece": "ECE, scaled", "scaled_rms": "RMS error, scaled"}
_PRIORS = {"none": "uncorrected", "em": "em", "confusion": "confusion", "true": "true mix"}
_ERRORS = {"rmse": "RMSE", "mae": "MAE", "worst_group_rmse": "worst group's RMSE", "spread_rank": "spread's rank"}


def failure_tables(comparison: Comparison, every_world: bool = False) -> list[ReportTable]:
    """The tables that are not empty. More than a few shifted worlds are listed only with `every_world`."""
    worlds = [PLAIN, *(comparison.shifted if every_world or len(comparison.shifted) <= FEW_WORLDS else ())]
    every_table = [
        _table(
            comparison, worlds, "calibration", [], _CALIBRATION | {"temperature": "temperature"}, "Calibration",
            "ECE has 15 bins of equal width, and the RMS error bins of 100 rows. The temperature that scales the "
            "logits is fitted on validation rows.",
        ),
        _table(
            comparison, worlds, "mistakes", ["detector"], _RANKING | {"mcc": "MCC", "aurra": "AURRA"},
            "Finding mistakes",
            "Mistakes are the positives: FPR95 is the share of right answers flagged when 95% of the mistakes are. MCC "
            "is at the threshold that flags as many validation rows as are wrong. AURRA is the mean accuracy over all "
            "response rates.",
        ),
        _table(
            comparison, [] if every_world else [PLAIN], "outliers", ["detector", "outliers"], _RANKING,
            "Finding outliers",
            "Outliers are the positives: FPR95 is the share of held-out rows flagged when 95% of the outliers are.",
        ),
        _table(
            comparison, [] if every_world else comparison.shifted, "prior", [], _PRIORS, "Correcting for the class mix",
            "Accuracy (%) as trained, with the mix estimated from the scored rows' inputs, and with their true mix.",
            comparison.domain.show,
        ),
        _table(
            comparison, worlds, "error", [], _ERRORS, "Errors",
            "In the label's units. The spread's rank is its Spearman correlation with the absolute error.",
        ),
        _table(
            comparison, worlds, "risk", ["risk"], {"share": "share of rows", "mae": "MAE"}, "Regimes of risk",
            "A regime's MAE is over the seeds in which it has rows.",
        ),
    ]  # fmt: skip
    return [table for table in every_table if table]


def _text(value: Estimate | None) -> str:
    if value is None:
        return ""
    return value.text(3 if abs(value.mean) < 10 else 1) if not 0 < abs(value.mean) < 5e-4 else f"{value.mean:.1e}"


def _table(
    comparison: Comparison,
    worlds: list[World],
    family: str,
    keys: list[str],
    columns: Mapping[str, str],
    title: str,
    note: str,
    show: Callable[[Estimate | None], str] = _text,
) -> ReportTable:
    """A table of the metrics that are named FAMILY/KEYS…/COLUMN. Only the last key may hold a slash."""
    lines = [["world", "method", *keys, *columns.values()]]
    for world, series in product(worlds, comparison.series):
        metrics = (name for name in series.metrics(world) if name.startswith(f"{family}/"))
        for stem in dict.fromkeys(name.rpartition("/")[0] for name in metrics):
            names = [*stem.split("/", len(keys))[1:], *[""] * len(keys)][: len(keys)]
            numbers = (show(series.mean(f"{stem}/{column}", [world])) for column in columns)
            lines.append([comparison.name(world), series.key, *names, *numbers])
    name = f"{family} by world" if len(worlds) > FEW_WORLDS + 1 and PLAIN in worlds else family
    return ReportTable(name, title, without_empty_columns(lines), f"{note} {T_INTERVAL}.", names=2 + len(keys))
