"""Set up .venv, and then run the example or the tests. It needs only Python 3.11 or later.

python3 launch/bootstrap.py example [SWEEP OPTIONS]
python3 launch/bootstrap.py test [PYTEST OPTIONS]
python3 launch/bootstrap.py install
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENT = ROOT / ".venv"
PYTHON = str(ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python"))
TASKS = {
    "example": (".", [str(ROOT / "launch" / "sweep.py")]),
    "test": (".[dev]", ["-m", "pytest"]),
    "install": (".[dev]", ["-c", "import cct"]),
}


def install(requirement: str) -> None:
    """Does nothing, and needs no network, once this requirement of this project is in place."""
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + requirement.encode())
    stamp = ENVIRONMENT / f"installed-{wanted.hexdigest()[:16]}"
    if stamp.exists():
        return
    if not Path(PYTHON).exists():
        venv.create(ENVIRONMENT, with_pip=True)
    if subprocess.call([PYTHON, "-m", "pip", "install", "--editable", requirement], cwd=ROOT):
        sys.exit("pip could not install cct. Its message above says why.")
    stamp.touch()


def main(arguments: list[str]) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 - any Python may run this file
        sys.exit("cct needs Python 3.11 or later.")
    if not arguments or arguments[0] not in TASKS:
        sys.exit(__doc__)
    requirement, command = TASKS[arguments[0]]
    install(requirement)
    if arguments[0] == "test":
        os.chdir(ROOT)
    os.execv(PYTHON, [PYTHON, *command, *arguments[1:]])


if __name__ == "__main__":
    main(sys.argv[1:])
