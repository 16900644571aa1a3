"""Models as Stable-Baselines3 and its Zoo save them, scored against SB3's own vector wrappers."""

from collections import OrderedDict
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import yaml
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from smerl import InputError
from smerl.agents.evaluation.trial import ControlTrial
from smerl.agents.external.policies import is_external, open_external
from smerl.envs.making import make_env
from smerl.seeds import Use, episode_seeds

TASK, SMALL = "ShortPendulum-v0", {"policy_kwargs": {"net_arch": [4]}, "device": "cpu", "seed": 0}
gym.register(TASK, gym.spec("Pendulum-v1").entry_point, max_episode_steps=8)


def save_as_the_zoo_does(config, envs, statistics=None):
    model = sb3.PPO("MlpPolicy", envs, **SMALL)
    model.policy.action_net.weight.data *= 100
    (settings := Path("zoo", TASK)).mkdir(parents=True)
    for name in (TASK, "best_model", "rl_model_8_steps"):
        model.save(f"zoo/{name}.zip")
    (settings / "config.yml").write_text(yaml.dump(OrderedDict(config)))
    (settings / "args.yml").write_text(yaml.dump(OrderedDict(env=TASK, env_kwargs=None)))
    if statistics:
        statistics.save(settings / "vecnormalize.pkl")
    return model


def their_returns(model, envs):
    returns = []
    for seed in episode_seeds(Use.SCORE, 0, 2):
        envs.seed(int(seed))
        observation, total = envs.reset(), 0
        for _ in range(8):
            observation, reward, *_ = envs.step(model.predict(observation, deterministic=True)[0])
            total += reward[0]
        returns.append(total)
    return returns


def our_returns(source):
    policies = open_external(source, unpickle=True)
    policies.check_fits(make_env(task := policies.task_as_trained(TASK)))
    return ControlTrial(policies, task, [], 0, 2).score().each["return"]


def normalised(envs, **options):
    envs = VecNormalize(envs, training=False, norm_reward=False, **options)
    if envs.norm_obs:
        envs.obs_rms.mean[:] = 0.5
    return envs


@pytest.mark.parametrize("options", [{"clip_obs": 0.7}, {"norm_obs": False}])
def test_every_zip_of_a_zoo_run_is_scored_with_all_its_settings(options):
    config = {
        "normalize": str(options),
        "frame_stack": 3,
        "env_kwargs": {"g": 3.0},
        "env_wrapper": [{"gymnasium.wrappers.RescaleAction": {"min_action": -1, "max_action": 1}}],
    }
    statistics = normalised(DummyVecEnv([lambda: gym.wrappers.RescaleAction(gym.make(TASK, g=3.0), -1, 1)]), **options)
    model = save_as_the_zoo_does(config, envs := VecFrameStack(statistics, 3), statistics)
    assert our_returns("zoo") == pytest.approx(np.tile(their_returns(model, envs), (3, 1)), rel=1e-5)


def test_a_model_in_memory_keeps_its_wrappers_in_their_order():
    envs = normalised(VecFrameStack(DummyVecEnv([lambda: gym.make(TASK)]), 2))
    model = sb3.PPO("MlpPolicy", envs, **SMALL)
    model.policy.action_net.weight.data *= 100
    assert our_returns([model])[0] == pytest.approx(their_returns(model, envs), rel=1e-5)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"normalize": True}, "statistics are not beside it"),
        ({"frame_stack": 2}, "no stack of 2"),
        ({"vec_env_wrapper": "mine.VecDelay"}, "vec_env_wrapper VecDelay"),
        ({"env_wrapper": "absent.Wrapper"}, "absent"),
        ({"env_kwargs": {"legs": 2}}, "legs"),
    ],
)
def test_settings_that_cannot_be_honoured_are_refused(config, cause):
    save_as_the_zoo_does(config, TASK)
    with pytest.raises(InputError, match=cause):
        our_returns("zoo/best_model.zip")


def test_a_zip_that_was_normalised_is_not_scored_without_its_statistics():
    sb3.A2C("MlpPolicy", normalised(DummyVecEnv([lambda: gym.make(TASK)])), **SMALL).learn(5).save("model.zip")
    with pytest.raises(InputError, match="behind VecNormalize"):
        open_external("model.zip", unpickle=True)


def test_a_her_model_opens_without_its_environment_and_normalises_only_the_keys_it_did():
    class Reach(gym.Env):
        action_space = gym.spaces.Box(-1, 1, (1,))
        observation_space = gym.spaces.Dict(
            dict.fromkeys(["observation", "achieved_goal", "desired_goal"], action_space)
        )

    envs = VecNormalize(DummyVecEnv([Reach]), norm_obs_keys=["observation"])
    envs.obs_rms["observation"].mean[:] = 3
    model = sb3.SAC("MultiInputPolicy", envs, replay_buffer_class=sb3.HerReplayBuffer, buffer_size=9, **SMALL)
    model.save("her.zip"), envs.save("vecnormalize.pkl")
    policies, seen = (
        open_external("her.zip", unpickle=True),
        {key: np.float32([0.5]) for key in Reach.observation_space},
    )
    policies.check_fits(gym.wrappers.FlattenObservation(Reach()))
    expected = model.predict(envs.normalize_obs(seen), deterministic=True)[0]
    assert policies.act(np.full((1, 3), 0.5, np.float32), np.zeros(1))[0] == pytest.approx(expected)


@pytest.mark.parametrize("task", [TASK, "smerl/PointGoal-v0"])
def test_a_candidates_state_and_action_belong_to_one_episode(task):
    class Tiring:
        action = np.zeros(make_env(task).action_space.shape, np.float32)

        def predict(self, observation, state=0, deterministic=True):
            self.action[:] = 1 / (1 + state) + observation[0] / 100
            return self.action, state + 1

    twins, alone = (ControlTrial(open_external([Tiring()] * n, False), task, [], 0, 2).score() for n in (2, 1))
    assert (twins.each["return"] == alone.each["return"]).all()


def trained_briefly(algorithm, task, **normalising):
    envs = DummyVecEnv([lambda: gym.make(task)])
    envs = VecNormalize(envs, **normalising) if normalising else envs
    sizes = {"n_steps": 4} if algorithm is sb3.A2C else {"buffer_size": 9}
    return algorithm("MlpPolicy", envs, policy_kwargs={"net_arch": [4]}, seed=0, **sizes).learn(8), envs


@pytest.mark.parametrize("task", ["Reacher-v5", "Pendulum-v1"])
def test_an_off_policy_model_is_not_scored_without_its_statistics(task):
    trained_briefly(sb3.SAC, task, norm_obs=True)[0].save("model.zip")
    with pytest.raises(InputError, match="behind VecNormalize"):
        open_external("model.zip", unpickle=True)


@pytest.mark.parametrize(("zip_file", "pickle_file"), [("model.zip", "stats.pkl"), ("best/best_model.zip", "env.pkl")])
def test_statistics_under_another_name_are_not_overlooked(zip_file, pickle_file):
    model, envs = trained_briefly(sb3.SAC, "Pendulum-v1", norm_obs=True)
    Path("best").mkdir()
    model.save(zip_file), envs.save(pickle_file)
    with pytest.raises(InputError, match=pickle_file):
        open_external(zip_file, unpickle=True)


@pytest.mark.parametrize("algorithm", [sb3.A2C, sb3.SAC])
@pytest.mark.parametrize("normalising", [{}, {"norm_obs": False}])
def test_a_model_that_saw_raw_observations_gets_no_statistics(algorithm, normalising):
    trained_briefly(algorithm, "Reacher-v5", **normalising)[0].save("model.zip")
    trained_briefly(algorithm, "Reacher-v5", norm_obs=True)[1].save("vec_normalize.pkl")
    assert isinstance(open_external("model.zip", unpickle=True)[0], sb3.PPO | sb3.SAC)


@pytest.mark.parametrize("name", ["sac", "sac_lr0.001"])
def test_a_model_opens_by_the_name_that_it_was_saved_under(name):
    trained_briefly(sb3.SAC, "Pendulum-v1")[0].save(name)
    assert is_external(name) and isinstance(open_external(name, unpickle=True)[0], sb3.SAC)
