"""Choosing one candidate, of either domain, in Python."""

from collections.abc import Sequence, Sized
from typing import Any

from smerl.errors import InputError
from smerl.harness.selection.evidence import Choice


def select(
    candidates: Sequence[Any],
    env: Any = None,
    budget: int | None = None,
    *,
    data: Any = None,
    labels: Any = None,
    selector: str | None = None,
    minimum: float | None = None,
    cut_short: bool = False,
    seed: int = 0,
) -> Choice:
    """Choose among policies on `budget` episodes (10) in `env`, or among classifiers on `budget` labels (16) of `data`.

    A policy is anything with Stable-Baselines3's `predict`. `minimum` is the return below which it does not work. For
    a loaded run on its own task, that defaults to three quarters of the way from a random policy's return to the
    run's own without a shift. `cut_short` ends episodes that are clearly lost.

    A classifier is anything with `predict_proba`. `labels` is a sequence, of which only the rows asked for are read,
    or a function from a row's index to its label. A loaded run finds them in `data` if they are there. `minimum` is
    then an accuracy: by default, halfway from a guess to the validation accuracy. A run's plain model or mean, or an
    `erm` run among the candidates, is chosen unless the labels speak against it.
    """
    if isinstance(candidates, Sized) and len(candidates) and all(hasattr(c, "predict_proba") for c in candidates):
        from smerl.classifiers.evaluation.selection import select_classifier

        if cut_short:
            raise InputError("cut_short is for policies.")
        return select_classifier(candidates, env if data is None else data, labels, budget, selector, seed, minimum)
    if not (isinstance(candidates, Sized) and all(hasattr(candidate, "predict") for candidate in candidates)):
        raise InputError(
            "candidates must be a list of objects with `predict` or `predict_proba`, or what smerl.load returns."
        )
    from smerl.agents.evaluation.selection import select_policy

    return select_policy(candidates, env, budget, selector, minimum, seed, cut_short)
