"""`cct sweep`, from a checkout: python launch/sweep.py [SPEC] [--out DIR] [--trials N] ..."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from cct.cli import app

if __name__ == "__main__":
    app(["sweep", *sys.argv[1:]], prog_name="cct")
