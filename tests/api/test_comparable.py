import json
import shutil
from pathlib import Path

import pytest
from PIL import Image
from tiny_studies import TABLE, in_process, study
from toys import POINT, QUICK

import smerl
from smerl.harness.folder import ResultsFolder
from smerl.harness.merging import merge_folders
from smerl.harness.report import write_report

STORED = Path(__file__).parents[1] / "stored"
NEW_TABLE = "x,y\n" + "".join(f"{n / 20 + 0.001:.3f},{n % 2}\n" for n in range(100))
WORLDS = {"shifts": {"motor": [5], "mass+motor@5": [2], "pgd": [0]}, "episodes": 1, "budget": 1, "progress": False}


@pytest.fixture(autouse=True)
def no_reports(monkeypatch):
    in_process(monkeypatch)


@pytest.fixture(scope="module")
def seeds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seeds")
    for seed in (0, 1):
        smerl.train("sac", task=POINT, out=folder / str(seed), seed=seed, steps=16, **QUICK)
    with pytest.MonkeyPatch.context() as patch:
        in_process(patch)
        smerl.evaluate(folder / "0", out=folder / "first", **WORLDS)
    return folder


def without_conditions(folder):
    """As results were saved before they had any."""
    details = json.loads(Path(folder, "details.json").read_text())
    for run in details["runs"]:
        run.pop("conditions", None)
    Path(folder, "details.json").write_text(json.dumps(details))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"shift_options": {"motor": {"motors": [1]}}, "shifts": {"motor": [5]}}, "options of motor"),
        ({"shift_options": {"motor": {"motors": [1]}}, "shifts": {"mass+motor@5": [2]}}, "options of motor"),
        ({"shift_options": {"pgd": {"steps": 2}}, "shifts": {"pgd": [0]}}, "options of pgd"),
        ({"episodes": 2, "shifts": {}}, r"episodes \(1 and 2\)"),
        ({"seed": 1, "shifts": {}}, "seeds"),
    ],
)
def test_worlds_of_one_name_that_differ_are_not_merged(seeds, change, cause):
    smerl.evaluate(seeds / "1", out="second", **WORLDS | change)
    merge_folders([seeds / "first"], "merged")
    for _ in ("with conditions", "from evaluation.json"):
        with pytest.raises(smerl.InputError, match=cause):
            merge_folders(["merged", "second"], "merged")
        without_conditions("second")


def test_options_of_a_world_that_one_folder_alone_has_do_not_stop_a_merge(seeds):
    own = {"shifts": {"motor": [5], "push": [9]}, "shift_options": {"push": {"start_step": 2}}}
    smerl.evaluate(seeds / "1", out="second", **WORLDS | own)
    merge_folders([seeds / "first", "second"], "both")
    assert len(ResultsFolder("both").read_details()) == 2


def test_other_data_under_one_name_is_neither_merged_nor_written_over(tmp_path):
    Path("train.csv").write_text(TABLE)
    (scored := tmp_path / "new.csv").write_text(NEW_TABLE + "\n,\n1,1\n")
    for seed in (0, 1):
        smerl.train("erm", data="train.csv", out=f"run{seed}", seed=seed, steps=2, hidden=[2], progress=False)
    smerl.evaluate(tmp_path / "run0", data=scored, out="first", progress=False)
    assert not any(str(tmp_path) in file.read_text() for file in Path("first").glob("*.json"))
    scored.write_text(NEW_TABLE.replace("1,", "2,") + "\n,\n1,1\n")
    with pytest.raises(smerl.InputError, match="--overwrite"):
        smerl.evaluate(tmp_path / "run0", data=scored, out="first", progress=False)
    smerl.evaluate("run1", data=scored, out="second", progress=False)
    with pytest.raises(smerl.InputError, match="different data, so their worlds named new"):
        merge_folders(["first", "second"], "both")


def test_a_study_evaluates_again_when_the_images_behind_a_table_change():
    def draw(folder, offset):
        Path(folder).mkdir(exist_ok=True)
        for n in range(30):
            Image.new("L", (8, 8), offset + n + 100 * (n % 2)).save(f"{folder}/{folder}{n}.bmp")
        Path(folder, "metadata.csv").write_text(
            "file_name,label\n" + "".join(f"{folder}{n}.bmp,{n % 2}\n" for n in range(30))
        )

    def jobs():
        text = '[[experiment]]\ndata = "old"\nevaluate_on = "new/metadata.csv"\nmethods = ["erm"]\nconfig.steps = 2\n'
        ran = smerl.run_study(study(text, start=""), out="out", device="cpu", progress=False).ran
        return [name.split()[0] for name in ran]

    draw("old", 0), draw("new", 30)
    assert jobs() == ["train", "evaluate"]
    draw("new", 60)
    assert jobs() == ["evaluate"]
    draw("old", 1)
    assert jobs() == ["train", "evaluate"]


def test_released_results_go_by_the_path_of_their_data():
    for name in "ab":
        request = Path(shutil.copytree(STORED / "format1-supervised/head-results", name), "evaluation.json")
        request.write_text(request.read_text().replace("new.csv", f"{name}/new.csv"))
    with pytest.raises(smerl.InputError, match="different data"):
        merge_folders(["a", "b"], "both")


def test_a_users_page_beside_the_results_is_kept():
    shutil.copytree(STORED / "format1/results", "results")
    Path("results/report.html").write_text("<title>My paper</title>")
    with pytest.raises(smerl.InputError, match="not written by smerl"):
        write_report("results")
