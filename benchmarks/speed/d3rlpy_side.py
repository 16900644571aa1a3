"""d3rlpy's side of beside_d3rlpy.py, run in its own environment. Its last line is updates a CPU second."""

import json
import sys
import time

import d3rlpy
import numpy as np
import torch
from d3rlpy import algos, preprocessing


def config_of(method: str, ours: dict, longest: int) -> d3rlpy.base.LearnableConfig:
    """Our settings, under d3rlpy's names."""
    network, rate = d3rlpy.models.VectorEncoderFactory(ours["hidden"]), ours["learning_rate"]
    shared = {"batch_size": ours["batch_size"], "observation_scaler": preprocessing.StandardObservationScaler()}
    if method == "bc":
        return algos.BCConfig(**shared, learning_rate=rate, encoder_factory=network)
    shared |= {"actor_encoder_factory": network, "critic_encoder_factory": network, "critic_learning_rate": rate}
    shared |= {
        "gamma": ours["gamma"],
        "tau": ours["tau"],
        "actor_learning_rate": rate * ours.get("actor_rate_share", 1),
    }
    if method == "td3-bc":
        return algos.TD3PlusBCConfig(**shared, alpha=ours["alpha"], update_actor_interval=ours["actor_every"])
    if method == "cql":
        # Its squared error lacks our factor of a half.
        fixed_alpha = {"conservative_weight": 2 * ours["alpha"], "alpha_learning_rate": 0.0}
        return algos.CQLConfig(
            **shared, **fixed_alpha, temp_learning_rate=rate, n_action_samples=ours["action_samples"]
        )
    scaler = preprocessing.ReturnBasedRewardScaler(multiplier=float(longest))
    own = {"expectile": ours["expectile"], "weight_temp": ours["beta"]}
    return algos.IQLConfig(**shared, **own, value_encoder_factory=network, reward_scaler=scaler)


def main(logs: str, method: str, settings: str, seed: str, policy: str) -> None:
    torch.set_num_threads(1)
    d3rlpy.seed(int(seed))
    ours, arrays = json.loads(settings), np.load(logs)
    n_step = ours.get("n_step", 1)
    picker = d3rlpy.dataset.MultiStepTransitionPicker(n_step, ours["gamma"]) if n_step > 1 else None
    dataset = d3rlpy.dataset.MDPDataset(**arrays, transition_picker=picker)
    learner = config_of(method, ours, max(map(len, dataset.episodes))).create(device="cpu")
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    ticks: list[float] = []
    learner.fit(dataset, ours["steps"], ours["steps"], callback=lambda *_: ticks.append(time.process_time()), **quiet)
    learner.save_policy(policy)
    print((len(ticks) - 1) / (ticks[-1] - ticks[0]))


if __name__ == "__main__":
    main(*sys.argv[1:])
