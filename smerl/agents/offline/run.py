"""Training policies on logs: checking the request, then starting, continuing or extending the run."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import torch
from gymnasium.spaces import flatdim

from smerl.agents.offline.datasets.dataset import open_source
from smerl.agents.offline.datasets.source import LogSource
from smerl.agents.offline.defaults import default_config
from smerl.agents.offline.method import OfflineMethod
from smerl.agents.offline.trainer import OfflineTrainer
from smerl.envs.making import make_env
from smerl.errors import InputError
from smerl.harness.kind import TrainingPlan
from smerl.learning.devices import worthwhile
from smerl.runs.checksums import fingerprint
from smerl.runs.files import plain, write_json
from smerl.runs.fit import fit
from smerl.runs.folder import RunFolder
from smerl.runs.monitor import Reporter
from smerl.runs.record import DataOrigin, Kind, RunRecord
from smerl.runs.revisions import revision_fingerprints
from smerl.runs.variants import differences, variant_text
from smerl.settings import updated


class OfflineTraining(TrainingPlan):
    """A request to train an offline method on the logs in `data`, checked in all but the episodes themselves."""

    def __init__(
        self,
        name: str,
        method: type[OfflineMethod],
        data: Any,
        task: str | None,
        seed: int,
        settings: Mapping[str, Any],
    ) -> None:
        self.method = method
        self.source = source = open_source(data[0] if isinstance(data, list) and len(data) == 1 else data, task)
        defaults = default_config(method, source.task)
        self.config = updated(defaults, {**settings, "over": settings.get("over") or None})
        if task:
            _check_fits(source, task)
        logs = "_".join(source.name.replace(":", " ").split())  # a colon would name a module
        changed = differences(asdict(self.config), asdict(defaults))
        changed |= changed.pop("over", {})
        self.record = RunRecord(
            kind=Kind.OFFLINE,
            method=name,
            problem=source.task or logs,
            task=source.task,
            seed=seed,
            config=plain(asdict(self.config)),
            variant=variant_text({"logs": logs} | changed),
            fingerprints=revision_fingerprints(name),
            data=DataOrigin(
                logs=logs,
                flags={"task": source.task},
                paths={"data": [str(source.path)]},
                checksums={"data": [fingerprint(source.path)]},
            ),
        )

    def run(self, folder: RunFolder, device: torch.device, report: Reporter) -> None:
        device = worthwhile(device, self.config.multiply_adds(flatdim(self.source.observation_space)))
        trainer = OfflineTrainer(self.method, self.config, self.source, self.record.seed, device)
        fit(trainer, folder, self.record, report)
        write_json(folder.summary, asdict(trainer.summary()))


def _check_fits(source: LogSource, task: str) -> None:
    with make_env(task) as env:
        logged, observed = flatdim(source.observation_space), flatdim(env.observation_space)
        if logged != observed:
            raise InputError(f"{source.path} has observations of {logged} numbers, and {task} of {observed}.")
        if source.action_space != env.action_space:
            raise InputError(f"{source.path} has actions in {source.action_space}, and {task} in {env.action_space}.")
