"""Small studies for the tests."""

import numpy as np
import polars as pl
import polyurn as pu

# Simulations change some features and leave the others alone, which is the truth that the centred question asks for.
CENTRED = {"normalization": "median_ratio", "center": True}


def study_of(counts, **columns):
    """Features f0, f1, … in samples s0, s1, …, with these columns in the sample table."""
    counts = np.asarray(counts)
    samples = [f"s{column}" for column in range(counts.shape[1])]
    features = [f"f{row}" for row in range(len(counts))]
    frame = pl.DataFrame({"feature": features, **dict(zip(samples, counts.T, strict=True))})
    return pu.Study(frame, pl.DataFrame({"sample": samples, **columns}))


def simulate(effects, seed=0, sigma=0.5, mean=3.5, **columns):
    """Poisson-lognormal counts whose natural-log means differ from sample to sample by `effects`."""
    random = np.random.default_rng(seed)
    features, samples = np.shape(effects)
    sigmas = sigma * np.exp(random.normal(0, 0.3, (features, 1)))
    log_means = random.normal(mean, 1.2, (features, 1)) + random.normal(0, 0.3, samples) + effects
    return study_of(random.poisson(np.exp(random.normal(log_means, sigmas))), **columns)


def two_groups(features=60, size=6, changed=6, effect=2.0, **options):
    effects = np.zeros((features, 2 * size))
    effects[:changed, size:] = effect
    return simulate(effects, group=["a"] * size + ["b"] * size, **options)


def by_feature(table, term=None):
    """One term's rows in the order f0, f1, …"""
    rows = table if term is None else table.filter(pl.col("term") == term)
    return rows.sort(pl.col("feature").str.slice(1).cast(pl.Int64))
