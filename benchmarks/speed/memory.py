"""Peak memory with a million transitions stored, beside Stable-Baselines3. Each runs in a process of its own.

Both gather real experience, and learn during the last 2,000 steps. Linux only.
"""

import subprocess
import sys
import tempfile

TASK = "smerl/HalfCheetahGoal-v0"
OURS = (
    f"smerl.train('smerl', task='{TASK}', out='run', device='cpu', progress=False,"
    "checkpoint_every=250_000, random_steps=998_000, steps=%d)"
)
PROGRAMS = {
    "smerl": OURS % 1_000_000,
    "smerl, resumed": OURS % 1_002_000,
    "sb3": "from stable_baselines3 import SAC; from stable_baselines3.common.env_util import make_vec_env;"
    f"SAC('MlpPolicy', make_vec_env('{TASK}', 16), learning_starts=998_000, device='cpu').learn(1_000_000)",
}
PEAK = "import resource; print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        peaks = {
            name: int(subprocess.check_output([sys.executable, "-c", f"import smerl; {code}; {PEAK}"], cwd=folder))
            for name, code in PROGRAMS.items()
        }
    for name, peak in peaks.items():
        print(f"{name:15} {peak / 1e9:.2f} GB {peak / peaks['sb3']:.2f}× SB3")


if __name__ == "__main__":
    main()
