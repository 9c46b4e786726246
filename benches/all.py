"""Runs the benchmarks again and puts their output into docs/benchmarks.md. All of them take several hours.

Usage: python benches/all.py [SCRIPT ...]
"""

import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "benchmarks.md"
# A comment names a script and its arguments, and the script's output stands between that and the closing one.
BLOCK = re.compile(r"^<!-- (\w+\.py[^>]*) -->\n.*?^<!-- end -->$", re.DOTALL | re.MULTILINE)


def main(scripts: list[str]) -> None:
    for block in BLOCK.finditer(PAGE.read_text(encoding="utf-8")):
        script, *arguments = block[1].split()
        if script in scripts or not scripts:
            run = subprocess.run(
                [sys.executable, HERE / script, *arguments], check=True, stdout=subprocess.PIPE, encoding="utf-8"
            )
            fresh = f"<!-- {block[1]} -->\n\n{run.stdout.strip()}\n\n<!-- end -->"
            PAGE.write_text(PAGE.read_text(encoding="utf-8").replace(block[0], fresh), encoding="utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
