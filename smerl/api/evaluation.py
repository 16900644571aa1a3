"""Evaluating runs of either domain: every run in every shifted world, then the table and the report."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from smerl.agents.external.policies import is_external
from smerl.api.clips import add_clips
from smerl.api.conditions import ConditionsReader, inputs_of, with_conditions
from smerl.api.fingerprints import model_fingerprint, task_fingerprint
from smerl.api.kinds import kind_of_run
from smerl.cores import using_cores
from smerl.errors import InputError
from smerl.harness.config import EvaluationConfig
from smerl.harness.evaluation import Evaluation
from smerl.harness.folder import TABLE, Assessment, ResultsFolder
from smerl.harness.merging import shared_names
from smerl.harness.report import write_report
from smerl.harness.results import Row
from smerl.harness.shift_requests import read_requests, user_shifts
from smerl.harness.suites import SUITE, with_suite, write_suite
from smerl.learning.devices import honours_device
from smerl.runs.checksums import digest, fingerprint
from smerl.runs.files import plain, read_json, reading, short_path, write_json, writing_to
from smerl.runs.folder import RunFolder
from smerl.runs.monitor import in_parts, progress_bars
from smerl.runs.opening import open_record
from smerl.runs.record import RunRecord, library_versions
from smerl.settings import as_list


def _is_classifier(run: Any, config: EvaluationConfig) -> bool:
    named = isinstance(run, str | Path) and is_external(run) and ":" in Path(run).name
    is_model = isinstance(run, nn.Module) or hasattr(run, "predict") or hasattr(run, "predict_proba")
    return not config.task and (is_model or (named and bool(config.data)))


def make_evaluation(run: Any, config: EvaluationConfig) -> Evaluation:
    """Return the checked evaluation of `run`: a run's folder, a fitted model, or external policies."""
    if _is_classifier(run, config):
        from smerl.classifiers.evaluation.external import model_evaluation

        return model_evaluation(run, config)
    if is_external(run):
        from smerl.agents.evaluation.evaluating import external_evaluation

        return external_evaluation(run, config)
    record = open_record(run, config.allow)
    evaluation = kind_of_run(record).evaluation(RunFolder(run), record, config)
    if (model := record.fingerprints.get("model")) and model != model_fingerprint(record):
        evaluation.key = _marked(evaluation.key, "model")
        evaluation.notes.append(
            f"The code of {record.config['model']} has changed since this run was trained. Predictions that the "
            "run stored are from the old code, and all others from the new."
        )
    trained_on = record.fingerprints.get("task")
    if trained_on and evaluation.key.problem == record.problem and trained_on != task_fingerprint(record.problem):
        evaluation.key = _marked(evaluation.key, "task")
        evaluation.notes.append(
            f"{record.problem} has changed since this run was trained: its robot's files, its reward's code or its "
            "registration. The scores are from the task as it is now."
        )
    return evaluation


def _marked(key: Row, part: str) -> Row:
    """Mark a changed `part` in the variant, so that no table hides it or averages it with today's runs."""
    return key._replace(variant=f"{key.variant} {part}-changed-since-training".strip())


def _request(runs: Sequence[Any], config: EvaluationConfig, evaluations: Sequence[Evaluation]) -> dict[str, Any]:
    """Return the request as `evaluation.json` holds it, with defaults spelt out where the runs agree on them."""
    settings = {
        name: value
        for name, value in vars(config).items()
        if name not in ("allow", "unpickle", "data", "data_options", "outliers", "trained_on")
        and not (value is None and name in ("detect", "attributes", "text_model", "translator", "metric", "refit"))
        and not (name == "show_examples" and not value)
    }
    if len(specs := {spec for evaluation in evaluations for spec in evaluation.specs}) == 1:
        settings["selector"], settings["budget"] = specs.pop()
    if any(map(is_external, runs)):  # they may have changed under the same name
        settings["unsaved"] = True
    for name, sources in [("data", config.data), ("outliers", config.outliers)]:
        if sources:
            names = [str(data) if isinstance(data, str | Path) else type(data).__name__ for data in sources]
            settings |= {name: names, "data_options": config.data_options}
    methods = (x.key.method for run, x in zip(runs, evaluations, strict=False) if not isinstance(run, str | Path))
    names = [str(run) if isinstance(run, str | Path) else next(methods, "pooled") for run in runs]
    return plain({"runs": names, **settings})


@contextmanager
def results_folder(
    out: str | Path, request: Mapping[str, Any], overwrite: bool = False, inputs: str | None = None
) -> Iterator[Callable[[Sequence[Assessment]], list[Row]]]:
    """Hold `out` for writing, and give the function that writes the results.

    Results of another `request`, or from runs and data with another checksum than `inputs`, are replaced only with
    `overwrite`.
    """
    folder, shortened = ResultsFolder(out), _shortened(request)
    with writing_to(folder.path, folder.request.name):
        with reading(folder.request):
            saved = read_json(folder.request) if folder.request.exists() else {"request": {}}
            is_same = saved["request"] in (request, shortened) and not request.get("unsaved")
        folder.check_report_is_ours()
        if not folder.table.exists():
            write_json(folder.request, {"request": shortened})  # claims the folder, should the work be cut short
        elif not (is_same or overwrite):
            raise InputError(
                f"{folder.path} holds the results of another evaluation. Choose another folder, or pass --overwrite."
            )
        elif saved.get("inputs", inputs) != inputs and not overwrite:
            raise InputError(
                f"The runs, their task or the data have changed since the results in {folder.path} were made. "
                "Choose another folder, or pass --overwrite."
            )
        yield partial(folder.write, request={"request": shortened, "inputs": inputs, "versions": library_versions()})


def _shortened(request: Mapping[str, Any]) -> dict[str, Any]:
    """Keep only the ends of absolute paths, since results are handed on."""
    lists = {name: list(map(short_path, request[name])) for name in ("runs", "data", "outliers") if name in request}
    paths = {name: short_path(request[name]) for name in ("attributes", "text_model", "translator") if name in request}
    return {**request, **lists, **paths}


@honours_device
def evaluate(
    runs: Any,
    *,
    out: str | Path,
    shifts: Mapping[str, Any] | None = None,
    shift_options: Mapping[str, Mapping[str, Any]] | None = None,
    suite: str | Path | None = None,
    data: Any = None,
    budget: int | Sequence[int] | None = None,
    selector: str | type | Sequence[str | type] | None = None,
    metric: str | None = None,
    refit: bool | None = None,
    pool: bool = False,
    detect: bool | str | Sequence[str] | None = None,
    outliers: Any = None,
    attributes: str | Path | None = None,
    text_model: str | None = None,
    translator: str | Path | None = None,
    trained_on: Any = None,
    show_examples: bool = False,
    episodes: int = EvaluationConfig.episodes,
    seed: int = EvaluationConfig.seed,
    task: str | None = None,
    data_options: Mapping[str, Any] | None = None,
    device: str = "auto",
    threads: int | None = None,
    allow: Collection[str] = (),
    unpickle: bool = False,
    overwrite: bool = False,
    progress: bool = True,
) -> list[Row]:
    """Select and score every run at every shift level; write `results.csv` and `report.html`; return the rows.

    **Policies** act deterministically, and their training, validation, probe and scoring episodes never share a seed.
    The oracle chooses on 20 probes for each candidate, or more if `episodes` or the budget is larger. An episode that
    blows up counts under `unstable` and has no success, and nor has one that reports none where others do.

    On Linux, the worlds are divided among forked copies of the process, so a script needs no main guard. Nothing is
    forked for attacks, for candidates in memory or from `module:Name`, for a task that is neither Gymnasium's own nor a
    MuJoCo robot, draws pictures or does not repeat itself, or once JAX or TensorFlow is imported. If copies of your
    MuJoCo task cannot run at the same time, pass `threads=1`.

    **A Stable-Baselines3 zip** gets its `VecNormalize` statistics from `NAME.pkl`, `NAME_vecnormalize.pkl` or
    `NAME/vecnormalize.pkl` beside it, from `CheckpointCallback`'s file, or from `vecnormalize.pkl` beside a lone zip.
    The report says which. A model that was normalised is refused without them, and so is one beside statistics under
    another name. An off-policy zip may not show whether it was, if its task's observations are float32. In a folder of
    the RL Zoo, `best_model.zip` and checkpoints share the run's statistics, and `normalize`, `frame_stack`,
    `env_wrapper` and `env_kwargs` apply as in the Zoo. The last two change the task, whose name in results then says
    so. A `vec_env_wrapper` that changes observations is refused. A model in memory keeps the normalisation and frame
    stack of its training environment. A candidate may return a state, which is carried through its episode.

    **For an offline run**, the report sets the method's own value at the first states of the logged episodes beside the
    discounted return of the unshifted scoring episodes. A value looks past the time limit T and an episode does not, so
    a gap of γ^T of the value is no error. Logs from a shifted world give that world's value. With no SAC run among the
    results, returns are normalised by the data set's reference scores.

    Args:
        runs: Run folders; and with a `task`, other policies: a Stable-Baselines3 zip, a folder of them, `module:Name`,
            or a list of objects with `predict`. Each item is one set of candidates. With `data`, also a fitted
            scikit-learn model, or a torch module from inputs to logits.
        out: The folder for the results.
        shifts: Levels by shift, as in `{"obstacle": [0.1, 0.2]}`. By default, the problem's own. On a robot
            that is not built in, levels that you do not give lie around where a short search finds that `runs` break.
        shift_options: A shift's other parameters, as in `{"motor": {"motors": ["bthigh"]}}`.
        suite: A file of shifts and their options, or a folder of results that holds one, such as that of `stress`.
            `shifts` and `shift_options` add to it.
        data: For classifiers, labelled data from elsewhere, or a list of such. Each is a shifted world.
        budget: What the selector may spend in each world, or a list to compare: by default 10 episodes or 16 labels.
            More than 10 policies without a screening get two episodes each.
        selector: A name, `module:Name` or a class, or a list to compare: by default `contenders` or `disagreement`.
        metric: For classifiers and regressors, what the labels choose by and the findings rank methods by, such as
            `auroc` or `mae`. By default accuracy, or RMSE.
        refit: Whether the labels may also move the choice's threshold or offset, or refit its head. By default they
            may wherever labels are spent. True also spends them on runs of one candidate.
        pool: Select among the candidates of all `runs` together. Policies make one pool, whatever their seeds or
            library. Classifiers make one, of all heads and snapshots, for each problem and seed.
        detect: For classifiers, also measure calibration and how well mistakes are found: by the default detectors,
            by those named, or by `all`.
        outliers: Inputs of no class for the detectors to find, or a list of such: data, or a built-in name.
        attributes: For the detector `prime`, a table with the columns class and attribute.
        text_model: The image-text model that reads those, by default SigLIP.
        translator: A translator's run. The report then shows which of its styles flip each classifier's predictions.
        trained_on: The run's training data again, if that was in memory or has moved. Corruptions, attacks and
            detectors read its held-out rows.
        show_examples: For classifiers, put a few of the data's images, and the names of misjudged files and rows, into
            the report.
        episodes: Fresh episodes on which each policy is scored at each level.
        seed: Fixes the probes and what is scored, which are the same for every method.
        task: Another task than the one the policies were trained on.
        data_options: How to read `data` where it differs from the training data, as in `{"separator": ";"}`.
        device: Where classifiers run: `cpu`, `cuda`, `cuda:N`, or `auto` for a GPU if they gain by it. Policies run
            on the CPU.
        threads: How many cores play episodes. By default, all. The results do not depend on it.
        allow: Modules that the runs or the suite may name.
        unpickle: Open Stable-Baselines3 files, which runs any code in them.
        overwrite: Replace the results of another evaluation in `out`.
        progress: Show progress bars.
    """
    runs = listed_runs(runs, task)
    if suite is not None:
        shifts, shift_options = _with_allowed_suite(Path(suite), shifts or {}, shift_options or {}, allow)
    config = EvaluationConfig(
        shifts=shifts, shift_options=shift_options, budget=budget, selector=selector, episodes=episodes, seed=seed,
        task=task, data=_sources(data), data_options=data_options, detect=detect, outliers=_sources(outliers),
        attributes=str(attributes) if attributes else None, text_model=text_model, trained_on=trained_on,
        translator=str(translator) if translator else None, allow=allow, unpickle=unpickle,
        show_examples=show_examples, metric=metric, refit=refit,
    )  # fmt: skip
    return run_evaluations(
        runs, config, evaluations_of(runs, config, pool), pool, {}, out, overwrite, threads, progress
    )


def listed_runs(runs: Any, task: str | None) -> list[Any]:
    """Return `runs` as a list, in which each item is one set of candidates."""
    if hasattr(runs, "summary"):
        raise InputError("Give the folders of runs, not loaded candidates.")
    runs = [runs] if isinstance(runs, nn.Module) or hasattr(runs, "fit") else as_list(runs)
    if not runs:
        raise InputError("There is no run to evaluate.")
    return [runs] if task and all(hasattr(run, "predict") for run in runs) else runs


def _with_allowed_suite(path: Path, shifts: Any, options: Any, allow: Collection[str]) -> tuple[Any, Any]:
    """A suite may come with someone else's results, so like a run it imports only the modules that are allowed."""
    read_requests(shifts, {})
    all_shifts, all_options = with_suite(path, shifts, options)
    trusted = {*as_list(allow), *(name.partition(":")[0] for name in user_shifts(shifts))}
    if refused := [name for name in user_shifts(all_shifts) if name.partition(":")[0] not in trusted]:
        raise InputError(
            f"The suite {path} names the shift {refused[0]}, and importing a module runs its code. "
            f"If you trust it, pass --allow {refused[0].partition(':')[0]}."
        )
    return all_shifts, all_options or None


def evaluations_of(runs: Sequence[Any], config: EvaluationConfig, pool: bool) -> Sequence[Evaluation]:
    """Return the checked evaluation of each of `runs` or, with `pool`, of each pool that they make."""
    return _pooled_evaluations(runs, config) if pool else _evaluations(runs, config)


def run_evaluations(
    runs: Sequence[Any],
    config: EvaluationConfig,
    evaluations: Sequence[Evaluation],
    pool: bool,
    settings: Mapping[str, Any],
    out: str | Path,
    overwrite: bool,
    threads: int | None,
    progress: bool,
) -> list[Row]:
    """Run the `evaluations` of `runs`, and write their results. `settings` are those that `config` does not hold."""
    request = _request(runs, config, evaluations) | ({"pool": True} if pool else {}) | dict(settings)
    records = [None if is_external(run) else open_record(run, config.allow) for run in runs]
    if len(evaluations) > 1:  # the runs of a single pool are candidates, not seeds
        _check_same_methods(runs, records)
    read_conditions = ConditionsReader()
    conditions = [read_conditions(config, record) for record in records]
    weights = [record and fingerprint(RunFolder(run).weights) for run, record in zip(runs, records, strict=True)]
    inputs = digest([weights, list(map(inputs_of, conditions))])
    if pool:
        by_problem = {record.problem: conditions[number] for number, record in enumerate(records) if record}
        first, *_ = *by_problem.values(), *conditions  # policies may be played on another task than their own
        conditions = [by_problem.get(evaluation.key.problem, first) for evaluation in evaluations]
    with (
        using_cores(threads),
        results_folder(out, request, overwrite, inputs) as write,
        progress_bars(progress) as report,
    ):
        parts = in_parts(report, "evaluating", len(evaluations))
        assessments = [evaluation.run(part) for evaluation, part in zip(evaluations, parts, strict=True)]
        add_clips(assessments, evaluations.__getitem__)
        rows = write(list(map(with_conditions, assessments, conditions)))
        suite, *others = (evaluation.suite() for evaluation in evaluations)
        if suite and all(other == suite for other in others):  # the runs may be on several tasks
            write_suite(Path(out) / SUITE, suite, config.shift_options or {})
        write_report(out)
    return rows


def _check_same_methods(runs: Sequence[Any], records: Sequence[RunRecord | None]) -> None:
    """Runs of one method and variant count as its seeds, so they must have been trained by the same code."""
    first_of_line: dict[tuple[str, ...], tuple[Any, str]] = {}
    for run, record in zip(runs, records, strict=True):
        if record and (code := record.fingerprints.get("method")):
            first, first_code = first_of_line.setdefault((record.method, record.variant, record.problem), (run, code))
            if code != first_code:
                raise InputError(
                    f"{first} and {run} were trained by different versions of {record.method}, and would count as "
                    "seeds of one method. Train one of them again, or evaluate them into separate folders."
                )


def _sources(data: Any) -> list[Any]:
    return data if isinstance(data, list) else [] if data is None else [data]


def _pooled_evaluations(runs: Sequence[Any], config: EvaluationConfig) -> Sequence[Evaluation]:
    if not any(map(is_external, runs)):
        return kind_of_run(open_record(runs[0], config.allow)).pooled_evaluations(runs, config)
    if config.data:
        raise InputError("Of classifiers, only smerl's own runs can be pooled.")
    from smerl.agents.external.pool import pooled_evaluation

    return [pooled_evaluation(runs, config)]


def _evaluations(runs: Sequence[Any], config: EvaluationConfig) -> list[Evaluation]:
    evaluations = [make_evaluation(run, config) for run in runs]
    records = [open_record(run, config.allow) for run in runs if not is_external(run)]
    names = shared_names((record.problem, record.fingerprints.get(TABLE)) for record in records)
    for evaluation in evaluations:
        evaluation.key = evaluation.key._replace(problem=names.get(evaluation.key.problem, evaluation.key.problem))
    methods = [evaluation.key.method for evaluation in evaluations]
    first_with_key: dict[Row, int] = {}
    for number, (run, evaluation) in enumerate(zip(runs, evaluations, strict=True)):
        if not isinstance(run, str | Path) and methods.count(methods[number]) > 1:  # objects go by their class's name
            evaluation.key = evaluation.key._replace(variant=f"set={number}")
        if (twin := first_with_key.setdefault(evaluation.key, number)) != number:
            raise InputError(f"{runs[twin]} and {run} have the same method, settings and seed, and would count twice.")
    for evaluation in evaluations:
        evaluation.align_with(evaluations)
    return evaluations
