"""Updates a second at Stable-Baselines3's own network, batch size and schedule, beside SB3 and, on a CPU, SBX.

Each update comes with its one environment step. The contestants take turns, so that all meet the same noise.
On a GPU it also times our default settings, beside one CPU thread.
"""

import os
from statistics import median
from typing import Literal

import torch
import tyro
from contestants import OUR_SETTINGS, SB3_SETTINGS, Contestant, Ours, sb3_default, sbx_default, seconds_for

TURNS = 7


def speeds(contestants: dict[str, Contestant], entries: list[tuple[str, int]], steps: int) -> list[float]:
    """Median steps a second for each entry: a contestant's name and a number of threads."""
    for contestant in contestants.values():
        seconds_for(contestant, 2 * steps)  # past the random steps, graph captures and JAX's compilation
    turns = [[steps / seconds_for(contestants[name], steps, n) for name, n in entries] for _ in range(TURNS)]
    return [median(rates) for rates in zip(*turns, strict=True)]


def against_peers(device: str) -> None:
    contestants: dict[str, Contestant] = {"smerl": Ours(0, SB3_SETTINGS, device), "sb3": sb3_default(0, device)}
    if device == "cpu":
        contestants["sbx"] = sbx_default(0)
    counts = [n for n in ((1, 2, 4, 8) if device == "cpu" else (1, 4)) if n <= (os.cpu_count() or 1)]
    entries = [(name, n) for name in contestants for n in (counts if name != "sbx" else counts[-1:])]  # JAX takes all
    rates = dict(zip(entries, speeds(contestants, entries, steps=200), strict=True))
    best = {name: max(rate for (who, _), rate in rates.items() if who == name) for name in contestants}
    for (name, threads), rate in rates.items():
        print(f"{name:6} {threads} threads {rate:6.0f} updates/s {rate / best['sb3']:5.2f}× SB3 at its best")
    ours = best.pop("smerl")
    print("smerl at its best is", " and ".join(f"{ours / rate:.2f}× {name.upper()}" for name, rate in best.items()))


def against_one_thread(device: str) -> None:
    contestants: dict[str, Contestant] = {name: Ours(0, OUR_SETTINGS, name) for name in (device, "cpu")}
    gpu, cpu = speeds(contestants, [(name, 1) for name in contestants], steps=3200)
    print(f"at our defaults: {gpu:.0f} steps/s on the GPU and {cpu:.0f} on one CPU thread, {gpu / cpu:.2f}×")


def main(device: Literal["cpu", "cuda"] = "cpu") -> None:
    if device == "cuda":
        print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
        against_one_thread(device)
    against_peers(device)


if __name__ == "__main__":
    tyro.cli(main)
