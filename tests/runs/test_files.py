import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from smerl import InputError
from smerl.runs.files import read_arrays, replacing, without_folders, write_arrays, write_text, writing_to


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    with pytest.raises(OSError, match="disk full"), replacing(path) as scratch:
        scratch.write_text("half")
        raise OSError("disk full")
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("file", "old")]


@given(place=st.floats(0, 1, exclude_max=True), bit=st.integers(0, 7), cut=st.booleans())
def test_a_flipped_bit_or_a_cut_anywhere_is_noticed(tmp_path_factory, place, bit, cut):
    path = tmp_path_factory.getbasetemp() / "arrays.safetensors"
    write_arrays(path, {"a": np.arange(20.0).reshape(4, 5).T, "b": np.int32(3)}, {"step": 7})
    arrays, notes = read_arrays(path)
    assert (arrays["a"][1, 0], arrays["b"].shape, notes) == (1, (), {"step": 7})
    data = bytearray(path.read_bytes())
    at = int(place * len(data))
    data[at] ^= 1 << bit
    path.write_bytes(data[:at] if cut else data)
    with pytest.raises(InputError, match="is damaged"):
        read_arrays(path)


def test_two_writers_cannot_hold_one_folder(tmp_path):
    with writing_to(tmp_path, "marker"), pytest.raises(InputError, match="Another process"), writing_to(tmp_path, "m"):
        pass


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "thesis.tex").write_text("x")
    with pytest.raises(InputError, match="holds other files"), writing_to(tmp_path, "run.json"):
        pass
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_arrays_are_as_readable_to_others_as_any_file(tmp_path):
    write_arrays(tmp_path / "arrays", {"a": np.zeros(1)})
    (tmp_path / "text").write_text("x")
    assert (tmp_path / "arrays").stat().st_mode == (tmp_path / "text").stat().st_mode


@pytest.mark.parametrize("marker", ["run.json", "study.json", "evaluation.json", "merged.json", "export.json"])
@pytest.mark.parametrize("content", ['{"mine": 1}', '{"request": "a pony"}', "[]", "notes"])
def test_a_users_file_with_our_markers_name_does_not_make_the_folder_ours(tmp_path, marker, content):
    (tmp_path / marker).write_text(content)
    with pytest.raises(InputError, match=marker), writing_to(tmp_path, marker):
        pass
    assert [path.name for path in tmp_path.iterdir()] == [marker]


def test_a_write_follows_no_link_and_keeps_a_private_file_private(tmp_path):
    (thesis := tmp_path / "thesis").write_text("mine")
    thesis.chmod(0o600)
    for link in ("table", ".table.partial"):
        (tmp_path / link).symlink_to(thesis)
    write_text(tmp_path / "table", "ours")
    assert (thesis.read_text(), (tmp_path / "table").read_text()) == ("mine", "ours")
    write_text(thesis, "new")
    assert thesis.stat().st_mode & 0o777 == 0o600


def test_text_that_is_handed_on_loses_this_machines_folders(tmp_path):
    (folder := tmp_path / "Ann Lee").mkdir()
    text = f"{folder}/a.csv, line 2: 1/2 of m/s, as in {folder}/b.csv / /nowhere/c"
    assert without_folders(text) == "a.csv, line 2: 1/2 of m/s, as in b.csv / /nowhere/c"
