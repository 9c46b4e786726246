import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"


def run(script, folder):
    command = [sys.executable, "-X", "utf8", EXAMPLES / f"{script}.py", folder, "--quick"]
    return subprocess.run(command, capture_output=True, encoding="utf-8", check=False)


def printed(script, folder):
    """The published figure and ours, by each row's label. Of a label that repeats, the first is kept."""
    done = run(script, folder)
    assert (done.returncode, done.stderr) == (0, "")
    rows = [re.split(r" {3,}", line.strip()) for line in done.stdout.splitlines()]
    return {row[0]: row[1:] for row in reversed(rows) if len(row) == 3}


def numbers(text):
    return [float(number) for number in re.findall(r"[-+]?[\d.]+(?:e-\d+)?", text.replace(",", "").split("±")[0])]


def test_the_dirtygenes_p_values_are_the_published_ones(data):
    rows = printed("shaw_dirtygenes", data)
    for name in ("soil_arg", "soil_bac", "sheep_arg", "sheep_bac"):
        published, ours = rows[f"{name}: χ² p"]
        assert ours == published
        # Three standard errors of the difference between two simulations.
        for label, tolerance in (("permutation p", 0.03), ("the paper's test", 0.07)):
            published, ours = map(numbers, rows[f"{name}: {label}"])
            assert ours == pytest.approx(published, abs=tolerance)


def test_the_roots_tables_and_ordinations_are_the_published_ones(data):
    rows = printed("jeganathan_holmes", data)
    outliers = [label for label in rows if label.startswith("outlying plant")]
    assert len(outliers) == 5
    for label in ("features for most analyses", "features for the Bayesian ordination", "inertia on two axes of CA"):
        assert rows[label][1] == rows[label][0]
    assert {rows[label][1] for label in outliers} == {"Centaurea solstitialis"}
    assert numbers(rows["Bayesian ordination, first axis"][1]) == pytest.approx([12.4], abs=0.2)
    assert numbers(rows["with switching"][1]) < numbers(rows["without switching"][1])
    # The paper's three are DESeq2's, which finds as many under permuted labels (docs/papers.md).
    assert rows["topics that differ between O and M"] == rows["the same, by the paper's recipe"] == ["3", "0"]


def test_jonsson_s_strongest_relations_hold_on_other_tables(data):
    rows = printed("jonsson", data)
    ours = {label: numbers(cells[1]) for label, cells in rows.items()}
    assert all(high > 50 * low for low, high in zip(ours["lower decile"], ours["upper decile"], strict=True))
    assert min(ours["Spearman's correlation between tables"]) >= 0.5
    assert "biosynthetic process" in rows["steady genes' first terms"][1]
    assert ours["common over poisson"][0] > 0.1
    assert ours["false in the top tenth: poisson"] > ours["false in the top tenth: flat"]


def test_a_folder_without_the_data_is_named(tmp_path):
    done = run("shaw_dirtygenes", tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith(f"error: {tmp_path} lacks compositions/soil_arg.csv")
