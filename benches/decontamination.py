"""Decontamination: what is kept and removed where the truth is known, and speed.

Usage: python benches/decontamination.py [real] [mixtures] [heavy] [groups] [speed]
"""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import polyurn as pu
from calibration.others import CONTAMINATED, comparable, rejects, unevenly_contaminated
from calibration.sources import Real
from contaminated import IS_CONTROL, ORAL, REAGENT, STANDARD, Known, blanks, by_genus, mixed, muclite, specimens
from reporting import best_time, print_table, run_r
from studies import load

METHODS = ("mixture", "barbi", "prevalence")
SOURCES = ("oral", "roots", "antibiotics", "twins", "vaginal_preterm")


def outcomes(cases: list[Known], **options: str) -> dict[str, str]:
    """For each method, the mean percentages of true reads kept and of contaminant reads removed."""
    row = {}
    for method in METHODS:
        found = [case.outcome(pu.decontaminate(case.study, IS_CONTROL, method=method, **options)) for case in cases]
        kept, removed = 100 * np.mean(found, axis=0)
        row[method] = f"{kept:.2f} / {removed:.0f}" if cases[0].contaminant.any() else f"{kept:.2f}"
    return row


def real() -> None:
    zymo, oral = by_genus(load("zymo_dilution"), STANDARD), by_genus(muclite(), ORAL, REAGENT)
    rows = [
        {"study": "zymo_dilution", **outcomes([zymo])},
        {"study": "muclite", **outcomes([oral])},
        {"study": "muclite, by plate", **outcomes([oral], batch="PlateNumber")},
    ]
    print_table(pl.DataFrame(rows))
    print("Suspect controls of zymo_dilution:", pu.decontaminate(zymo.study, IS_CONTROL).suspect_controls)
    samples = pu.decontaminate(oral.study, IS_CONTROL).samples.join(oral.study.samples, on="sample").filter(~IS_CONTROL)
    agreement = samples.select(pl.corr("contaminated_share", "quant_reading", method="spearman")).item()
    print(f"Rank correlation of muclite's contaminated shares with its DNA concentrations: {agreement:.2f}\n")


def coverage(case: Known, clean: pu.Decontamination) -> float:
    """How often the interval of a cell that holds contaminant reads includes its true reads."""
    cells = clean.intervals().drop_nulls("lower")
    place = tuple(cells[name].str.slice(1).cast(pl.Int64).to_numpy() for name in ("feature", "sample"))
    inside = (cells["lower"].to_numpy() <= case.true[place]) & (case.true[place] <= cells["upper"].to_numpy())
    return float(inside[(case.contaminant[place] > 0) & (cells["contaminant"].to_numpy() > 0)].mean())


def mixtures() -> None:
    graded = np.geomspace(0.001, 0.7, 24)
    designs = {
        "none": (np.zeros(24), [0.0] * 4),
        "0.1% to 70%": (graded, [0.0] * 4),
        "0.1% to 70%, leaks of 2%, 40% and 100%": (graded, [0, 0.02, 0.4, 1, 0]),
        "0.1% to 70%, one control": (graded, [0.0]),
        "all 20%": (np.full(24, 0.2), [0.0] * 4),
        "all 80%": (np.full(24, 0.8), [0.0] * 4),
        "none, the controls are specimens": (np.zeros(24), [1.0] * 3),
    }
    sources = [specimens(name) for name in SOURCES]
    rows = []
    for kit in ("muclite", "zymo"):
        blank = blanks(kit)
        for name, (shares, leaks) in designs.items():
            cases = [mixed(source, blank, shares, leaks, seed) for source in sources for seed in range(100, 104)]
            cleaned = [pu.decontaminate(case.study, IS_CONTROL) for case in cases]
            errors = [one.samples["contaminated_share"].drop_nulls().to_numpy() - shares for one in cleaned]
            flags = np.array([[f"c{n}" in one.suspect_controls for n in range(len(leaks))] for one in cleaned])
            covered = [coverage(*pair) for pair in zip(cases, cleaned, strict=True) if 0 < shares.mean() < 0.5]
            rows.append({
                "blanks": kit,
                "contaminated": name,
                **outcomes(cases),
                "share's error": np.abs(errors).mean(),
                "controls judged right": (flags == (np.array(leaks) >= 0.2)).mean(),
                "coverage": np.mean(covered) if covered else None,
            })  # fmt: skip
    print_table(pl.DataFrame(rows))


def heavy() -> None:
    """What is reported of specimens that are 80% contaminant, by the number of blanks."""
    sources, rows = [specimens(name) for name in SOURCES], []
    for kit, count in [
        ("muclite", 1),
        ("muclite", 2),
        ("muclite", 4),
        ("muclite", 12),
        *(("zymo", n) for n in (1, 2, 4)),
    ]:
        blank, found = blanks(kit), []
        for seed, source in enumerate(sources * 8, 5000):
            study = mixed(source, blank, np.full(24, 0.8), [0.0] * count, seed).study
            with warnings.catch_warnings(record=True, action="always") as caught:
                found.append((pu.decontaminate(study, IS_CONTROL).samples["contaminated_share"].median(), bool(caught)))
        shares, warned = np.transpose(found)
        rows.append({
            "blanks": f"{count} of {kit}",
            "median fraction": np.median(shares),
            "above half": f"{np.mean(shares > 0.5):.0%}",
            "below half, with no warning": f"{np.mean((shares <= 0.5) & (warned == 0)):.0%}",
        })  # fmt: skip
    print_table(pl.DataFrame(rows))


def groups(runs: int = 100) -> None:
    """How often PERMANOVA tells apart groups that differ in contamination, without and with a real effect."""

    def rejections(study: pu.Study) -> list[bool]:
        clean = pu.decontaminate(study, IS_CONTROL)
        whole = clean.study.filter_samples(min_depth=1)
        unadjusted = pu.Study(whole.counts, whole.samples.drop("log_contamination"))
        return [rejects(unadjusted), rejects(whole, "~ log_contamination + group"), rejects(comparable(clean))]

    rows = []
    for name, design in CONTAMINATED.items():
        if name.endswith(("both groups", "15% contaminant", "40%, not overlapping")):
            pairs = (unevenly_contaminated(Real(), np.random.default_rng(run), **design) for run in range(runs))
            null, power = np.mean([[rejections(study) for study in pair] for pair in pairs], axis=0)
            cells = [f"{a:.0%} / {b:.0%}" for a, b in zip(null, power, strict=True)]
            rows.append({"design": name, **dict(zip(("not adjusted", "covariate", "default"), cells, strict=True))})
    print_table(pl.DataFrame(rows))


def speed() -> None:
    oral = muclite()
    order = oral.samples.sort(IS_CONTROL, maintain_order=True)["sample"]
    with tempfile.TemporaryDirectory() as folder:
        oral.counts.select("feature", *order).write_csv(Path(folder) / "counts.tsv", separator="\t")
        peer, *scores = run_r("prevalence.R", Path(folder) / "counts.tsv", oral.samples.filter(IS_CONTROL).height)
    own = pu.decontaminate(oral, IS_CONTROL, method="prevalence").features["score"].to_numpy()
    print(f"Prevalence scores take R {peer:.2f} s, and differ by at most {np.nanmax(np.abs(own - scores)):.1g}\n")

    # Ten copies of each sample, under new names.
    copies = [oral.counts.drop("feature").rename(lambda name, copy=copy: f"{name}_{copy}") for copy in range(10)]
    counts = pl.DataFrame([oral.counts["feature"], *(column for copy in copies for column in copy)])
    large = pu.Study(counts, pl.DataFrame({"sample": counts.columns[1:], "kind": oral.samples["kind"].to_list() * 10}))
    rows = []
    for name, study in {"zymo_dilution": load("zymo_dilution"), "muclite": oral, "muclite × 10": large}.items():
        times = {one: best_time(lambda s=study, m=one: pu.decontaminate(s, IS_CONTROL, method=m)) for one in METHODS}
        rows.append({"seconds": name, **times})
    print_table(pl.DataFrame(rows))


if __name__ == "__main__":
    warnings.simplefilter("ignore", pu.ControlWarning)
    for part in sys.argv[1:] or ["real", "mixtures", "heavy", "groups", "speed"]:
        {"real": real, "mixtures": mixtures, "heavy": heavy, "groups": groups, "speed": speed}[part]()
