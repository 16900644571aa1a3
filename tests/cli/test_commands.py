import io
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from toys import CHEETAH, POINT

import smerl
from smerl.api.training import setting_names
from smerl.cli import COMMANDS, main
from smerl.harness.results import read_results
from smerl.registry import DETECTORS, METHODS
from smerl.settings import groups_of


def test_help_and_lists_answer_without_torch():
    code = (
        "import sys; from smerl.cli import main; main(['--help']); main(['train', '--help']); main(['list']);"
        "assert not {'torch', 'mujoco'} & set(sys.modules); main(['list', 'shifts']); assert 'torch' not in sys.modules"
    )
    printed = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    assert all(command in printed for command in COMMANDS)


def printed_help(capsys, command):
    with pytest.raises(SystemExit, match="0"):
        main(command.split())
    return capsys.readouterr().out


def flags_in(text):
    return list(dict.fromkeys(re.findall(r"--([a-z][a-z0-9-]*)", text)))


@pytest.mark.parametrize("family", METHODS.families)
def test_the_longest_help_in_a_family_is_short_and_says_how_to_see_the_rest(capsys, family):
    method = max(METHODS.families[family], key=lambda name: len(groups_of(METHODS[name].Config)[None]))
    printed = printed_help(capsys, f"train {method} --help")
    assert len(flags_in(printed)) <= 30
    assert {"out", "steps"} <= set(flags_in(printed))
    assert "--help-all" in printed


def test_help_starts_with_the_methods_flags_and_includes_what_it_needs(capsys):
    printed = printed_help(capsys, "train divdis --help")
    assert flags_in(printed)[:5] == ["help-all", "help", "heads", "mi-weight", "prior-weight"]
    assert printed.index("divdis options") < printed.index("--heads")
    assert len(flags_in(printed)) <= 30
    assert "exposure" not in flags_in(printed)
    assert "exposure" in flags_in(printed_help(capsys, "train outlier-exposure --help"))


@pytest.mark.parametrize("method", ["smerl", "iql", "divdis", "style-gan"])
def test_the_full_help_has_every_setting(capsys, method):
    flags = {flag.replace("-", "_") for flag in flags_in(printed_help(capsys, f"train {method} --help-all"))}
    assert set(setting_names(method)) - {"shifts", "shift_options"} <= flags


def test_groups_keep_their_order_and_leave_a_methods_fields_to_it():
    groups = groups_of(METHODS["divdis"].Config)
    assert list(groups.pop(None)) == ["heads", "mi_weight", "prior_weight", "jitter", "slowdown", "checkpoint"]
    assert list(groups)[:3] == ["optimisation", "model", "pretrained encoder"]
    assert groups["warm start"] == {"start_from": False, "freeze_trunk": False}


def test_help_shows_the_problems_defaults(capsys):
    assert "0.003" in printed_help(capsys, "train erm --data toy --help")


def test_a_misspelt_flag_gets_a_suggestion_even_if_help_hides_it(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["train", "divdis", "--data", "toy", "--out", "run", "--weight-decy", "1"])
    assert "--weight-decay" in capsys.readouterr().err


def test_a_users_generator_trains_with_its_own_flags(tmp_path, capsys):
    (tmp_path / "my_gans.py").write_text(
        "from dataclasses import dataclass\n"
        "from smerl.classifiers.generators.style_gan import StyleGan\n"
        "class MyGan(StyleGan):\n"
        "    @dataclass(frozen=True, kw_only=True)\n"
        "    class Config(StyleGan.Config):\n"
        "        glow: float = 0.1\n"
    )
    np.savez("images.npz", x=np.random.default_rng(0).integers(0, 255, (40, 1, 8, 8), np.uint8), y=np.arange(40) % 2)
    assert (
        main(
            [
                "train",
                "my_gans:MyGan",
                "--data",
                "images.npz",
                "--out",
                "run",
                "--steps",
                "1",
                "--width",
                "2",
                "--glow",
                "0.5",
            ]
        )
        == 0
    )
    assert smerl.load("run", allow=["my_gans"]).config.glow == 0.5
    assert "samples.png" in capsys.readouterr().out


def test_list_names_everything_by_family_within_the_terminal(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    assert main(["list"]) == 0
    printed = capsys.readouterr().out
    assert all(name in printed for name in [*METHODS, *METHODS.families, CHEETAH, "friction", "contenders", "kmnist"])
    assert max(map(len, printed.splitlines())) <= 80
    for name, piece in [*METHODS.items(), *DETECTORS.items()]:
        assert f"{name} {piece.__doc__.splitlines()[0]}" in " ".join(printed.split())


def test_list_gives_each_tasks_default_levels(capsys):
    assert main(["list", "shifts"]) == 0
    assert "push * 100, 200, 300, 350, 400 (force, N)" in " ".join(capsys.readouterr().out.split())
    assert main(["list", "shfts"]) == 2


@pytest.mark.parametrize(("reference", "words"), [("-1", "was MISSED: 3 of 3"), ("-5000", "was met")])
def test_train_says_whether_the_constraint_was_met(capsys, reference, words):
    flags = f"--steps 400 --latents 3 --hidden 8 8 --reference {reference}".split()
    assert main(["train", "smerl", "--task", POINT, "--out", "run", *flags]) == 0
    printed = capsys.readouterr().out
    assert words in printed
    assert "Distinctness" in printed
    assert len(smerl.load("run")) == 3


def test_evaluate_and_report_print_the_same_table(runs, tmp_path, capsys):
    shifts = ["--shift", "obstacle=0.5,1", "--shift", "motor=20", "--shift-option", "motor.motors=y"]
    assert main(["evaluate", str(runs["sac"]), str(runs["smerl"]), *shifts, "--episodes", "2", "--out", "out"]) == 0
    printed = capsys.readouterr().out
    assert "oracle" in printed
    assert {row.level for row in read_results(tmp_path / "out" / "results.csv")} == {0, 0.5, 1, 20}
    assert main(["report", "out"]) == 0
    assert capsys.readouterr().out == printed


def test_a_selection_by_hand_survives_typos_and_a_break(runs, monkeypatch, capsys):
    command = ["select", str(runs["smerl"]), "--by-hand", "--budget", "7", "--out", "chosen"]
    monkeypatch.setattr("sys.stdin", io.StringIO("-300\noops\nnan\n-310\n-80\n"))
    assert main(command) == 2
    assert capsys.readouterr().out.count("not a number") == 2
    monkeypatch.setattr("sys.stdin", io.StringIO("-320\n-330\n-81\n-305\n"))
    assert main(command) == 0
    assert "Candidate 2 averaged -80.5, but 7 episodes do not show" in capsys.readouterr().out
    assert smerl.load("chosen").latents == (2,)


@pytest.mark.usefixtures("shared_kernels")
def test_the_demo_trains_in_both_domains_and_reports(tmp_path, capsys, monkeypatch):
    filmed = []
    monkeypatch.setattr(smerl, "render", lambda runs, **_: filmed.extend(runs), raising=False)
    assert main(["demo", "--steps", "400", "--out", "demo"]) == 0
    assert (filmed[0].name, len(filmed[1])) == ("sac", 1)
    rows = read_results(tmp_path / "demo" / "results.csv")
    assert {row.method for row in rows} == {"sac", "smerl", "repertoire", "erm", "divdis"}
    assert {row.shift for row in rows} == {"none", "dead-leg", "correlation"}
    assert (tmp_path / "demo" / "report.html").exists()
    assert "report.html" in capsys.readouterr().out


NO_GPU = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("trian", "Did you mean 'train'"),
        (f"train --task {POINT}", "Name the method first"),
        (f"train smrl --task {POINT}", "Did you mean 'smerl'"),
        (f"train nowhere:Method --task {POINT}", "No module named 'nowhere'"),
        (f"train os:getcwd --task {POINT}", "not a subclass"),
        ("train sac --task HalfCheetahGoal", f"Did you mean '{CHEETAH}'"),
        ("train sac --task nowhere:Task-v0", "No module named 'nowhere'"),
        ("train sac --task CartPole-v1", "needs continuous actions"),
        (f"train sac --task {POINT} --steps 0", "steps must be"),
        (f"train sac --task {POINT} --gamma 2", "gamma must be"),
        (f"train sac --task {POINT} --seed -1", "seed must be"),
        (f"train sac --task {POINT} --device gpu", "Unknown device"),
        pytest.param(f"train sac --task {POINT} --device cuda", "no CUDA GPU", marks=NO_GPU),
        (f"train smerl --task {POINT} --reference nowhere", "nowhere is not a run"),
        (f"train smerl --task {POINT} --warmup 0", "give a reference"),
        ("demo --steps -5", "steps must be"),
        ("evaluate nowhere", "no such folder"),
        ("evaluate RUN --shift obstcle=1", "Did you mean 'obstacle'"),
        ("evaluate RUN --shift obstacle=tall", "not 'tall'"),
        ("evaluate RUN --shift obstacle=", "no levels"),
        ("evaluate RUN --shift motor=2.5", "whole number"),
        ("evaluate RUN --shift-option motor.motors=z", "Unknown motor 'z'"),
        ("evaluate RUN --shift-option motor.motor=0", "Did you mean 'motors'"),
        ("evaluate RUN --budget -3", "budget must be"),
        ("evaluate RUN --budget 4", "cannot try each of 5"),
        ("evaluate RUN --selector eqal", "Did you mean 'equal'"),
        (f"evaluate RUN --task {CHEETAH}", "does not fit"),
        ("select RUN --shift motor=5,10", "exactly one level"),
        ("select RUN --shift motor=5 --by-hand", "no simulated shift"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(runs, tmp_path, capsys, command, message):
    words = [str(runs["smerl"]) if word == "RUN" else word for word in command.split()]
    assert main([*words, "--out", "out"]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(tmp_path.iterdir())
