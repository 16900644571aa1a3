"""Peak memory of sixteen learners beside the last release, and of a million transitions beside Stable-Baselines3.

The peak is that of a command's process plus that of each process that it starts, so what they share counts twice.
With a million transitions, both contestants gather real experience and learn during the last 2,000 steps.
"""

import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import tyro
from contestants import TASK
from learners import train_command
from measuring import RESULTS, ROOT, Table, output_of, source_of, start

SB3 = """
import sys, smerl
from stable_baselines3 import SAC
from stable_baselines3.common.env_util import make_vec_env

task, steps = sys.argv[1], int(sys.argv[2])
SAC("MlpPolicy", make_vec_env(task, 16), learning_starts=steps - 2000, device="cpu").learn(steps)
"""


def family(pid: int) -> list[int]:
    children = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")).split()
    return [pid, *(member for child in children for member in family(int(child)))]


def peak(process: subprocess.Popen[str]) -> float:
    """In GB."""
    peaks: dict[int, int] = {}
    while process.poll() is None:
        with suppress(OSError, IndexError):  # a process may end at any moment
            for pid in family(process.pid):
                peaks[pid] = 1024 * int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0])
        time.sleep(0.05)
    output_of(process)
    return round(sum(peaks.values()) / 1e9, 2)


def main(release: str = "5dbcafa", steps: int = 320_000, transitions: int = 1_000_000, out: Path = RESULTS) -> None:
    """Measure what the table lacks.

    Args:
        release: The git revision or the folder of the version to compare with.
        steps: The steps of the sixteen learners together.
        transitions: How many the single learner stores.
        out: The folder of the table.
    """
    table = Table(out / "memory.csv")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        sac = ["-m", "smerl", "train", "sac", "--task", TASK, "--out", scratch / "sac", "--checkpoint-every", 250_000]
        sac += ["--random-steps", transitions - 2000, "--steps"]
        for case, name, command in [
            ("sixteen learners", "smerl", train_command(scratch / "smerl", 100, steps, 16)),
            ("one learner", "smerl", [*sac, transitions]),
            ("one learner", "smerl, continued", [*sac, transitions + 2000]),
            ("one learner", "sb3", ["-c", SB3, TASK, transitions]),
            ("sixteen learners", "release", train_command(scratch / "release", 100, steps, 16)),
        ]:
            if not table.rows(case=case, contestant=name):
                if name == "smerl, continued" and not (scratch / "sac").exists():
                    output_of(start([*sac, transitions]))
                source = source_of(release, scratch) if name == "release" else ROOT
                table.add({"case": case, "contestant": name, "gigabytes": peak(start(command, source))})
    for row in table.rows():
        [ours] = table.values("gigabytes", case=row["case"], contestant="smerl")
        print(
            f"{row['case']:17} {row['contestant']:17} {row['gigabytes']} GB, {float(row['gigabytes']) / ours:.2f}× ours"
        )


if __name__ == "__main__":
    tyro.cli(main)
