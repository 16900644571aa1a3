"""The working folder and the console that a command finds itself in."""

import io
import sys
from importlib import import_module
from pathlib import Path

import gymnasium as gym
import pytest

from smerl import imports
from smerl.cli import COMMANDS, main
from smerl.envs.making import make_env
from smerl.registry import resolve


@pytest.fixture
def folders(monkeypatch):
    monkeypatch.setattr(imports._FINDER, "folders", [])
    monkeypatch.setattr(imports._FINDER, "named", set())
    files = {
        "received/own_optional.py": "open('imported', 'w').close()",
        "study/own_optional_too.py": "open('imported', 'w').close()",
        "installed/own_library.py": "import importlib.util\nFOUND = importlib.util.find_spec('own_optional_too')\n"
        "try:\n    import own_optional_too\nexcept ImportError:\n    pass",
        "study/own_named.py": "import gymnasium, own_library\ngymnasium.register('Own-v0', 'own_entry:Env')\n"
        "def late():\n    from own_parts.inner import VALUE\n    return VALUE\n"
        "try:\n    import own_optional\nexcept ImportError:\n    pass",
        "study/own_parts/inner.py": "from own_deeper import VALUE",
        "study/own_deeper.py": "VALUE = 7",
        "study/own_entry.py": "from gymnasium.envs.classic_control import PendulumEnv as Env",
    }
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.syspath_prepend(Path("installed").resolve())
    imports.search_in("received", "study")
    yield
    gym.registry.pop("Own-v0", None)
    for name in [name for name in sys.modules if name.startswith("own_")]:
        del sys.modules[name]


def test_a_folder_serves_named_modules_and_their_own_imports_and_nothing_else(folders):
    with pytest.raises(ImportError):
        import_module("own_named")
    assert resolve("method", "own_named:late")() == 7
    make_env("own_named:Own-v0").close()
    assert sys.modules["own_library"].FOUND is None and not Path("imported").exists()


def test_a_command_does_not_put_the_working_folder_on_the_path(capsys):
    before = list(sys.path)
    main(["report", "nowhere"])
    assert sys.path == before


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_help_tables_and_errors_survive_a_narrow_console(monkeypatch, encoding):
    from made_up_results import control_rows

    from smerl.harness.results import write_results

    monkeypatch.setattr("smerl.harness.report.drawing.Chart.svg", lambda chart: "")
    for name in ("stdout", "stderr"):
        monkeypatch.setattr(sys, name, io.TextIOWrapper(io.BytesIO(), encoding, write_through=True))
    write_results(Path("results.csv"), control_rows("sac", [1, 2]) + control_rows("łazik", [3, 4]))
    assert (main(["report", "."]), main(["report", "łódź"])) == (0, 2)
    for command in COMMANDS.keys() - {"train"}:
        with pytest.raises(SystemExit, match="0"):
            main([command, "--help"])
    printed, errors = (stream.buffer.getvalue().decode(encoding) for stream in (sys.stdout, sys.stderr))
    assert "- sac" in printed and r"\u0142azik" in printed and r"\u0142" in errors
