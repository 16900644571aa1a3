"""The base class through which a domain names its results and adds its own tables and figures to a report."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from smerl.harness.report.statistics import Estimate
from smerl.registry import REPORTS, resolve

if TYPE_CHECKING:
    from smerl.harness.report.comparison import Comparison
    from smerl.harness.report.drawing import Chart
    from smerl.harness.report.sections import RunView
    from smerl.harness.report.tables import ReportTable


class Scale(NamedTuple):
    """The scores that count as 0 and as 1."""

    zero: float = 0.0
    one: float = 1.0


class ResultDomain(ABC):
    """How one sort of results is reported. Subclasses are listed in `smerl.registry.REPORTS`."""

    name: str
    metrics: tuple[str, ...]
    """The metrics that get a table and figures of their own. The first is in every run, and marks the domain."""
    baseline: str
    """The method that the others are compared with."""
    candidate: str
    cost: str
    scored: str
    plain: str
    """The last four are the words for a candidate, a budget's unit, what is scored, and the world without a shift."""
    percent = False
    metric_names: Mapping[str, str] = {}
    extra_columns: tuple[str, ...] = ()
    """The metrics that stand beside the first in its table."""
    idle_signs: Mapping[str, str] = {}
    """The metrics that are 0 where a shift had no effect, each with the words that say so."""
    has_data_sets = False
    """Whether a shifted world can be a data set, which has a name and no levels."""
    trains_on_budget = False
    """Whether a method with one candidate spends its budget in training, and not on judging that candidate."""
    scale_note = ""
    candidates_note = ""

    @abstractmethod
    def body(self, comparison: "Comparison", runs: Sequence["RunView"]) -> "list[ReportTable | Chart | None]":
        """The tables and figures that follow the scores in `comparison`, of these `runs`. Empty ones are dropped."""

    @abstractmethod
    def details(self, comparison: "Comparison") -> "list[ReportTable]":
        """The tables on `comparison` that stay folded until a reader opens them. Empty ones are dropped."""

    def printed_tables(self, comparison: "Comparison") -> "list[ReportTable]":
        """The tables on `comparison` that the terminal shows after the scores."""
        return []

    def warnings(self, comparison: "Comparison") -> list[str]:
        """Further reasons why the scores in `comparison` could mislead."""
        return []

    def scale(self, comparison: "Comparison") -> Scale | str:
        """The scale that makes the scores in `comparison` comparable across problems, or why there is none."""
        return Scale()

    def metric_name(self, metric: str) -> str:
        return self.metric_names.get(metric, metric.replace("_", " "))

    def axis(self, metric: str) -> str:
        return self.metric_name(metric) + (" (%)" if self.percent else "")

    def show(self, value: Estimate | float | None) -> str:
        if value is None:
            return ""
        estimate = value if isinstance(value, Estimate) else Estimate(value, None)
        return estimate.text(1, 100) if self.percent else str(estimate)


@cache
def result_domains() -> list[ResultDomain]:
    return [resolve("report", path)() for path in REPORTS]
