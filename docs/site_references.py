"""The manual's references, as Markdown made from the registry, the commands' help and the docstrings."""

import ast
import inspect
import io
import os
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout, suppress
from dataclasses import MISSING, Field, fields, is_dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path
from textwrap import dedent
from typing import Any
from unittest.mock import patch

import smerl
import smerl.envs
import smerl.harness
from smerl import cli, registry
from smerl.agents.config import AgentConfig, BonusConfig
from smerl.agents.offline.datasets.dataset import open_source
from smerl.agents.training.member import MemberPlan
from smerl.agents.training.replay import NStepBatch
from smerl.classifiers.data.builtin.problems import BUILTIN
from smerl.classifiers.data.features import TableFeatures
from smerl.classifiers.data.parsing.reading import read_table
from smerl.classifiers.data.spec import DataSpec
from smerl.classifiers.data.table import Table
from smerl.envs.making import make_env
from smerl.estimators import ShiftClassifier, ShiftEstimator, ShiftRegressor
from smerl.harness.merging import merge_folders
from smerl.harness.report import write_report
from smerl.registry import Registry, resolve
from smerl.settings import groups_of

KINDS = {
    "Control": registry.ONLINE_METHODS,
    "Offline RL": registry.OFFLINE_METHODS,
    "Supervised learning": registry.SUPERVISED_METHODS,
    "Generators": registry.GENERATORS,
}
SHIFTS = registry.CONTROL_SHIFTS | registry.CLASSIFIER_SHIFTS
SELECTORS = registry.EPISODE_SELECTORS | registry.LABEL_SELECTORS
RETURNED = (
    "smerl.agents.evaluation.policies:Policies",
    "smerl.agents.evaluation.policies:Policy",
    "smerl.agents.evaluation.summary:OnlineSummary",
    "smerl.classifiers.candidates:Classifiers",
    "smerl.classifiers.regression.regressor:Regressor",
    "smerl.classifiers.evaluation.prediction:Predictions",
    "smerl.classifiers.evaluation.prediction:NumericPredictions",
    "smerl.api.diagnosing:Diagnosis",
)
TRAIN_EXAMPLES = ("sac", "iql", "erm", "style-gan")
"""A method of each kind, since the flags of `smerl train` depend on it."""
DATA_TOPICS = {
    "Reading tables": "classifiers.data.parsing.reading",
    "Numbers, dates and missing values": "classifiers.data.parsing.read_options",
    "Features of a table": "classifiers.data.features",
    "Images": "classifiers.data.images.files",
    "Arrays and data in Python": "classifiers.data.sources",
    "Labels, groups and domains": "classifiers.data.labels",
    "Splits": "classifiers.data.splitting.layout",
    "Copies and subjects": "classifiers.data.splitting.repeats",
    "Rows that were trained on": "classifiers.evaluation.leakage.__init__",
    "Columns that give the label away": "classifiers.diagnosis.giveaways",
    "What a run stores": "classifiers.evaluation.leakage.disclosure",
    "Downloads": "classifiers.data.builtin.downloads",
    "Built-in problems": "classifiers.data.builtin.problems",
}
"""The module whose docstring is each section of reference/data.md."""
SUPERVISED_TOPICS = {
    "Checkpoints and optimisation": "classifiers.training.checkpoints",
    "Pretrained encoders": "classifiers.training.models.pretrained",
    "The cache of features": "classifiers.training.models.feature_cache",
    "Starting from another run": "classifiers.training.warm_start",
    "Collapsed DivDis heads": "classifiers.methods.diversity.head_checks",
    "Invariance penalties": "classifiers.methods.invariance.domains",
    "Test-time adaptation": "classifiers.methods.adaptation.at_test_time",
    "Defences": "classifiers.training.augmentation.batches",
    "Generators": "classifiers.generators.base",
    "Extrapolation": "classifiers.regression.fallback",
    "Bands of risk": "classifiers.regression.pager",
    "Choosing and refitting": "harness.selection.label_rule",
    "Verdicts": "harness.selection.label_evidence",
    "Files of labels and predictions": "classifiers.evaluation.label_files",
    "Priors": "classifiers.shifts.label_shift.class_priors",
    "When an estimated prior is applied": "classifiers.shifts.label_shift.estimation",
    "ONNX files": "classifiers.export",
    "Diagnosis": "classifiers.diagnosis.shift",
    "Evaluation": "classifiers.evaluation.evaluating",
    "Corruptions": "classifiers.shifts.corruptions",
    "Attacks": "classifiers.shifts.attacks",
    "Metrics of detection and calibration": "classifiers.detection.metrics",
    "Nuisances": "classifiers.shifts.nuisances",
    "Results by class size": "classifiers.report.long_tail",
    "A scikit-learn model of your own": "classifiers.evaluation.scikit_models",
    "A torch model of your own": "classifiers.evaluation.external",
    "Studies": "classifiers.study_rules",
}
"""The same for reference/supervised.md."""


def reference_pages() -> dict[str, str]:
    """Return the text of each page, by its name in reference/."""
    returned = [resolve("class", path) for path in RETURNED]
    exported = [*_exports(smerl.envs), *_exports(smerl.harness)]
    bases = [
        resolve("class", path) for pieces in (registry.METHODS, SHIFTS, registry.DETECTORS) for path in pieces.bases
    ]
    errors = [smerl.InputError, smerl.TrainingDiverged]
    steps = [smerl.train, smerl.select, smerl.evaluate]
    functions = steps + [x for x in _exports(smerl) if x not in steps + errors]
    pages = {
        "commands": ["# Commands", _help_of(), *_commands()],
        "methods": [
            "# Methods",
            "Each is trained by `smerl train NAME`, and also takes the [shared settings](settings.md) of its kind. A "
            "task or built-in problem may have other defaults, which `--help` shows beside `--task` or `--data`.",
            *_families(registry.METHODS, _own_settings),
        ],
        "settings": [
            "# Shared settings",
            "A flag such as `--batch-size` is the keyword `batch_size` in Python, and the same key in a study.",
            *_shared_settings(),
        ],
        "shifts": [
            "# Shifts",
            "Give the level as `--shift NAME=LEVEL`, and another parameter as `--shift-option NAME.KEY=VALUE`.",
            *_families(SHIFTS, _shift_parameters),
        ],
        "selectors": ["# Selectors", "Name one with `--selector`.", *_families(SELECTORS)],
        "detectors": ["# Detectors", "Name them with `--detect`.", *_families(registry.DETECTORS)],
        "data": [
            "# Data formats and limits",
            *_topics(DATA_TOPICS),
            "\n".join(f"- `{name}`: {problem.summary}" for name, problem in BUILTIN.items()),
            "## Tables in Python",
            *_api([read_table, Table, TableFeatures], show_root_full_path="true", heading_level="3"),
        ],
        "supervised": ["# Supervised learning in detail", *_topics(SUPERVISED_TOPICS)],
        "api": ["# `smerl`", "The commands' functions, and what they return.", *_api(functions + returned + errors),
                *_api([open_source], show_root_full_path="true")],
        "estimators": ["# `smerl.classifiers`", *_api([ShiftClassifier, ShiftRegressor, ShiftEstimator])],
        "envs": ["# `smerl.envs`", *_api(_exports(smerl.envs)), *_api([make_env], show_root_full_path="true")],
        "harness": ["# `smerl.harness`", *_api(_exports(smerl.harness))],
        "extending": [
            "# Base classes",
            "[Architecture](../architecture.md) says which to extend. Those of tasks, their shifts and selectors are "
            "in [`smerl.envs`](envs.md) and [`smerl.harness`](harness.md).",
            *_api([base for base in bases if base not in exported], show_root_full_path="true"),
            *_api([AgentConfig, BonusConfig, NStepBatch, MemberPlan], show_root_full_path="true"),
        ],
        "studies": [
            "# Study files", "## Keys", _prose("smerl.studies.studyfile"), "## Grids", _prose("smerl.studies.grids"),
            "## Running", "[`run_study`](api.md#smerl.studies.running.run_study) says what runs again after a change.",
            "## Ray", _prose("smerl.studies.executors.cluster:RayExecutor"),
        ],
        "results": [
            "# Reports and stored files",
            *_api([write_report, merge_folders], show_root_full_path="true"),
            "## Findings", _prose("smerl.harness.report.findings"), "## Clips", _prose("smerl.api.clips"),
            "## Statistics", _prose("smerl.harness.report.statistics"),
            "## Stored files", "### A run", _prose("smerl.runs.folder:RunFolder"),
            "### A results folder", _prose("smerl.harness.folder:ResultsFolder"),
            "### `results.csv`", _prose("smerl.harness.results:Row"),
            "## Fingerprints", _prose("smerl.runs.code"), "## Your modules", _prose("smerl.imports"),
        ],
    }  # fmt: skip
    return {name: "\n\n".join(filter(None, blocks)) + "\n" for name, blocks in pages.items()}


def _exports(module: Any) -> list[Any]:
    return [getattr(module, name) for name in module.__all__]


def _api(objects: Iterable[Any], **options: str) -> list[str]:
    """Ask mkdocstrings for each of `objects`."""
    lines = "".join(f"\n      {name}: {value}" for name, value in options.items())
    return [f"::: {x.__module__}.{x.__qualname__}" + (lines and f"\n    options:{lines}") for x in objects]


def _prose(path: str) -> str:
    """The docstring of a module or a `module:Class`, less the first line, which is for readers of the code."""
    module, _, name = path.partition(":")
    source = ast.parse(Path(smerl.__file__).parents[1].joinpath(*module.split(".")).with_suffix(".py").read_bytes())
    node = next(x for x in source.body if isinstance(x, ast.ClassDef) and x.name == name) if name else source
    return (ast.get_docstring(node) or "").split("\n\n", 1)[1]


def _topics(modules: dict[str, str]) -> Iterable[str]:
    """Each title as a heading, over its module's docstring."""
    for title, module in modules.items():
        yield from (f"## {title}", _prose(f"smerl.{module}"))


def _help_of(*words: str) -> str:
    with patch.dict(os.environ, COLUMNS="80"), redirect_stdout(text := io.StringIO()), suppress(SystemExit):
        cli.main([*words, "--help" if words[1:] else "--help-all"])
    if not text.getvalue().startswith("usage"):
        raise RuntimeError(f"smerl {' '.join(words)} printed no help.")
    return f"```text\n{text.getvalue().rstrip()}\n```"


def _commands() -> Iterable[str]:
    for name, (_, purpose) in cli.COMMANDS.items():
        yield from (f"## `smerl {name}`", purpose, _help_of(name))
        for method in TRAIN_EXAMPLES if name == "train" else ():
            yield from (f"### `smerl train {method}`", _help_of(name, method))


def _families(pieces: Registry, details: Callable[[Any], str] = lambda _: "") -> Iterable[str]:
    """A heading for each family, and under it each piece's docstring and `details`."""
    hidden = dict.fromkeys(["members", "show_root_heading", "show_root_toc_entry", "show_bases"], "false")
    for title, family in pieces.families.items():
        yield f"## {title}"
        for name in family:
            piece = pieces[name]
            yield from (f"### `{name}`", *_api([piece], **hidden, merge_init_into_class="false"), details(piece))


def _own_settings(method: Any) -> str:
    needs = [f"It needs {need.value}." for need in getattr(method, "needs", ())]
    regresses = ["It also works with `--regression`."] if getattr(method, "regresses", False) else []
    return " ".join(needs + regresses) + "\n\n" + _table(method.Config, groups_of(method.Config)[None])


def _shared_settings() -> Iterable[str]:
    configs = {kind: [method.Config for method in methods.values()] for kind, methods in KINDS.items()}
    for kind, of_kind in (configs | {"Data, for supervised methods and generators": [DataSpec]}).items():
        owners: dict[str, dict[str, Any]] = {}
        for config in of_kind:
            for title, names in groups_of(config).items():
                for name in names if title else ():
                    owners.setdefault(title, {}).setdefault(name, config)
        yield f"## {kind}" if owners else ""
        for title, owner_of in owners.items():
            rows = [_row(config, name, flag=True) for name, config in owner_of.items()]
            yield from (f"### {title[0].upper()}{title[1:]}", "\n".join([_HEADER, *rows]))


def _shift_parameters(shift: Any) -> str:
    level = getattr(shift, "LEVEL", None)
    sentence = f"Its level is `{level.parameter}` ({level.title})." if level else ""
    return f"{sentence}\n\n" + _table(shift, [field.name for field in fields(shift)], flag=False)


_HEADER = "| setting | default | meaning |\n|---|---|---|"


def _table(config: Any, names: Iterable[str], flag: bool = True) -> str:
    rows = [_row(config, name, flag) for name in names]
    return "\n".join([_HEADER, *rows]) if rows else ""


def _row(config: Any, name: str, flag: bool) -> str:
    shown = f"--{name.replace('_', '-')}" if flag else name
    meaning = next(filter(None, (_field_docs(base).get(name) for base in config.__mro__ if is_dataclass(base))), "")
    meaning = " ".join(meaning.split()).replace("|", "\\|").replace("<", "&lt;").replace("*", "\\*")
    default = _default(config.__dataclass_fields__[name])
    return f"| <code style='white-space: nowrap'>{shown}</code> | {default} | {meaning} |"


def _default(field: Field) -> str:
    if field.default is MISSING or field.default is None or field.default == ():
        return ""
    values = field.default if isinstance(field.default, tuple) else [field.default]
    return " ".join(("on" if x else "off") if isinstance(x, bool) else f"`{x}`" for x in values)


@cache
def _field_docs(dataclass: type) -> dict[str, str]:
    """The docstring that follows each field that `dataclass` declares."""
    [definition] = ast.parse(dedent(inspect.getsource(dataclass))).body
    return {
        field.target.id: after.value.value
        for field, after in pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr) and isinstance(after.value, ast.Constant)
    }
