"""Training a plan of unlike candidates on all cores, weighting their averages, and choosing the default."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from smerl.classifiers.data.inputs import Inputs
from smerl.classifiers.method import Rows, outputs, row_losses
from smerl.classifiers.methods.auto.learners import Estimator, Learner, NetworkLearner, Tuned
from smerl.classifiers.methods.auto.methods import Plan
from smerl.classifiers.methods.auto.task import Task, weights_of
from smerl.classifiers.regression.regressor import Regressor
from smerl.classifiers.training.assembly import units_of
from smerl.classifiers.training.models.networks import Network
from smerl.classifiers.training.models.portfolio import Mix, Portfolio, mixed
from smerl.cores import allowed_cores
from smerl.runs.monitor import Reporter

TRUSTED_ROWS = 100
"""However many validation rows there are, they count for no more than this many rows of a target that has shifted."""
PRIOR_ROWS = 3
LEARNT_TEST = (
    "Trees and linear models have learnt from all rows. Scores on the held-out rows are those of copies that learnt "
    "from the training rows alone."
)


class Trained(NamedTuple):
    model: Network
    unrefitted: Network
    """The model as it was before it learnt from the validation rows."""
    held_out: Tensor | None
    """Its outputs for each fold's validation rows, from a fit without them: (rows, classes)."""


def train_portfolio(plan: Plan, task: Task, report: Reporter, notes: list[str]) -> Portfolio:
    """Train the models of `plan`, make its candidates of those that finished in time, and append to `notes`."""
    learners = list(dict.fromkeys(learner for needed in plan.values() for learner in needed))
    trained = _train_all(learners, task, report)
    if task.is_late:
        skipped = [title for title, needed in plan.items() if not any(learner in trained for learner in needed)]
        left_out = f", so it left out {', '.join(skipped)}" if skipped else ""
        notes.append(f"Training reached its time budget{left_out}. Another run may differ. See --time-budget.")
    for learner in list(trained):
        if isinstance(learner, NetworkLearner) and learner.trainers[0].collapsed:
            del trained[learner]  # its heads are copies of the plain model
    split, folds, _ = task.folds
    rows = task.take(np.concatenate([fold.validation for fold in folds]) if folds[1:] else folds[0].validation)
    mixes, losses = _candidates(plan, trained, rows, task)
    is_fair = task.problem.train.groups() is not None and not task.spec.regression
    losses = {title: loss * weights_of(rows, is_fair) for title, loss in losses.items()}
    default = _best(losses, task.spec.regression) if losses else next(iter(mixes))
    parts = list(trained.values())
    unrefitted = {number: part.unrefitted for number, part in enumerate(parts) if part.unrefitted is not part.model}
    if learnt_test := task.learns_test and bool(unrefitted):
        notes.append(LEARNT_TEST)
    if len(losses) > 1:
        units = units_of(task.problem.train)
        scores = {title: units[1] * loss.mean() ** 0.5 if units else loss.mean() for title, loss in losses.items()}
        measure = "RMSE" if units else "log-loss with the groups reweighted" if is_fair else "log-loss"
        listed = "; ".join(f"{title} {score:.3g}" for title, score in scores.items())
        notes.append(f"The default without labels is {default!r}. Judged by {split}, the {measure} is: {listed}.")
    return Portfolio([part.model for part in parts], mixes, list(mixes).index(default), unrefitted, learnt_test).eval()


def _candidates(
    plan: Plan, trained: dict[Learner, Trained], rows: Rows, task: Task
) -> tuple[dict[str, Mix], dict[str, Tensor]]:
    """Return the candidates by title and, for those that were validated, the loss on each of the folds' `rows`."""
    starts = dict(zip(trained, accumulate((each.model.size[1] for each in trained.values()), initial=0), strict=False))
    mixes: dict[str, Mix] = {}
    losses = {}
    for title, needed in plan.items():
        held_out = {each: x for each in needed if each in trained and (x := trained[each].held_out) is not None}
        if len(held_out) >= min(2, len(needed)):
            stacked = torch.stack(list(held_out.values()))
            shares = _shares(stacked, rows, weights_of(rows, getattr(needed[0], "fair", False)))
            losses[title] = row_losses(mixed(stacked, shares), rows.y)
            shares = _wary_of_networks(shares, {learner: trained[learner] for learner in held_out}, task)
            mixes[title] = [(starts[learner], float(share)) for learner, share in zip(held_out, shares, strict=True)]
        elif len(needed) == 1 and needed[0] in trained:
            heads = trained[needed[0]].model.size[1]
            for head in range(heads):
                mixes[f"{title} {head}" if heads > 1 else title] = [(starts[needed[0]] + head, 1.0)]
    return mixes, losses


def _train_all(learners: list[Learner], task: Task, report: Reporter) -> dict[Learner, Trained]:
    """Train the networks in turn on this thread, while other threads fit the estimators, each on one core."""
    estimators = [learner for learner in learners if isinstance(learner, Estimator)]
    helpers = allowed_cores() - 1 if task.data.train.y.is_cpu and learners[1:] else 0
    _ = task.folds, task.columns, task.stem, estimators and (task.rows, task.final_rows)  # made before threads start

    def train(learner: Learner) -> Trained | None:
        return None if task.is_late and learner is not learners[0] else _train(learner, task)

    trained = {}
    pool = ThreadPoolExecutor(max(1, helpers), initializer=threadpool_limits, initargs=(1, "openmp"))
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="sklearn")  # a weak penalty may not converge, and then validates badly
        try:
            jobs = {learner: pool.submit(train, learner) for learner in (estimators if helpers else ())}
            # With helpers, this thread ends by taking over the estimators that none has begun, last first.
            order = [*(learner for learner in learners if learner not in jobs), *reversed(jobs)]
            for done, learner in enumerate(order):
                report("training models", done, len(order))
                job = jobs.get(learner)  # type: ignore[call-overload]
                trained[learner] = job.result() if job and not job.cancel() else train(learner)
            report("training models", len(order), len(order))
        except BaseException:
            task.deadline = 0  # so that the helpers stop soon
            raise
        finally:
            pool.shutdown(cancel_futures=True)
    return {learner: model for learner in learners if (model := trained[learner])}


def _train(learner: Learner, task: Task) -> Trained:
    """Validate `learner` on the honest folds, as far as time allows, and make its final model."""
    folds = task.folds.each
    is_estimator = isinstance(learner, Estimator)
    on_split = None if is_estimator and folds[0] is not task.split else learner.tune(task.split)
    tuned: list[Tuned] = []
    for fold in folds if not on_split or on_split.model.size == (1, 1) else ():  # heads that disagree need labels
        if fold is not task.split and task.is_late and (tuned or on_split):
            break
        tuned.append(on_split if on_split and fold is task.split else learner.tune(fold))
    held_out = None
    if len(tuned) == len(folds):
        pairs = zip(tuned, folds, strict=True)
        held_out = torch.cat([outputs(each.model, task.take(fold.validation).x)[0] for each, fold in pairs])
    if isinstance(learner, Estimator):
        setting = float(np.exp(np.median(np.log([each.setting for each in tuned]))))
        unrefitted = on_split.model if on_split else learner.fit(task.data.train, setting)
        return Trained(unrefitted if task.is_late else learner.fit(task.final_rows, setting), unrefitted, held_out)
    assert on_split is not None
    model, problem = on_split.model, task.problem
    if units := units_of(problem.train):
        regressor = Regressor(model, task.preparation, task.spec, task.classes, heads=(0,), units=units)
        model = regressor.with_fallback(problem.train, problem.validation).network
    return Trained(model, model, held_out)


def _shares(held_out: Tensor, rows: Rows, weights: Tensor) -> Tensor:
    """Weight models by their `held_out` outputs, (models, rows, classes): stacking, with a prior towards equal shares.

    The shares maximise the likelihood of `TRUSTED_ROWS` rows, times a Dirichlet prior that is worth `PRIOR_ROWS`.
    """
    logits = held_out.new_zeros(len(held_out), requires_grad=True)
    optimiser = torch.optim.LBFGS([logits], max_iter=30, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        optimiser.zero_grad()
        loss = (row_losses(mixed(held_out, logits.softmax(0)), rows.y) * weights).mean()
        loss = (loss + 1e-9).log() / 2 if rows.y.is_floating_point() else loss
        total = min(len(rows), TRUSTED_ROWS) * loss - PRIOR_ROWS * logits.log_softmax(0).mean()
        total.backward()
        return total.detach()

    with torch.enable_grad():
        optimiser.step(objective)
    return logits.detach().softmax(0)


def _wary_of_networks(shares: Tensor, trained: dict[Learner, Trained], task: Task) -> Tensor:
    """Shrink a network's share by the factor by which its squared distance from the other models grows on the target.

    Away from its training rows a network's number is arbitrary and has no bound, which validation cannot show.
    """
    is_network = shares.new_tensor([isinstance(learner, NetworkLearner) for learner in trained]).bool()
    if not task.spec.regression or task.data.target is None or is_network.all() or not is_network.any():
        return shares

    def distance(models: list[Network], inputs: Inputs) -> float:
        numbers = torch.cat([outputs(model, inputs) for model in models])
        network, others = (mixed(numbers[x], shares[x] / shares[x].sum()) for x in (is_network, ~is_network))
        return float((network - others).square().mean()) + 1e-12

    usual = distance([each.unrefitted for each in trained.values()], task.data.validation.x)
    on_target = distance([each.model for each in trained.values()], task.data.target)
    shares = torch.where(is_network, shares * min(1, usual / on_target), shares)
    return shares / shares.sum()


def _best(losses: dict[str, Tensor], regression: bool) -> str:
    """Return the title with the least loss, or the average if `TRUSTED_ROWS` rows could hardly tell the two apart."""
    best = min(losses, key=lambda title: float(losses[title].mean()))
    if "average" not in losses:
        return best
    gains = losses["average"] - losses[best]
    count = min(len(gains), TRUSTED_ROWS)
    one_nat = (2 * float(losses[best].mean()) if regression else 1) / count  # in the log-likelihood of those rows
    return best if gains.mean() > max(one_nat, float(gains.std(correction=0)) / count**0.5) else "average"
