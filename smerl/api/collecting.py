"""Writing a run's behaviour as a Minari data set."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from smerl.agents.evaluation.loading import open_policies, task_for
from smerl.agents.evaluation.rollouts import Episode
from smerl.agents.evaluation.selection import one_world
from smerl.agents.offline.datasets.collecting import behaviours, logged
from smerl.agents.offline.datasets.minari_sets import write_minari
from smerl.agents.offline.datasets.source import MOST_TRANSITIONS, from_extra
from smerl.envs.making import make_env
from smerl.errors import InputError, check_number, unknown
from smerl.learning.devices import cpu_threads
from smerl.runs.folder import RunFolder
from smerl.runs.monitor import progress_bars
from smerl.runs.opening import open_record
from smerl.runs.record import POLICY_KINDS
from smerl.seeds import check_seed
from smerl.settings import as_list

QUALITIES = {name: [name] for name in ("expert", "medium", "random", "latents")} | {
    "mixed": ["random", "medium", "expert"]
}


@dataclass(frozen=True)
class Collected:
    episodes: dict[str, list[tuple[int, float]]]
    """By behaviour, each episode's steps and return."""
    random_return: float
    expert_return: float


def collect(
    run: str | Path,
    *,
    out: str | Path,
    quality: str | Sequence[str] = "expert",
    steps: int = 100_000,
    shifts: Mapping[str, Any] | None = None,
    shift_options: Mapping[str, Mapping[str, Any]] | None = None,
    seed: int = 0,
    task: str | None = None,
    allow: Collection[str] = (),
    progress: bool = True,
) -> Collected:
    """Log at least `steps` transitions, under all of `shifts`, into the new folder `out`.

    `quality` is `expert`, `medium`, `random`, `mixed` (those three) or `latents` (each of the run's policies), or a
    list of them. Every behaviour gets the same share of the steps.
    """
    record, out = open_record(run, allow), Path(out).expanduser()
    record.require(*POLICY_KINDS, otherwise=f"{run} holds classifiers. Collecting is for policies.")
    for name in as_list(quality) or [None]:
        if name not in QUALITIES:
            raise unknown("quality", name, QUALITIES)
    qualities = list(dict.fromkeys(own for name in as_list(quality) for own in QUALITIES[name]))
    check_number("steps", steps, 1, MOST_TRANSITIONS // 2, whole=True)
    check_seed(seed)
    if out.exists():
        raise InputError(f"{out} already exists. Choose a new folder.")
    from_extra("minari")
    policies, task = open_policies(RunFolder(run), record.problem), task_for(record, task)
    world = one_world(task, shifts or {}, shift_options)
    with make_env(task, world) as env:
        policies.check_fits(env)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write to the folder {out.parent}: {error.strerror}.") from error

    with cpu_threads(1), progress_bars(progress) as report, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        acts, random_return, expert_return = behaviours(policies, qualities, task, seed, report)
        tally = defaultdict(list)

        def episodes() -> Iterator[tuple[str, Episode]]:
            for name, episode in logged(acts, task, world, steps, seed, report):
                tally[name].append((episode.steps, episode.total))
                yield name, episode

        description = f"{', '.join(acts)} on {task}" + (f" under {dict(shifts)}" if shifts else "")
        metadata = {"algorithm_name": record.method, "description": description}
        references = {"ref_min_score": random_return, "ref_max_score": expert_return}
        write_minari(out, episodes(), task, bool(world), metadata | references)
    return Collected(dict(tally), random_return, expert_return)
