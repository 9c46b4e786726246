"""Goodness of fit: error rates on simulated counts, and speed against a loop over R's `MASS::fitdistr`.

Usage: python benches/goodness.py [nulls] [power] [speed]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import polyurn as pu
from polyurn.prepare.goodness import MODELS
from reporting import best_time, print_table, run_r
from studies import pool, roots


def simulated(model: str, means: np.ndarray, sizes: np.ndarray, seed: int, effect: float = 0) -> pu.Study:
    """Counts from a model, with these means and sample sizes, varied dispersions, and two groups."""
    random = np.random.default_rng([seed, MODELS.index(model)])
    shape, group = (len(means), len(sizes)), np.arange(len(sizes)) % 2
    spread = random.lognormal(0, 0.7, (len(means), 1))
    factors = {
        "poisson": np.ones(shape),
        "negative_binomial": random.gamma(1 / spread, spread, shape),
        "zero_inflated": random.gamma(3 / spread, spread / 3, shape) * (random.random(shape) > 0.3),
        "poisson_lognormal": random.lognormal(-spread, np.sqrt(2 * spread), shape),
    }[model]
    effects = np.exp(np.outer(random.normal(0, effect, len(means)), group))
    counts = random.poisson(factors * effects * np.outer(means, sizes / sizes.mean()))
    ids = [f"s{column}" for column in range(len(sizes))]
    table = pl.DataFrame({"feature": [f"f{row}" for row in range(len(means))], **dict(zip(ids, counts.T, strict=True))})
    return pu.Study(table, pl.DataFrame({"sample": ids, "size": sizes, "group": np.array(["a", "b"])[group]}))


def like(study: pu.Study, model: str, features: int, samples: int, effect: float = 0) -> pu.Study:
    """With the means and depths of a real study."""
    means = study.filter_features(min_prevalence=0.1).to_numpy().mean(axis=1)
    return simulated(model, np.random.default_rng(0).choice(means, features), study.depths[:samples], 0, effect)


def nulls() -> None:
    settings = [
        ("roots, 86 samples", roots(), 86, None, "size"),
        ("oral, 38 samples, two groups", pool("oral"), 38, "group", "size"),
        ("marine, 12 samples, two groups", pool("marine"), 12, "group", "size"),
        ("marine, 34 samples, estimated sizes", pool("marine"), 34, None, "median_ratio"),
    ]
    rows = []
    for name, source, samples, formula, normalization in settings:
        row = {"p ≤ 0.05 / p ≤ 0.5 / zeros' p ≤ 0.05": name}
        for model in MODELS:
            study = like(source, model, 2000, samples, effect=float(formula is not None))
            fit = pu.goodness_of_fit(study, formula, models=model, normalization=normalization, simulations=39)
            p_values, zeros = fit.values(model, "p_value"), fit.values(model, "p_zeros")
            row[model] = f"{(p_values <= 0.05).mean():.3f} / {(p_values <= 0.5).mean():.2f}"
            row[model] += "" if model == "zero_inflated" else f" / {(zeros <= 0.05).mean():.3f}"
        rows.append(row)
    print_table(pl.DataFrame(rows))


def power() -> None:
    rows = []
    for truth in MODELS:
        study = simulated(truth, np.full(300, 50), roots().depths, 0)
        fit = pu.goodness_of_fit(study, normalization="size", simulations=39).models
        best = fit["best_aic"][MODELS.index(truth)]
        rows.append({"counts from": truth, **dict(fit.select("model", "p_below_5_percent").rows()), "AIC right": best})
    print_table(pl.DataFrame(rows))


def speed() -> None:
    """Every fourteenth feature of the roots table is timed here, and every seventieth in R."""
    whole = roots()
    sized = pu.Study(
        whole.counts,
        pl.DataFrame({"sample": whole.sample_ids, "size": pu.size_factors(whole, "median_ratio").to_numpy()}),
    )
    part = sized.filter_features(ids=whole.feature_ids[::14])
    with tempfile.TemporaryDirectory() as folder:
        whole.counts.gather_every(70).write_csv(Path(folder) / "counts.tsv", separator="\t")
        peer = run_r("fitdistr.R", Path(folder) / "counts.tsv", 50)[0] * 1000 * whole.shape[0]
    runs: dict[str, dict[str, object]] = {
        "negative binomial, 1,000 simulations, 1 thread": {"models": MODELS[1], "stop_early": False, "threads": 1},
        "negative binomial, 1,000 simulations": {"models": MODELS[1], "stop_early": False},
        "four models, 1,000 simulations": {"stop_early": False},
        "four models, stopping early (the default)": {},
    }
    rows = [{"run": "fitdistr, negative binomial, 1,000 simulations", "seconds": peer, "times faster": 1.0}]
    for name, options in runs.items():
        seconds = best_time(lambda options=options: pu.goodness_of_fit(part, normalization="size", **options), 1)
        seconds *= whole.shape[0] / part.shape[0]
        rows.append({"run": name, "seconds": seconds, "times faster": peer / seconds})
    print_table(pl.DataFrame(rows))


if __name__ == "__main__":
    for part in sys.argv[1:] or ["nulls", "power", "speed"]:
        {"nulls": nulls, "power": power, "speed": speed}[part]()
