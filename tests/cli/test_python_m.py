import subprocess
import sys
from pathlib import Path


def test_python_m_imports_nothing_from_the_working_folder():
    for name in ("gymnasium", "numpy", "difflib"):
        Path(f"{name}.py").write_text("open('imported', 'w').close()")
    done = subprocess.run([sys.executable, "-m", "smerl", "--version"], capture_output=True, check=True)
    assert done.stdout.startswith(b"smerl ") and not Path("imported").exists()
