"""Runs the main job with the polyurn that is installed in this environment, from the shell and from Python."""

import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import polyurn as pu

package = Path(pu.__file__).parent
assert package.is_relative_to(sys.prefix), f"polyurn comes from {package}, outside this environment"
assert (package / "py.typed").exists() and (package / "_core.pyi").exists(), "the type information is missing"

with tempfile.TemporaryDirectory() as folder:
    command = [Path(sysconfig.get_path("scripts"), "polyurn"), "abundance", package / "example"]
    options = ["--formula", "~ batch + group", "--out", folder]
    subprocess.run([*command, *options], check=True, stdout=subprocess.DEVNULL)
    written = pl.read_csv(Path(folder, "table.tsv"), separator="\t")
    assert list(Path(folder).glob("*.png")), "no plot was written"
    # The page's template, style and script are files that a wheel could leave out.
    pu.report(pu.example(), "group", Path(folder, "report.html"))

table = pu.differential_abundance(pu.example(), "~ batch + group").table
assert written["feature"].to_list() == table["feature"].to_list()
np.testing.assert_allclose(written["log2_fold_change"], table["log2_fold_change"], rtol=1e-4)
found = int((table["q_value"] <= 0.1).sum())
assert found > 0, "the example's changes were not found"
print(f"polyurn {pu.__version__} on Python {sys.version.split()[0]}: {found} discoveries")
