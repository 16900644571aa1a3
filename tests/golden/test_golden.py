"""A change that is not meant to alter results leaves every file of every kind of run as it was."""

import json
from pathlib import Path

import pytest
from golden.workflows import RECORDED, WORKFLOWS, arithmetic, run_workflow


@pytest.mark.parametrize("name", WORKFLOWS)
def test_a_workflow_writes_what_was_recorded(name):
    recorded, files = json.loads(RECORDED.read_bytes())[name], run_workflow(name)
    if recorded["arithmetic"] == arithmetic():
        assert files == recorded["files"]
        return
    assert {Path(path).name for path in files} == {Path(path).name for path in recorded["files"]}
    pytest.skip("The same files were written. Their contents were recorded where floating point rounds otherwise.")
