"""Every offline method beside cloning on three robots, ours beside d3rlpy's, and selection among them under shift.

python benchmarks/tables/offline_study.py [methods] [selection] [d3rlpy] [--peer PYTHON] [--work FOLDER]

It trains the behaviour policies and collects the logs in `--work`, unless they are there. Rows are saved as they
arrive, and the same command goes on from them, so give another `--out` to measure afresh. With no part named, it only
writes the tables. `speed/beside_d3rlpy.py` says how to make the environment of `--peer`.
"""

import argparse
import csv
import sys
import time
from collections import defaultdict
from dataclasses import asdict, replace
from functools import cache, partial
from itertools import product
from pathlib import Path
from statistics import fmean, stdev

import numpy as np
import torch

import smerl
from smerl.agents.evaluation.policies import Policies
from smerl.agents.evaluation.rollouts import Act, play, returns_of
from smerl.agents.networks.actor import ActorSet
from smerl.agents.offline.datasets.dataset import open_source
from smerl.agents.offline.datasets.source import LogSource
from smerl.agents.offline.defaults import default_config
from smerl.agents.offline.trainer import OfflineTrainer
from smerl.envs.making import make_env
from smerl.envs.sweeps import choose_sweeps
from smerl.harness import Contenders
from smerl.harness.report.statistics import Estimate, means_margin
from smerl.registry import METHODS
from smerl.seeds import Use, episode_seeds

sys.path.append(str(Path(__file__).parents[1] / "speed"))
from beside_d3rlpy import theirs, write_for_peer

RESULTS = Path(__file__).parents[1] / "results" / "offline"
BEHAVIOURS = {
    "cheetah": {"task": "smerl/HalfCheetahGoal-v0", "seed": 300, "steps": 490_000, "updates_per_step": 0.375},
    "hopper": {"task": "smerl/HopperVelocity-v0", "seed": 300, "steps": 200_000},
    "walker": {"task": "smerl/Walker2dVelocity-v0", "seed": 300, "steps": 200_000},
}
"""The run of SAC that each robot's logs come from. The defaults were tuned on the logs of other runs."""
TRANSITIONS = {"medium": 100_000, "mixed": 150_000}
SINGLE = ("bc", "td3-bc", "iql", "cql")
CASES = [*product(TRANSITIONS, SINGLE), ("mixed", "iql-mixture"), ("mixed", "offline-td3")]
PUBLISHED = {"medium": {"td3-bc": 10.7, "iql": 12.5, "cql": 9.2}, "mixed": {"td3-bc": 35.9, "iql": 45.6, "cql": 42.0}}
"""CORL's mean gain over cloning on D4RL's three robots: its last scores on medium logs, and on medium-replay."""
EPISODES, SHIFTED_EPISODES, BUDGET = 20, 4, 18
PEER_STEPS = 3000


class Study:
    def __init__(self, work: Path, out: Path, peer: Path | None) -> None:
        self.work, self.out, self.peer = work, out, peer
        self.source = cache(self._source)

    def _source(self, robot: str, logs: str) -> LogSource:
        name = f"{robot}-{BEHAVIOURS[robot]['seed']}"
        path, run = self.work / "logs" / f"{name}-{logs}", self.work / name
        if not path.exists():
            if not (run / "summary.json").exists():
                smerl.train("sac", out=run, threads=1, **BEHAVIOURS[robot])
            smerl.collect(run, out=path, quality=logs, steps=TRANSITIONS[logs], progress=False)
        source = open_source(path)
        return replace(source, read=partial(iter, list(source.read())))

    def rows(self, part: str, **wanted: object) -> list[dict[str, str]]:
        path = self.out / f"{part}.csv"
        rows = csv.DictReader(path.read_text().splitlines() if path.exists() else [])
        return [row for row in rows if all(row[name] == str(value) for name, value in wanted.items())]

    def save(self, part: str, rows: list[dict[str, object]]) -> None:
        with (self.out / f"{part}.csv").open("a", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
            if file.tell() == 0:
                writer.writeheader()
            writer.writerows(rows)
        print(part, *rows[-1].values(), flush=True)

    def weights(self, robot: str, logs: str, method: str, seed: int) -> Path:
        return self.work / f"{robot}-{logs}-{method}-{seed}.safetensors"

    def methods(self, robot: str, seed: int) -> None:
        for logs, method in CASES:
            key = {"robot": robot, "logs": logs, "method": method, "seed": seed}
            if not self.rows("methods", **key):
                source, began = self.source(robot, logs), time.process_time()
                trainer = trained(source, method, seed)
                seconds, policies = round(time.process_time() - began), trainer.policies()
                policies.save(self.weights(**key))
                chosen = choice(source.task, (), policies, seed, 2 * len(policies))
                outcome = unshifted(source, policies[chosen : chosen + 1].act, seed)
                last = replace(policies, actor=trainer.learners[0].actor.copy_to("cpu"))[chosen : chosen + 1]
                outcome["without_averaging"] = unshifted(source, last.act, seed)["score"]
                predicted = trainer.summary().candidates[chosen].value
                outcome |= {"predicted_value": "" if predicted is None else round(predicted), "cpu_seconds": seconds}
                self.save("methods", [key | outcome])

    def selection(self, robot: str, seed: int, logs: str = "mixed") -> None:
        """Score each single method, and the choice among them and the mixture's latents, in eight shifted worlds."""
        if self.rows("selection", robot=robot, seed=seed):
            return
        source, actors, rows = self.source(robot, logs), [], []
        for method in (*SINGLE, "iql-mixture"):
            path = self.weights(robot, logs, method, seed)
            policies = Policies.read(path) if path.exists() else trained(source, method, seed).policies()
            actors += map(policies.actor.alone, policies.latents)
        pool = replace(policies, actor=ActorSet(actors), latents=())
        with make_env(source.task) as env:
            sweeps = choose_sweeps(env, None, None)
        for name, sweep in sweeps.items():
            for level in sweep.levels[1::2]:
                shifts = [sweep.at(level)]
                chosen = choice(source.task, shifts, pool, seed, BUDGET)
                scored = replace(pool, latents=tuple(dict.fromkeys([*range(len(SINGLE)), chosen])))
                seeds = episode_seeds(Use.SCORE, seed, SHIFTED_EPISODES)
                means = returns_of(play(source.task, shifts, scored.for_batch(), len(scored), seeds)).mean(axis=1)
                scores = {method: normalised(source, mean) for method, mean in zip(SINGLE, means, strict=False)}
                scores |= {"selected": normalised(source, means[scored.latents.index(chosen)]), "candidate": chosen}
                rows.append({"robot": robot, "seed": seed, "shift": name, "level": level} | scores)
        self.save("selection", rows)

    def d3rlpy(self, robot: str, seed: int, logs: str = "mixed") -> None:
        for method in SINGLE[1:]:
            key = {"robot": robot, "logs": logs, "method": method, "seed": seed}
            if not self.rows("d3rlpy", **key):
                source = self.source(robot, logs)
                write_for_peer(source, arrays := self.work / "logs.npz")
                began = time.process_time()
                trainer = trained(source, method, seed, steps=PEER_STEPS)
                rate = PEER_STEPS / (time.process_time() - began)
                peer_rate, peer_act = theirs(self.peer, arrays, method, seed, **asdict(trainer.config))
                for library, act, speed in ("smerl", trainer.policies().act, rate), ("d3rlpy", peer_act, peer_rate):
                    row = key | {"library": library} | unshifted(source, act, seed) | {"updates_a_second": round(speed)}
                    self.save("d3rlpy", [row])

    def scores(self, part: str, column: str = "score", **wanted: object) -> dict[int, float]:
        """Return the mean of the `wanted` rows for each seed."""
        values = defaultdict(list)
        for row in self.rows(part, **wanted):
            values[int(row["seed"])].append(float(row[column]))
        return {seed: fmean(x) for seed, x in values.items()}

    def methods_table(self) -> list[list[str]]:
        table = [["logs", "method", *BEHAVIOURS, "gain over bc", "published gain"]]
        for logs, method in CASES:
            scores = partial(self.scores, "methods", logs=logs)
            pairs = [(scores(method=method, robot=robot), scores(method="bc", robot=robot)) for robot in BEHAVIOURS]
            cells = [by_seed(ours) for ours, _ in pairs]
            gain = "" if method == "bc" else pooled_lead(pairs)
            table.append([logs, method, *cells, gain, str(PUBLISHED[logs].get(method, ""))])
        return table

    def selection_table(self) -> list[list[str]]:
        table = [["robot", *SINGLE, "selected", "lead over the best of the four"]]
        for robots in (*([robot] for robot in BEHAVIOURS), list(BEHAVIOURS)):
            scores = {
                column: [self.scores("selection", column, robot=robot) for robot in robots]
                for column in (*SINGLE, "selected")
            }
            means = {column: fmean(fmean(x.values()) for x in by_robot) for column, by_robot in scores.items()}
            lead = pooled_lead(list(zip(scores["selected"], scores[max(SINGLE, key=means.get)], strict=True)))
            table.append([robots[0] if len(robots) == 1 else "all", *(f"{x:.1f}" for x in means.values()), lead])
        return table

    def d3rlpy_table(self) -> list[list[str]]:
        table = [["method", "library", *BEHAVIOURS, "deviation over seeds", "lead", "times as fast"]]
        for method in SINGLE[1:]:
            both = [partial(self.scores, "d3rlpy", method=method, library=name) for name in ("smerl", "d3rlpy")]
            ours, peer = ([scores(robot=robot) for robot in BEHAVIOURS] for scores in both)
            speed, peer_speed = (fmean(scores("updates_a_second").values()) for scores in both)
            comparison = [pooled_lead(list(zip(ours, peer, strict=True))), f"{speed / peer_speed:.1f}"]
            for library, by_robot, last in ("smerl", ours, comparison), ("d3rlpy", peer, ["", ""]):
                deviation = fmean(stdev(scores.values()) for scores in by_robot)
                table.append([method, library, *map(by_seed, by_robot), f"{deviation:.1f}", *last])
        return table


def by_seed(scores: dict[int, float]) -> str:
    return " / ".join(f"{scores[seed]:.0f}" for seed in sorted(scores))


def pooled_lead(pairs: list[tuple[dict[int, float], dict[int, float]]]) -> str:
    """Return the mean over robots of a difference that is paired by seed. Each pair is one robot's scores, by seed."""
    leads = [[ours[seed] - other[seed] for seed in ours.keys() & other.keys()] for ours, other in pairs]
    return Estimate(sum(map(fmean, leads)), means_margin(leads)).text(1, 1 / len(leads))


def trained(source: LogSource, method: str, seed: int, **settings: int) -> OfflineTrainer:
    config = replace(default_config(METHODS[method], source.task), **settings)
    trainer = OfflineTrainer(METHODS[method], config, source, seed, torch.device("cpu"))
    while trainer.spent < trainer.budget:
        trainer.advance()
    return trainer


def choice(task: str, shifts: list, policies: Policies, seed: int, budget: int) -> int:
    """Return the default selector's choice. No probe is played twice, and none is scored."""
    if len(policies) == 1:
        return 0
    seeds = episode_seeds(Use.PROBE, seed, budget)
    first = returns_of(play(task, shifts, policies.for_batch(), len(policies), seeds[:1]))[:, 0]

    def probe(index: int, tried: int) -> float:
        return play(task, shifts, policies[index : index + 1].act, 1, [seeds[tried]])[0][0].total

    return (
        Contenders(len(policies), budget)
        .run(lambda index, tried: probe(index, tried) if tried else first[index])
        .chosen
    )


def normalised(source: LogSource, mean_return: float) -> float:
    return round(100 * (mean_return - source.random_return) / (source.expert_return - source.random_return), 2)


def unshifted(source: LogSource, act: Act, seed: int) -> dict[str, object]:
    [episodes] = play(source.task, (), act, 1, episode_seeds(Use.SCORE, seed, EPISODES), record=True)
    value = fmean(episode.rewards @ 0.99 ** np.arange(episode.steps) for episode in episodes)
    return {"score": normalised(source, fmean(episode.total for episode in episodes)), "real_value": round(value)}


def main() -> None:
    parts = ("methods", "selection", "d3rlpy")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=[*parts, []])
    parser.add_argument("--seeds", nargs="+", type=int, default=list(range(320, 325)))
    parser.add_argument("--robots", nargs="+", choices=BEHAVIOURS, default=list(BEHAVIOURS))
    parser.add_argument("--peer", type=Path, help="the Python that has d3rlpy")
    parser.add_argument("--work", type=Path, default=Path("runs/offline-study"))
    parser.add_argument("--out", type=Path, default=RESULTS)
    arguments = parser.parse_args()
    if "d3rlpy" in arguments.parts and not arguments.peer:
        parser.error("d3rlpy needs --peer")
    torch.set_num_threads(1)
    for folder in arguments.work, arguments.out:
        folder.mkdir(parents=True, exist_ok=True)
    study = Study(arguments.work, arguments.out, arguments.peer)
    for seed, part, robot in product(arguments.seeds, arguments.parts, arguments.robots):
        getattr(study, part)(robot, seed)
    for part in parts:
        if all(len(study.scores(part, "seed", robot=robot)) > 1 for robot in BEHAVIOURS):  # an interval needs two seeds
            with (arguments.out / f"{part}-table.csv").open("w", newline="", encoding="utf-8") as file:
                csv.writer(file, lineterminator="\n").writerows(getattr(study, f"{part}_table")())


if __name__ == "__main__":
    main()
