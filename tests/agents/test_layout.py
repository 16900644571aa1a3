"""Dict observations."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from toys import QUICK

import smerl
from smerl import InputError
from smerl.agents.networks.layout import flatten, layout_of

SPACE = spaces.Dict(
    {"side": spaces.Discrete(2, start=3), "body": spaces.Dict({"pose": spaces.Box(-1, 1, (2, 2))})},
    sort_keys=False,
)


class Signpost(gym.Env):
    """Pays for pushing to the side that it names."""

    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, space=SPACE):
        self.observation_space = space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = self.np_random.integers(3, 5)
        return {"side": self.side, "body": {"pose": self.np_random.uniform(-1, 1, (2, 2)).astype(np.float32)}}, {}

    def step(self, action):
        reward = float(action[0] if self.side == 4 else -action[0])
        return self.reset()[0], reward, True, False, {}


gym.register("Signpost-v0", Signpost, max_episode_steps=1)


def test_dicts_train_and_the_policy_takes_them_alone_and_in_batches():
    settings = {"steps": 1400, "learning_rate": 0.01, "target_entropy": -4.0, "temperature": 0.01}
    smerl.train("sac", task="Signpost-v0", out="run", **settings, **QUICK)
    policies, pose = smerl.load("run"), np.zeros((2, 2))
    actions, _ = policies[0].predict({"body": {"pose": [pose, pose]}, "side": [3, 4]})
    np.testing.assert_allclose(actions, [[-1], [1]], atol=0.1)
    assert policies[0].predict({"side": 4, "body": {"pose": pose}})[0] == pytest.approx(actions[1], abs=1e-5)
    assert smerl.select(policies, gym.make("Signpost-v0"), budget=1).index == 0
    rows = smerl.evaluate("run", out="out", shifts={"observation-noise": [0.01]}, episodes=2, progress=False)
    assert min(row.value for row in rows if row.metric == "return") > 0.9
    with pytest.raises(InputError, match=r"does not fit .* gets side \[0, 1\]"):
        smerl.select(policies, Signpost(spaces.Dict({"side": spaces.Discrete(2)})), budget=1)


def test_dicts_are_flattened_as_gymnasium_does():
    observation = Signpost().reset(seed=0)[0]
    assert np.array_equal(flatten(layout_of(Signpost()), observation), spaces.flatten(SPACE, observation))


@pytest.mark.parametrize(
    ("observation", "message"),
    [
        ({"side": 3}, "lacks 'body.pose'"),
        ({"side": 3, "body": {"pose": np.zeros(4)}}, "of shape"),
        ({"side": 0, "body": {"pose": np.zeros((2, 2))}}, "between 3 and 4"),
        ({"side": [3, 4], "body": {"pose": np.zeros((2, 2))}}, "numbers of rows"),
    ],
)
def test_a_dict_that_does_not_fit_is_refused(observation, message):
    with pytest.raises(InputError, match=message):
        flatten(layout_of(Signpost()), observation)
