"""Each kind of run, from training to its last command, at sizes that take a second or two.

    python tests/golden/workflows.py [WORKFLOW ...]

records what they write in `outputs.json`. Do that only when a change is meant to alter results, and say so in
CHANGELOG.md.
"""

import csv
import hashlib
import json
import os
import re
import shlex
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import mujoco
import numpy as np
import torch
from safetensors.numpy import load_file

from smerl.cli import main

RECORDED = Path(__file__).with_name("outputs.json")

POINT = "--task smerl/PointGoal-v0 --steps 800 --envs 4 --hidden 16 16 --batch-size 32 --random-steps 200 --device cpu"
LOGS = "--data logs --steps 20 --hidden 16 --batch-size 32 --device cpu"
SMALL = "--steps 40 --hidden 16 --batch-size 32 --learning-rate 0.01 --device cpu"
TABLE = f"--data old.csv --label state {SMALL}"
WARDS = f"{TABLE} --domain ward --hold-out c"
IMAGES = f"--data bars.npz {SMALL}"
GENERATOR = "--data bars.npz --steps 3 --width 2 --batch-size 4 --device cpu"
ON_WARDS = """class-resampling group-resampling group-dro cvar-dro chi2-dro lff dfr lisa wasserstein-dro mmd-dro drs
focal ldam irm vrex iga fish fishr sd rsc clove maml-irm irm-games dann coral pseudo-label fixmatch noisy-student
masked-pretraining erm-labels ensemble"""

STUDY = """
seeds = [0, 1]

[[experiment]]
data = "old.csv"
label = "state"
domain = "ward"
hold_out = "c"
methods = ["erm"]
config = { steps = 20, hidden = [8] }
grid.learning_rate = [0.001, 0.03]
"""

WORKFLOWS = {
    "online": [
        *(f"train {name} {POINT} --out {name}" for name in ["sac", "sac-latent", "sac-diayn", "diayn", "domino"]),
        f"train smerl {POINT} --latents 3 --alpha 1 --gamma 0.95 --out smerl",
        f"train restarts {POINT} --learners 2 --random-steps 100 --out restarts",
        f"train sac-set {POINT} --members 2 --steps 400 --out sac-set",
        f"train rarl {POINT} --robot-turn 200 --adversary-turn 100 --out rarl",
        f"train domain-randomization {POINT} --task smerl/HopperVelocity-v0 --steps 400 --out randomized",
        f"train sac {POINT} --task Pendulum-v1 --steps 400 --out pendulum",
        "evaluate sac smerl --shift obstacle=1 --shift mass+push@5=2 --shift fgsm=0.1 --episodes 2 --budget 4 --out e",
        "select restarts --shift obstacle=1 --budget 6 --out chosen",
        f"train sac {POINT} --start-from chosen --settle-steps 100 --shift obstacle=1 --out tuned",
    ],
    "repertoire": [
        f"train repertoire {POINT} --steps 14000 --envs 32 --updates-per-step 0.01 --learners 1 --plain-share 0.1 "
        "--specialists 2 --rehearse push=50 --out repertoire",
        "select repertoire --shift push=50 --budget 1 --out chosen",
    ],
    "offline": [
        f"train sac {POINT} --steps 300 --out sac",
        "collect sac --quality expert --steps 400 --out logs",
        *(f"train {name} {LOGS} --out {name}" for name in ["bc", "iql", "cql", "offline-td3"]),
        f"train td3-bc {LOGS} --over alpha=1,2 --snapshots 2 --out td3-bc",
        f"train iql-mixture {LOGS} --latents 2 --cluster-steps 90 --steps 100 --out mixture",
        "evaluate iql --shift motor=10 --episodes 2 --budget 2 --out e",
        "select td3-bc --budget 5 --out chosen",
    ],
    "supervised": [
        f"train erm {TABLE} --drop ward --out erm",
        f"train divdis {TABLE} --drop ward --target new.csv --mi-weight 2 --mixup 0.2 --l2 0.001 --out divdis",
        "evaluate erm divdis --data new.csv --shift noise=3 --shift pgd=0.2 --shift label-shift=10 --detect --out e",
        "select divdis --data new.csv --out chosen",
        "predict chosen --data new.csv --out predictions.csv",
        "predict erm --data new.csv --prior em --out corrected.csv",
        f"train erm {WARDS} --out start",
        f"train vrex {WARDS} --start-from start --freeze-trunk --out frozen",
        f"train delta-uq --data old.csv --label marker --regression {SMALL} --out numbers",
        "predict numbers --data new.csv --out numbers.csv",
    ],
    "supervised-methods": [
        *(f"train {name} {WARDS} --out {name}" for name in ON_WARDS.split()),
        *(f"train {name} {WARDS} --first-steps 10 --out {name}" for name in ["jtt", "rfc", "importance-weighting"]),
        "select irm vrex dann --out chosen",
    ],
    "generator": [
        f"train style-gan {GENERATOR} --out gan",
        f"train translator {GENERATOR} --out translator",
        f"train git {IMAGES} --long-tail 5 --generator-steps 3 --out git",
        "invert gan --data few.npy --steps 2 --out inverted",
    ],
    "study": ["run study.toml --workers 1 --device cpu --out results"],
}


def write_inputs():
    rng = np.random.default_rng(0)
    for name, count, correlation in [("old.csv", 360, 0.95), ("new.csv", 150, 0.5)]:
        ill = rng.random(count) < 0.5
        columns = {
            "marker": (np.where(ill, 1, -1) + rng.normal(0, 0.7, count)).round(4),
            "scanner": np.where(ill ^ (rng.random(count) > correlation), "new", "old"),
            "noise": rng.normal(size=count).round(4),
            "ward": rng.choice(list("abc"), count),
            "state": np.where(ill, "ill", "well"),
        }
        with Path(name).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])
    images, labels = rng.integers(0, 80, (120, 8, 8), np.uint8), np.arange(120) % 2
    images[labels == 0, 3:5] += 150
    images[labels == 1, :, 3:5] += 150
    np.savez("bars.npz", x=images, y=labels)
    np.save("few.npy", images[:2] // 2)
    Path("study.toml").write_text(STUDY, encoding="utf-8")


def digest(*pieces):
    return hashlib.sha256(b"".join(pieces)).hexdigest()[:12]


def describe(path):
    """What must stay the same in a file, or None if it holds only paths, times or pictures."""
    if path.name == "run.json":
        record = json.loads(path.read_bytes())
        return " ".join(filter(None, [record["method"], record["variant"]]))
    if path.suffix == ".safetensors":
        return digest(*(name.encode() + array.tobytes() for name, array in sorted(load_file(path).items())))
    if path.suffix == ".csv" or path.name in ("summary.json", "answers.json"):
        # The last bits of a loss or a calibration error can depend on what ran earlier in the process.
        return digest(re.sub(rb"\d+\.\d{12,}", lambda number: b"%.6g" % float(number[0]), path.read_bytes()))
    return None


def run_workflow(name):
    """Run its commands in the working folder, and describe each file that they write."""
    write_inputs()
    inputs = set(Path().iterdir())
    with patch.dict(os.environ, SMERL_COMPILE="0"):  # how the kernels round depends on the compiler
        for command in WORKFLOWS[name]:
            assert main(shlex.split(command)) == 0, command
    files = sorted(path for path in Path().rglob("*") if path not in inputs and not str(path).startswith("."))
    return {path.as_posix(): description for path in files if (description := describe(path))}


def arithmetic():
    """A digest of sums that smerl has no part in. It differs where another processor or library rounds otherwise."""
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(64, 64, generator=generator)
    results = [x @ x, x.tanh(), x.softmax(-1), torch.conv2d(x[None], x[:3, :3][None, None]), x.sum()]
    matrix = x.double().numpy()
    versions = f"{torch.__version__} {np.__version__} {mujoco.__version__} {torch.backends.cpu.get_cpu_capability()}"
    arrays = [*(result.numpy() for result in results), matrix @ matrix, np.exp(matrix)]
    return digest(versions.encode(), *(array.tobytes() for array in arrays))


if __name__ == "__main__":
    torch.set_num_threads(1)
    recorded = json.loads(RECORDED.read_bytes()) if sys.argv[1:] else {}
    for workflow in sys.argv[1:] or WORKFLOWS:
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)
            recorded[workflow] = {"arithmetic": arithmetic(), "files": run_workflow(workflow)}
            os.chdir(RECORDED.parent)
    RECORDED.write_text(json.dumps(recorded, indent=1) + "\n", encoding="utf-8")
