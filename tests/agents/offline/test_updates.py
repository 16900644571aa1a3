"""Each written-out gradient against autograd on the paper's loss."""

import math
from copy import deepcopy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up_logs import episode, load, some_episodes, write_d4rl
from sklearn.metrics import adjusted_rand_score
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from smerl.agents.kernels.passes import fastest_mlp
from smerl.agents.offline.datasets.dataset import open_source
from smerl.agents.offline.trainer import DIVERGED, OfflineTrainer
from smerl.learning.networks import Mlp
from smerl.registry import METHODS, OFFLINE_METHODS

CPU = torch.device("cpu")
NEEDS_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.fixture
def start(tmp_path):
    """A method that does not move, since its step size is 0, and a batch."""

    def build(name, **settings):
        kind, generator = METHODS[name], torch.Generator().manual_seed(0)
        config = kind.Config(hidden=(8, 8), learning_rate=0, **settings)
        method = kind(config, load(write_d4rl(tmp_path / "logs.hdf5", some_episodes())), generator)
        for tensor in method.buffers.values():  # so that a target in the wrong place shows
            tensor.add_(0.2 * torch.randn(tensor.shape, generator=generator))
        return method, method.sample(64)

    return build


class Free:
    """A copy of a network for autograd."""

    def __init__(self, network):
        self.network, self.weights = network, network.parameters.clone().requires_grad_()

    def __call__(self, *inputs):
        x, layers = torch.cat(inputs, -1), self.network.split(self.weights)
        for number, (weight, bias) in enumerate(layers):
            x = (x.relu() if number else x) @ weight + bias
        return x

    def act(self, state):
        return self(state)[0, :, :2].tanh()

    def check(self, loss, atol=1e-5):
        [expected] = torch.autograd.grad(loss, self.weights, retain_graph=True)
        assert expected.abs().max() > 1e-3
        torch.testing.assert_close(self.network.gradient, expected, rtol=1e-3, atol=atol)


def test_bc(start):
    method, batch = start("bc")
    actor = Free(method.actor.network)
    method.update(batch, 0)
    actor.check((actor.act(batch.state) - batch.action).square().sum(1).mean())


@pytest.mark.parametrize("name", ["td3-bc", "offline-td3"])
def test_td3(name, start):
    method, (s, a, r, alive, s2) = _, batch = start(name, gamma=0.9, tau=0.25, target_noise=0.4)
    assert 0 < alive.mean() < 1
    actor, critics, targets, slow = map(
        Free, (method.actor.network, method.critics, method.targets, method.target_actor)
    )
    method.generator.manual_seed(1)
    method.update(batch, 0)

    noise = (0.4 * torch.randn(a.shape, generator=torch.Generator().manual_seed(1))).clamp(-0.5, 0.5)
    y = r + 0.9 * alive * targets(s2, (slow.act(s2) + noise).clamp(-1, 1))[..., 0].min(0).values
    critics.check(0.5 * (critics(s, a)[..., 0] - y).square().mean(1).sum())
    q = critics(s, actor.act(s))[0]
    constrained = -2.5 / q.abs().mean().detach() * q.mean() + (actor.act(s) - a).square().mean()
    actor.check(constrained if name == "td3-bc" else -q.mean())
    torch.testing.assert_close(method.targets.parameters, 0.75 * targets.weights + 0.25 * critics.weights)
    torch.testing.assert_close(method.target_actor.parameters, 0.75 * slow.weights + 0.25 * actor.weights)


def test_iql(start):
    method, (s, a, r, alive, s2) = _, batch = start("iql", gamma=0.9, expectile=0.8, beta=30.0)
    method.values.layers[-1][1].add_(
        Free(method.targets)(s, a).min(0).values.median().detach() - method.values(s).median()
    )
    actor, critics, targets, values = map(Free, (method.actor.network, method.critics, method.targets, method.values))
    method.update(batch, 0)

    gap = targets(s, a)[..., 0].min(0).values - values(s)[0, :, 0]
    assert gap.min() < 0 < math.log(100) / 30 < gap.max()
    values.check(((0.8 - (gap < 0).float()).abs() * gap**2).mean())
    actor.check(((30 * gap).exp().clamp(max=100) * (actor.act(s) - a).square().sum(1)).mean())
    returns = [own["rewards"].sum() for own in some_episodes()]
    y = r * 12 / np.ptp(returns) + 0.9 * alive * values(s2)[0, :, 0]
    critics.check(0.5 * (critics(s, a)[..., 0] - y).square().mean(1).sum())


def test_cql(start):
    method, (s, a, r, alive, s2) = _, batch = start("cql", gamma=0.9, alpha=3.0, action_samples=2)
    method.log_temperature.fill_(math.log(0.5))
    actor, critics, targets = map(Free, (method.actor.network, method.critics, method.targets))
    generator = torch.Generator().manual_seed(1)
    uniform, noise = torch.rand(2, 64, 2, generator=generator) * 2 - 1, torch.randn(6, 64, 2, generator=generator)
    before, gradients = method.targets.parameters.clone(), []
    for offset in (torch.arange(500) + 0.5) / 500:  # the gradient is drawn, and its mean must be the loss's
        method.targets.parameters.copy_(before)
        method.update(batch, 0, noise, uniform, offset.expand(64))
        gradients.append(method.critics.gradient.clone())
    method.critics.gradient.copy_(torch.stack(gradients).mean(0))

    def drawn(state, eps):
        mean, log_std = actor(state)[0].chunk(2, -1)
        action = (mean + log_std.exp() * eps).tanh()
        return action, TransformedDistribution(Normal(mean, log_std.exp()), TanhTransform()).log_prob(action).sum(-1)

    with torch.no_grad():
        samples = [(u, math.log(0.25)) for u in uniform] + list(map(drawn, [s, s, s2, s2], noise))
        y = r + 0.9 * alive * targets(s2, drawn(s2, noise[4])[0])[..., 0].min(0).values
    total = torch.stack([critics(s, action)[..., 0] - log_p for action, log_p in samples]).logsumexp(0)
    q = critics(s, a)[..., 0]
    critics.check((3 * (total - q) + 0.5 * (q - y).square()).mean(1).sum(), atol=2e-4)
    action, log_p = drawn(s, noise[5])
    actor.check((0.5 * log_p - critics(s, action)[..., 0].min(0).values).mean(), atol=1e-4)
    assert method.optimisers["temperature"].gradient.item() == pytest.approx(2 - log_p.mean().item(), abs=1e-3)


def trained(name, path, **settings):
    kind = METHODS[name]
    config = kind.Config(hidden=(16, 16), batch_size=64, learning_rate=5e-3, **settings)
    trainer = OfflineTrainer(kind, config, open_source(path), 0, CPU)
    while trainer.spent < trainer.budget:
        trainer.advance()
    return trainer


@pytest.mark.parametrize("name", ["bc", "td3-bc", "iql", "cql"])
def test_value_methods_prefer_the_better_logged_actions_and_cloning_does_not(name, tmp_path):
    """One step, paid by the first motor. The logged actions are uniform, so their mean is 0."""
    episodes = [episode(1, seed, dies=True) for seed in range(300)]
    episodes = [own | {"rewards": 5 * own["actions"][:, 0]} for own in episodes]
    more = {"cql": {"action_samples": 2, "alpha": 1.0}, "iql": {"tau": 0.1}}.get(name, {})
    policies = trained(name, write_d4rl(tmp_path / "logs.hdf5", episodes), steps=300, **more).policies()
    first = policies[0].predict(np.random.default_rng(0).normal(size=(50, 2)))[0][:, 0].mean()
    assert abs(first) < 0.15 if name == "bc" else first > 0.3


def test_a_run_keeps_an_average_of_its_weights_that_favours_the_late_ones(tmp_path):
    kind, source = METHODS["bc"], open_source(write_d4rl(tmp_path / "logs.hdf5", some_episodes()))
    trainer = OfflineTrainer(kind, kind.Config(steps=300, hidden=(4,), learning_rate=0.02), source, 0, CPU)
    weights = [trainer.learners[0].actor.network.parameters.clone()]
    while trainer.spent < trainer.budget:
        trainer.advance()
        weights.append(trainer.learners[0].actor.network.parameters.clone())
    shares = torch.tensor([float(math.comb(number + 23, 23)) for number in range(31)])
    kept = trainer.policies().actor.network.parameters
    torch.testing.assert_close(kept, shares / shares.sum() @ torch.stack(weights))
    assert (kept - weights[-1]).abs().max() > 0.001

    arrays, notes = trainer.checkpoint()
    del arrays["learner0.average"]  # as in 0.3.0, whose runs of a user's method still continue
    trainer.restore(arrays, notes)
    assert torch.equal(trainer.policies().actor.network.parameters, weights[-1])


@pytest.mark.parametrize(("share", "warns"), [(1, False), (1.5, True)])
def test_a_value_that_the_logged_rewards_cannot_give_is_reported(share, warns, tmp_path):
    trainer = trained("td3-bc", write_d4rl(tmp_path / "logs.hdf5", some_episodes()), steps=1, gamma=0.9)
    critics = trainer.learners[0].critics
    critics.parameters.zero_()
    critics.layers[-1][1].fill_(share * trainer.logs.rewards.max() / (1 - 0.9))
    assert (DIVERGED in trainer.summary().warnings) == warns


def test_a_target_of_several_steps_stops_at_a_death_and_bootstraps_at_a_time_limit(start):
    method, _ = start("iql", n_step=3, gamma=0.5)
    batch, expected = method.sample(400), {}
    for own in some_episodes():
        for step, action in enumerate(own["actions"]):
            rewards = own["rewards"][step : step + 3]
            reached = step + len(rewards)
            discount = 0 if own["terminations"][reached - 1] else 0.5 ** len(rewards)
            state = method.actor.normaliser(torch.tensor(own["observations"][reached]))
            expected[action.tobytes()] = [rewards @ 0.5 ** np.arange(len(rewards)), discount, *state.tolist()]
    sampled = torch.column_stack([batch.reward, 0.5 * batch.alive, batch.next_state[:, 1:]]).numpy()
    assert sampled == pytest.approx(np.array([expected[x.tobytes()] for x in batch.action.numpy()]), abs=1e-5)


def test_critics_see_the_previous_reward_of_their_own_episode_and_never_the_one_to_come(start):
    method, _ = start("iql", critic_sees_reward=True)
    logs = method.logs
    hint = method.states(torch.arange(len(logs.rewards)), torch.zeros(len(logs.rewards), dtype=int))[:, -1]
    rewards = [own["rewards"] for own in some_episodes()]
    first = np.mean([row[0] for row in rewards])
    expected = np.concatenate([[first, *row] for row in rewards])
    assert hint.numpy() == pytest.approx((expected - expected.mean()) / expected.std(ddof=1), abs=1e-5)


@given(
    sizes=st.lists(st.integers(1, 70), min_size=2, max_size=4),
    members=st.integers(1, 2),
    rows=st.integers(1, 600),
    shares_input=st.booleans(),
)
@settings(max_examples=25, derandomize=True, deadline=None)
def test_compiled_passes_are_those_of_torch(sizes, members, rows, shares_input):
    results = []
    for network in fastest_mlp(sizes, members, CPU), Mlp(sizes, members):
        generator = torch.Generator().manual_seed(0)
        network.initialise(generator)
        x = torch.randn(members, rows, sizes[0], generator=generator)[0 if shares_input else slice(None)]
        d_output = torch.randn(members, rows, sizes[-1], generator=generator) / rows
        trace, first = network.forward(x), network.first()
        network.backward(trace, d_output)
        d_input = network.input_gradient(trace, d_output, slice(-1, None))
        d_first = first.input_gradient(first.forward(x if shares_input else x[0]), d_output[:1], slice(None))
        results.append((network(x), trace[-1], network.gradient, d_input, d_first))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)


def test_the_mixture_recovers_behaviours_that_visit_the_same_states(tmp_path):
    """They differ only in how the action follows from the state, so cloning all at once matches none of them."""
    truth, offsets = np.arange(60) % 3, np.float32([[0.4, 0], [-0.4, 0], [0, 0.4]])
    episodes = [episode(20, seed) for seed in range(60)]
    for own, behaviour in zip(episodes, truth, strict=True):
        own["actions"] = 0.3 * np.tanh(own["observations"][:-1]) + offsets[behaviour] + 0.2 * own["actions"]
    trainer = trained(
        "iql-mixture", write_d4rl(tmp_path / "logs.hdf5", episodes), latents=3, cluster_steps=270, steps=320
    )
    owners = trainer.learners[0].owners
    assert adjusted_rand_score(truth, owners) == 1
    actions = np.array([trainer.policies()[int(owner)].predict(np.zeros(2))[0] for owner in owners[:3]])
    assert actions == pytest.approx(offsets, abs=0.12)
    assert [own.share for own in trainer.summary().candidates] == pytest.approx([1 / 3] * 3)


def test_identical_episodes_leave_no_latent_without_any(tmp_path):
    trainer = trained("iql-mixture", write_d4rl(tmp_path / "a.hdf5", [episode(4)] * 6), cluster_steps=90, steps=100)
    assert trainer.learners[0].owners.unique().tolist() == list(range(5))


@pytest.mark.parametrize("name", OFFLINE_METHODS)
@pytest.mark.usefixtures("without_kernels")
def test_an_update_reads_nothing_back_and_stays_on_its_device(name, tmp_path):
    kind, meta = METHODS[name], torch.device("meta")
    logs = load(write_d4rl(tmp_path / "logs.hdf5", some_episodes())).to(meta)
    method = kind(kind.Config(hidden=(4,), batch_size=4), logs, torch.Generator())
    for optimiser in method.optimisers.values():
        optimiser.step = lambda: None  # torch has no fused Adam for this device
    method.update(method.sample(4), 10**6)
    assert {x.device for x in (*method.tensors().values(), *method.logged.values())} == {meta}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NEEDS_CUDA)])
@pytest.mark.parametrize("name", OFFLINE_METHODS)
def test_rounds_for_a_graph_learn_what_single_updates_learn(name, device, tmp_path, monkeypatch):
    kind, source = METHODS[name], open_source(write_d4rl(tmp_path / "logs.hdf5", some_episodes()))
    more = {"iql-mixture": {"steps": 125, "cluster_steps": 95}, "td3": {"steps": 65, "actor_every": 3}}.get(name, {})
    config, results = kind.Config(**{"steps": 35, "hidden": (4,), "batch_size": 8} | more), []
    for graphs in (False, True):
        monkeypatch.setattr("smerl.agents.offline.trainer.uses_graphs", lambda _, graphs=graphs: graphs)
        trainer, logged = OfflineTrainer(kind, config, source, 0, torch.device(device)), []
        while trainer.spent < config.steps:
            trainer.advance()
            logged.append(trainer.scalars())
        results.append((trainer.checkpoint()[0], logged))
    tolerance = 0 if device == "cpu" else 1e-4
    torch.testing.assert_close(*results, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", ["bc", "cql", "iql", "td3-bc"])
def test_a_round_for_a_graph_draws_nothing_and_leaves_its_arguments_alone(name, start):
    method, batch = start(name, batch_size=32)
    noises = method.draw_noise(32), method.draw_noise(32)
    before = deepcopy((batch, noises, method.generator.get_state()))
    method.update_round(batch, (0, 1), noises)
    torch.testing.assert_close((batch, noises, method.generator.get_state()), before, rtol=0, atol=0)


@NEEDS_CUDA
@pytest.mark.parametrize("name", OFFLINE_METHODS)
def test_a_run_on_a_gpu_continues_on_a_cpu(name, tmp_path):
    kind, source = METHODS[name], open_source(write_d4rl(tmp_path / "logs.hdf5", some_episodes()))
    config = kind.Config(steps=120, hidden=(8,), **({"cluster_steps": 90} if name == "iql-mixture" else {}))
    gpu, cpu = (OfflineTrainer(kind, config, source, 0, torch.device(device)) for device in ("cuda", "cpu"))
    while gpu.spent < 110:
        gpu.advance()
    cpu.restore(*gpu.checkpoint())
    assert np.array_equal(*(own.policies()[0].predict(np.ones(2))[0] for own in (gpu, cpu)))
    cpu.advance()
    assert cpu.spent == 120
