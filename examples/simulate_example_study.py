"""Simulates the example study that ships with the package.

Usage: python examples/simulate_example_study.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl

FEATURES, SAMPLES, CHANGED = 300, 16, 30


def main(folder: Path) -> None:
    random = np.random.default_rng(0)
    treated, late = np.arange(SAMPLES) >= SAMPLES // 2, np.arange(SAMPLES) % 2
    log2_changes = np.zeros(FEATURES)
    changed = random.choice(FEATURES, CHANGED, replace=False)
    log2_changes[changed] = np.round(random.choice([-1, 1], CHANGED) * random.uniform(1, 3.5, CHANGED), 2)

    baseline = random.normal(0, 1.8, FEATURES)
    sigma = np.exp(random.normal(-0.6 - 0.12 * baseline, 0.3))
    batch_effects = random.normal(0, 1, FEATURES) * (random.random(FEATURES) < 0.1)
    means = baseline[:, None] + np.outer(np.log(2) * log2_changes, treated) + np.outer(batch_effects, late)
    abundances = np.exp(random.normal(means, sigma[:, None]))
    counts = random.poisson(abundances / abundances.sum(axis=0) * random.lognormal(np.log(40_000), 0.4, SAMPLES))

    features = [f"sim_{number:03}" for number in range(1, FEATURES + 1)]
    samples = [f"S{number:02}" for number in range(1, SAMPLES + 1)]
    tables = {
        "counts": {"feature": features, **dict(zip(samples, counts.T, strict=True))},
        "samples": {
            "sample": samples,
            "group": np.where(treated, "treated", "control"),
            "batch": np.where(late, "late", "early"),
        },
        "taxonomy": {
            "feature": features,
            "Family": [f"Simulated family {number % 8 + 1}" for number in range(FEATURES)],
            "Genus": [f"Simulated genus {number % 40 + 1}" for number in range(FEATURES)],
            "true_log2_fold_change": log2_changes,
        },
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, columns in tables.items():
        text = pl.DataFrame(columns).write_csv(separator="\t")
        (folder / f"{name}.tsv").write_text(f"# Simulated data, not from any real study\n{text}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
