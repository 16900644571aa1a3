"""Training away from the CPU. The meta device, which has shapes and no values, stands in where there is no GPU."""

import gc
from collections import defaultdict
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from toys import POINT, QUICK

import smerl
from smerl.agents.method import Reference
from smerl.agents.methods.smerl import Smerl
from smerl.agents.training.replay import NStepBatch
from smerl.learning import graphs
from smerl.learning.devices import release_memory
from smerl.registry import METHODS, ONLINE_METHODS

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
aten = torch.ops.aten

# Rounds alternate between one update and two, so the actor's turn falls everywhere. The replay memory wraps around.
UNEVEN = {"envs": 4, "updates_per_step": 0.375, "actor_every": 2, "random_steps": 12, "replay_size": 64}


def trainer_on(device, method, task="toys:TimedCounter-v0", **settings):
    method = METHODS[method] if isinstance(method, str) else method
    if hasattr(method.Config, "discriminator_noise"):
        settings["discriminator_noise"] = 0.1
    if hasattr(method.Config, "adversary_turn"):
        settings |= {"robot_turn": 8, "adversary_turn": 8}
    if method.Config().method_shifts():  # they need MuJoCo
        task = POINT
    config = method.Config(**{"hidden": (16, 16), "batch_size": 8} | UNEVEN | settings)
    return method.trainer(config, task, 0, torch.device(device))


def part(trainer):
    trainer.method.activate_latents(Reference(training=-1000, evaluation=-1000), scale=1.0)


def rounds(trainer, count):
    for _ in range(count):
        trainer.advance()
    return trainer


class StrictMeta(TorchDispatchMode):
    """Holds the meta device to a GPU's rules, and records what runs. A copy to the host gives zeros."""

    def __init__(self):
        super().__init__()
        self.calls, self.waits = [], []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        self.calls.append((function, tree_map_only(torch.Tensor, lambda x: x.shape, (args, kwargs))))
        if function is aten._to_copy.default:
            source, target, blocking = args[0].device, kwargs.get("device"), not kwargs.get("non_blocking")
        elif function is aten.copy_.default:
            source, target, blocking = args[1].device, args[0].device, not any(args[2:])
        else:
            devices = {x.device for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor) and x.ndim}
            assert len(devices) <= 1, f"{function} mixes devices"
            return function(*args, **kwargs)
        if source.type == "meta" and target == torch.device("cpu"):
            self.waits.append(("read", args[0].shape))
            return torch.zeros(args[0].shape, dtype=args[0].dtype)
        if source.type == "cpu" and target == torch.device("meta") and blocking:
            self.waits.append(("write", args[0].shape))
        return function(*args, **kwargs)


@pytest.fixture
def meta(monkeypatch):
    class MetaGenerator(torch.Generator):
        """Torch has none. Meta kernels draw nothing, so any generator will do."""

        device = torch.device("meta")

        def __new__(cls, device):
            return super().__new__(cls)

    monkeypatch.setattr(torch, "Generator", MetaGenerator)
    with StrictMeta() as mode:
        yield mode


@pytest.mark.parametrize("name", ONLINE_METHODS)
def test_a_round_stays_on_its_device_and_waits_only_for_the_actions(name, meta):
    trainer = rounds(trainer_on("meta", name), 4)
    part(trainer)
    rounds(trainer, 3)  # past the end of an episode
    assert trainer.state.updates > 3
    actions = len(trainer.members), 4, trainer.method.actor.motors + trainer.method.disturbances
    assert meta.waits == [("read", actions)] * 7
    assert {x.device.type for x in (trainer.replay.table, *trainer.method.tensors().values())} == {"meta"}


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda reward: reward / reward.max().item(), "meta"),
        (lambda reward: reward[reward > 0], "nonzero"),
        (lambda reward: reward.index_select(0, torch.arange(len(reward))), "mixes devices"),
    ],
)
def test_the_meta_device_catches_reads_and_mix_ups(slip, message, meta):
    class Slipping(METHODS["sac"]):
        def reward(self, batch):
            return slip(batch.reward)

    trainer = trainer_on("meta", Slipping)
    with pytest.raises((RuntimeError, AssertionError), match=message):
        rounds(trainer, 4)


def test_calls_that_share_a_graph_launch_the_same_kernels(meta, monkeypatch):
    """Otherwise a graph would freeze something: the fill level, the actor's turn, or whether latents have parted."""
    traces, rewards_in_graphs, running = defaultdict(list), [], []

    class Watched:
        def __init__(self, device):
            pass

        def run(self, function, arguments):
            start = len(meta.calls)
            running.append(self)
            results = function(*arguments)
            traces[running.pop(), graphs.signature(arguments)].append(meta.calls[start:])
            return results

    class Own(Smerl):
        def reward(self, windows):
            rewards_in_graphs.append(bool(running))
            return super().reward(windows)

    monkeypatch.setattr(graphs, "_can_capture", lambda _: True)
    monkeypatch.setattr(graphs, "_Graphs", Watched)
    trainer = rounds(trainer_on("meta", Own, replay_size=32), 7)
    part(trainer)
    rounds(trainer, 4)
    assert rewards_in_graphs == [False] * 4
    for first, *later in traces.values():
        assert later and all(trace == first for trace in later)
        assert not any(arguments[1].get("generator") for _, arguments in first)


@contextmanager
def eagerly():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(graphs, "_can_capture", lambda _: False)
        yield


def course(method, **settings):
    """Everything that a GPU learned, stored and logged, round by round, as the latents part on the way."""
    trainer, logs = trainer_on("cuda", method, POINT, **settings), []
    for number in range(40):
        if number == 20:
            part(trainer)
        trainer.advance()
        logs.append(dict(trainer.method.learner.logged))
    return trainer.method.tensors(), trainer.replay.table, logs


@needs_cuda
@pytest.mark.parametrize("name", ONLINE_METHODS)
def test_graphed_and_eager_updates_agree(name, monkeypatch):
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(1) or replay(graph))
    with eagerly():
        expected = course(name)
    assert not replays
    torch.testing.assert_close(course(name), expected, equal_nan=True)
    assert replays


@needs_cuda
def test_a_reward_of_ones_own_may_count_read_back_and_keep_what_it_is_given():
    class Fading(Smerl):
        calls, previous = 0, 0.0

        def reward(self, windows):
            self.calls += 1
            change, self.previous = windows.reward[0, 0] - self.previous, windows.reward[0, 0]
            return windows.reward + change.item() + self.discriminator.bonus(windows) / self.calls

    with eagerly():
        expected = course(Fading)
    torch.testing.assert_close(course(Fading), expected, equal_nan=True)


@needs_cuda
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@pytest.mark.parametrize("name", ONLINE_METHODS)
def test_an_update_never_waits_for_the_gpu(name):
    """Neither the first, which runs and is captured, nor a replay."""
    trainer = rounds(trainer_on("cuda", name, random_steps=1000), 10)
    part(trainer)
    torch.cuda.set_sync_debug_mode("error")
    try:
        for done in (0, 3, 6, 9):
            trainer.groups.update(3, done)
        with pytest.raises(RuntimeError, match="synchroniz"):
            trainer.method.learner.log_temperature.item()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert sum(x for name, x in trainer.method.tensors().items() if name.endswith("critics.steps")) == 12


@needs_cuda
def test_a_gpu_finds_the_gradients_that_a_cpu_finds():
    cpu, gpu = rounds(trainer_on("cpu", "smerl", POINT), 20), trainer_on("cuda", "smerl", POINT)
    part(cpu)
    gpu.restore(*cpu.checkpoint())
    windows, noise = cpu.replay.sample(8, 3, 0.9, cpu.generator), torch.randn(2, 8, 2, generator=cpu.generator)
    gradients = []
    for trainer in (cpu, gpu):
        moved, method = NStepBatch(*(x.to(trainer.device) for x in windows)), trainer.method
        method.learner.stack._updates(moved, moved.reward, noise[None].to(trainer.device), (True,))
        method.discriminator._descend(moved.observation, moved.latent)
        gradients.append({name: optimiser.gradient.cpu() for name, optimiser in method.optimisers.items()})
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


@needs_cuda
@pytest.mark.parametrize("name", ONLINE_METHODS)
def test_a_run_resumed_on_a_gpu_continues_bit_for_bit(name):
    whole, resumed = (trainer_on("cuda", name, POINT) for _ in range(2))
    part(rounds(whole, 15))
    resumed.restore(*rounds(whole, 10).checkpoint())
    np.testing.assert_equal(rounds(resumed, 15).checkpoint(), rounds(whole, 15).checkpoint())


@needs_cuda
@pytest.mark.parametrize("name", ONLINE_METHODS)
def test_a_run_moves_between_a_gpu_and_a_cpu(name):
    weights = []
    for steps, device in [(600, "cuda"), (900, "cpu"), (1200, "cuda")]:
        policies = smerl.train(name, task=POINT, out="run", steps=steps, **QUICK | {"device": device})
        assert policies.steps >= steps
        weights.append(torch.cat([x.flatten() for x in policies.actor.tensors().values()]).numpy())
    assert np.isfinite(weights).all()
    assert len(np.unique(weights, axis=0)) == 3


@needs_cuda
def test_a_gpu_learns_the_best_action():
    settings = {"target_entropy": -4.0, "temperature": 0.01, "learning_rate": 0.01, "random_steps": 200}
    trainer = trainer_on("cuda", "sac", "toys:Lopsided-v0", batch_size=32, replay_size=2000, **settings)
    policy = rounds(trainer, 500).policies()[0]
    np.testing.assert_allclose(policy.predict(np.zeros((2, 2)))[0], [0.7, -7], rtol=0.02)


@needs_cuda
def test_a_finished_run_gives_its_gpu_memory_back():
    def held_after_a_run():
        rounds(trainer_on("cuda", "diayn"), 10)
        release_memory(torch.device("cuda"))
        return torch.cuda.memory_reserved()

    assert held_after_a_run() == held_after_a_run()


@needs_cuda
def test_a_run_outlives_the_graphs_of_another():
    first, second = (rounds(trainer_on("cuda", "sac", batch_size=2048, hidden=(64, 64)), 10) for _ in range(2))
    expected = rounds(first, 10).checkpoint()
    del first
    gc.collect()
    torch.cuda.empty_cache()
    np.testing.assert_equal(rounds(second, 10).checkpoint(), expected)
