"""The rival that needs no selection: one policy with a short history, trained across all of a repertoire's shifts.

It gets what the specialists get. It goes on from the repertoire's best plain learner, with its critics, optimisers and
some unshifted transitions. Its critics see each robot's shift and level. It practises from the levels at which that
learner starts to fail, and the best of its snapshots by the same screening is kept.
"""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from smerl.agents.evaluation.policies import Policies
from smerl.agents.methods.rehearsal import in_turn, next_levels
from smerl.agents.methods.repertoire import INHERITED_SHARE, Repertoire, RepertoireConfig, RepertoireTrainer
from smerl.agents.methods.sac_set import SetTrainer
from smerl.agents.methods.screener import WORKS, Snapshot
from smerl.envs import Task, register_task
from smerl.envs.making import make_env, task_spec
from smerl.envs.shift_control import set_episode
from smerl.envs.tasks import Motion, task_named
from smerl.harness.results import UNSHIFTED
from smerl.runs.fit import resume
from smerl.runs.folder import RunFolder

FRAMES, SNAPSHOTS = 3, 6
TURN_STEPS = 250
"""The steps for which a robot keeps one level of one shift."""


class WithHistory(Task):
    """`task`, observed as its last few observations, each with the action that led to it. The newest is first."""

    def __init__(self, task: Task, frame_size: int) -> None:
        self.task, self.size = task, FRAMES * frame_size
        for name in ("xml", "frame_skip", "goal", "sensors", "contacts", "discard_visuals"):
            setattr(self, name, getattr(task, name))
        self.edit_spec, self.home, self.scaling, self.start = task.edit_spec, task.home, task.scaling, task.start

    def start_state(self, rng: np.random.Generator) -> np.ndarray:
        return np.concatenate([np.zeros(self.size), self.task.start_state(rng)])

    def _inner(self, motion: Motion) -> Motion:
        return motion._replace(state=motion.state[:, self.size :])

    def _frame(self, motion: Motion) -> np.ndarray:
        observation = self.task.sense(self._inner(motion))
        return np.hstack(
            [observation, np.broadcast_to(motion.policy_action, (len(observation), motion.action.shape[1]))]
        )

    def sense(self, motion: Motion) -> np.ndarray:
        history = motion.state[:, : self.size]
        return (
            np.where(motion.steps[:, None] > 0, history, np.tile(self._frame(motion), FRAMES))
            if (motion.steps == 0).any()
            else history.copy()
        )

    def judge(self, motion: Motion) -> tuple[np.ndarray, np.ndarray]:
        verdict = self.task.judge(self._inner(motion))
        frame, history = self._frame(motion), motion.state[:, : self.size]
        history[...] = np.hstack([frame, history[:, : -frame.shape[1]]])
        first = np.broadcast_to(motion.steps == 1, len(frame))
        history[first] = np.tile(frame[first], FRAMES)
        return verdict

    def privileged(self, motion: Motion) -> np.ndarray:
        return self.task.privileged(self._inner(motion))

    def outcomes(self, motion: Motion, ended: np.ndarray) -> dict[str, np.ndarray]:
        return self.task.outcomes(self._inner(motion), ended)


def with_history(task: str) -> str:
    """Register `task` with a history, and return that id."""
    spec = task_spec(task)
    with make_env(task) as env:
        frame_size = env.observation_space.shape[0] + env.action_space.shape[0]
    name = f"History{spec.name}-v0"
    register_task(
        name, WithHistory(task_named(spec.kwargs["task"]), frame_size), max_episode_steps=spec.max_episode_steps
    )
    return name


def widened(parent: Snapshot, narrow: RepertoireTrainer, wide: RepertoireTrainer) -> Snapshot:
    """Return `parent` as a learner of `wide` that acts and values as before: its weights on new inputs are zero."""
    old, new, features, motors = narrow.method, wide.method, narrow.method.actor.features, narrow.method.actor.motors
    networks = {"actor": (old.actor.network, new.actor.network), "critics": (old.learner.critics, new.learner.critics)}
    networks["targets"] = networks["critics"]
    for name, tensor in new.tensors().items():
        values, owner = torch.from_numpy(parent.learner[name]), name.partition(".")[0]
        if values.shape == tensor.shape:
            tensor.copy_(values)
        elif owner == "privileged":
            tensor[..., : values.shape[-1]] = values
            tensor[..., values.shape[-1] :] = values[..., -1:]  # a further hint is treated as the last was
        elif owner == "observations":
            count = float(parent.learner["observations.moments"][0, 0])
            of_action = {"moments": [[count], [0], [count / 3]], "mean": 0, "scale": 3**0.5, "reach": 1e30}
            action = torch.tensor(of_action[name.partition(".")[2]]).expand(*values.shape[:-1], motors)
            tensor.copy_(torch.cat([values, action] * FRAMES, -1))
        else:
            (weight, bias), *rest = networks[owner][0].split(values)
            seen, hints, action = weight.tensor_split([1 + features, 2 + features + old.learner.privileged], 1)
            added = (
                new.actor.features - features,
                (new.learner.privileged - old.learner.privileged) * (owner != "actor"),
            )
            history, more_hints = (weight.new_zeros(len(weight), count, weight.shape[2]) for count in added)
            weight = torch.cat([seen, history, hints, more_hints, action], 1)
            for targets, sources in zip(networks[owner][1].split(tensor), [(weight, bias), *rest], strict=True):
                for target, source in zip(targets, sources, strict=True):
                    target.copy_(source)
    return replace(Snapshot.of(wide.members[0], 0), rewards=parent.rewards, results=parent.results)


def every_shift(trainer: RepertoireTrainer, learner: Snapshot) -> list:
    """Return shifts under which each episode has one level of one rehearsed shift, and a fifth of them have none."""
    turns = [
        (label, level)
        for label, sweep in trainer.screener.sweeps.items()
        for level in next_levels(sweep, trainer.screener.scores([label], [learner])[0] >= WORKS)
    ]
    turns += [(UNSHIFTED, 0)] * (len(turns) // 4)
    turns = [turns[place] for place in np.random.default_rng(0).permutation(len(turns))]
    return [
        in_turn(sweep, [level if owner == label else sweep.shift_class.LEVEL.neutral for owner, level in turns])
        for label, sweep in trainer.screener.sweeps.items()
    ]


def train_generalist(run: Path, history_task: str, cpu_seconds: float) -> tuple[Policies, int, int, float]:
    """Train beside the repertoire in `run`, which took `cpu_seconds`. Return it, its steps, updates and CPU seconds.

    All three include the plain learners' share of the repertoire's.
    """
    record = RunFolder(run).read_record()
    config, cpu = RepertoireConfig(**record.config), torch.device("cpu")
    narrow = Repertoire.trainer(config, record.task, record.seed, cpu)
    resume(narrow, RunFolder(run))
    steps, updates = narrow.step * config.learners, narrow.state.updates * config.learners
    seconds = cpu_seconds * (1 - steps / narrow.steps_taken)

    class GeneralistTrainer(RepertoireTrainer):
        hinted = len(narrow.screener.sweeps)

    # Its first learner never learns. It only gathers unshifted transitions with a history, for the next to inherit.
    alone = replace(config, learners=1, plain_share=1, rehearse=["none"], random_steps=config.steps)
    wide = GeneralistTrainer(Repertoire, alone, history_task, record.seed, cpu)
    screener = wide.screener
    screener.requested, screener.state = narrow.screener.sweeps, replace(narrow.screener.state, steps=0, levels={})
    best = narrow.screener.scores([UNSHIFTED, *screener.sweeps])[: config.learners].mean(axis=1).argmax()
    screener.candidates, wide.starts_trained = [widened(narrow.screener.candidates[best], narrow, wide)], True
    while wide.step < INHERITED_SHARE * narrow.progress.wave_steps:
        SetTrainer.advance(wide)
    wide.progress, wide.wave = replace(narrow.progress, steps=steps, wave_steps=config.steps), None
    began = time.process_time()
    wave = wide.forked(screener.candidates, [every_shift(wide, screener.candidates[0])])
    for snapshot in range(1, SNAPSHOTS + 1):
        while time.process_time() < began + seconds * (snapshot - 0.1) / SNAPSHOTS:  # screening takes the rest
            # As with the specialists, a level's share of the steps must not depend on how long its episodes last.
            set_episode(wave.collector.envs, (wave.replay.written // TURN_STEPS) * config.envs + np.arange(config.envs))
            wave.advance()
        screener.candidates.append(Snapshot.of(wave.members[0], 0))
        screener.screen_unshifted(screener.candidates[-1:])
        for label in screener.sweeps:
            screener.screen(screener.candidates[-1:], label)
    wide.progress.steps += wave.step - wide.step
    wave.close()
    spent = cpu_seconds - seconds + time.process_time() - began
    return wide.policies()[:1], wide.steps_taken, updates + wave.state.updates, spent
