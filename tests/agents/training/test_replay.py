import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from smerl.agents.training.replay import Replay

GAMMA = 0.5
episodes = st.lists(st.tuples(st.integers(1, 12), st.booleans()), min_size=8, max_size=12)


@given(st.lists(episodes, min_size=1, max_size=3), st.integers(1, 4), st.integers(8, 30))
def test_every_window_is_what_a_plain_list_of_episodes_gives(plans, n, rows):
    """Whatever the episodes' lengths and endings, and however often the ring wraps around."""
    steps = min(sum(length for length, _ in plan) for plan in plans)
    timelines = [[(length, t, dies) for length, dies in plan for t in range(length)][:steps] for plan in plans]
    replay = Replay(rows * len(plans), len(plans), 1, 1, "cpu")
    for now in range(steps):
        row = []
        for env, timeline in enumerate(timelines):
            length, t, dies = timeline[now]
            last = t == length - 1
            row.append([now, env, now + 1, now - 1, now, dies and last, last, env])  # the reward is the time
        replay.add(torch.tensor(row, dtype=torch.float32))
        for env, timeline in enumerate(timelines):
            length, t, _ = timeline[now]
            if t == length - 1:
                replay.close_episode(env, length, sum(range(now - t, now + 1)))

    windows = replay.sample(60, n, GAMMA, torch.Generator().manual_seed(0))
    for i in range(60):
        now, env = int(windows.observation[i]), int(windows.action[i])
        length, t, dies = timelines[env][now]
        span, end = min(n, length - t), now - t + length
        assert steps - rows <= now <= steps - n
        assert (windows.latent[i], windows.previous_reward[i]) == (env, now - 1)
        assert (windows.reward * windows.weight)[:, i].sum() == sum(GAMMA**k * (now + k) for k in range(span))
        assert (windows.last_observation[i], windows.last_reward[i]) == (now + span, now + span - 1)
        assert windows.discount[i] == (0 if dies and now + span == end else GAMMA**span)
        own_return = sum(range(now - t, end)) if end <= steps else math.nan
        assert windows.episode_return[i].item() == pytest.approx(own_return, nan_ok=True)


def test_recent_samples_come_from_the_window_only():
    replay = Replay(10, 1, 1, 1, "cpu")
    for now in range(25):
        replay.add(torch.tensor([[0.0, 0, now, 0, 0, 0, 0, now % 2]]))
    reached, latent = replay.sample_recent(200, 4, torch.Generator().manual_seed(0))
    assert set(reached.flatten().tolist()) == {21, 22, 23, 24}
    assert torch.equal(latent, reached[:, 0].long() % 2)
