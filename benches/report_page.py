"""How long the report's table of 20,000 features takes to open, sort and search in Chromium, in milliseconds."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import polyurn as pu

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from browser import browser

ACTIONS = {
    "sort by a number": "headings.find(one => one.textContent === 'log2_fold_change').click()",
    "sort by text": "headings[0].click()",
    "search": "box.value = 'gene 19'; box.dispatchEvent(new Event('input'))",
}


def main(features: int = 20_000) -> None:
    random = np.random.default_rng(0)
    samples = pl.DataFrame({"sample": list("abcdefgh"), "group": list("xxxxyyyy")})
    counts = random.poisson(random.lognormal(3, 1, (features, 8)))
    study = pu.Study(counts, samples, feature_ids=[f"gene {number}" for number in random.permutation(features)])
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, browser(Path(folder) / "profile") as page:
        path = pu.report(study, "group", method="linear").save(Path(folder) / "report.html")
        page.open(path)
        print(f"{features:,} rows, {path.stat().st_size / 1e6:.1f} MB\n\n- open: {page.value('performance.now()'):.0f}")
        page.value("table = document.querySelector('#table-abundance'); box = table.querySelector('input'); 0")
        page.value("headings = [...table.querySelectorAll('th')]; 0")
        for name, action in ACTIONS.items():
            # Asking for a height makes the browser lay out the new rows.
            taken = page.value(f"start = performance.now(); {action}; table.offsetHeight; performance.now() - start")
            print(f"- {name}: {taken:.0f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
