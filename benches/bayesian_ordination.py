"""The Bayesian ordination: the paper's figure, speed, memory, the coverage of simulated truth, and other studies.

Usage: python benches/bayesian_ordination.py [paper] [speed] [memory] [coverage] [studies]
"""

import resource
import subprocess
import sys
import time
import warnings

import numpy as np
import polars as pl
import polyurn as pu
from polyurn import _core
from polyurn.base.arrays import Floats, sparse, sparse_parts
from polyurn.base.running import Run
from reporting import best_time, print_table
from scipy.spatial.distance import pdist, squareform
from studies import load, roots

# Recorded on one core with 20 factors. That code stops on a singular matrix with 40.
AUTHORS_SWEEP_SECONDS = 0.030


def paper_table() -> pu.Study:
    return roots().filter_features(min_count=101, min_samples=8)


def from_the_prior(random: np.random.Generator, samples: int, features: int, factors: int) -> Floats:
    """Simulated compositions, samples × features, by the model as the paper writes it."""
    noise = 1 / random.gamma(1, 1 / 0.3)
    precisions = np.cumprod(random.gamma([3] + [4] * (factors - 1)))
    scores = random.standard_t(3, (samples, factors)) / np.sqrt(precisions)
    latent = random.normal(scores @ random.normal(size=(factors, features)), np.sqrt(noise))
    masses = random.beta(10 / features, 0.5 - 10 / features, features) * np.maximum(latent, 0) ** 2
    return np.asarray(masses / masses.sum(axis=1, keepdims=True))


def covered(truth: Floats, depth: int, random: np.random.Generator, **options: int) -> Floats:
    """The shares of samples whose true place is in their 50% and 95% regions, given simulated reads."""
    counts = random.multinomial(depth, truth / truth.sum(axis=1, keepdims=True))
    columns = {f"s{sample}": reads for sample, reads in enumerate(counts)}
    study = pu.Study(pl.DataFrame({"feature": [f"f{feature}" for feature in range(truth.shape[1])], **columns}))
    with warnings.catch_warnings(action="ignore", category=pu.ConvergenceWarning):
        fit = pu.bayesian_ordination(study, axes=2, **options)  # type: ignore[arg-type]
    distances = squareform(pdist(truth, "braycurtis"))
    return np.array([fit.covers(distances, level=level).mean() for level in (0.5, 0.95)])


def worst(fit: pu.BayesianOrdination) -> dict[str, float]:
    axes, eigenvalues = fit.mixing[:-3], fit.mixing[-3:]
    parts = {"places": axes, "eigenvalues": eigenvalues}
    ess = {f"least ESS, {name}": part["ess"].to_numpy().min() for name, part in parts.items()}
    return ess | {f"R-hat, {name}": f"{part['r_hat'].to_numpy().max():.3f}" for name, part in parts.items()}


def paper() -> None:
    study, rows = paper_table(), []
    centaurea = (study.samples["plant"] == "Centaurea solstitialis").to_numpy()
    for seed in range(5):
        fit = pu.bayesian_ordination(study, seed=seed)
        furthest = np.argsort(-np.linalg.norm(fit.to_numpy()[:, :2], axis=1))
        rows.append(
            {
                "seed": seed,
                "factors": fit.settings["factors"],
                "axes, %": ", ".join(f"{100 * share:.2f}" for share in fit.explained[:2]),
                "furthest out": ", ".join(study.sample_ids[sample] for sample in furthest[:3]),
                "of them Centaurea": int(centaurea[furthest[:3]].sum()),
                "least coverage": fit.regions()["coverage"].min(),
                **worst(fit),
            }
        )
    print_table(pl.DataFrame(rows))


def speed() -> None:
    table, rows = paper_table().to_sparse().T, []
    for factors, times in ((20, 1), (86, 1), (20, 100)):
        chain = _core.FactorChains(sparse_parts(sparse(table * times)), factors, 1, Run(threads=1))
        chain.advance(1, 300, Run(threads=1))
        seconds = best_time(lambda chain=chain: chain.advance(1, 500, Run(threads=1))) / 500  # type: ignore[misc]
        rows.append((factors, times, 1000 * seconds, AUTHORS_SWEEP_SECONDS / seconds if factors == 20 else None))
    print_table(pl.DataFrame(rows, schema=["factors", "counts ×", "a sweep, ms", "ratio to R"], orient="row"))
    study = paper_table()
    whole = best_time(lambda: pu.bayesian_ordination(study), 2)
    rarefied = best_time(lambda: pu.consensus_ordination(study), 2)
    print(f"The defaults take {whole:.2f} s, and a consensus of 200 rarefactions {rarefied:.2f} s.\n")


def memory() -> None:
    """The paper's run, in a process of its own: one chain of 50,000 sweeps, with 5,000 draws."""
    call = "print(pu.bayesian_ordination(paper_table(), sweeps=50_000, chains=1, draws=5000))"
    script = f"import sys; sys.path[:] = {sys.path}; from bayesian_ordination import paper_table, pu; {call}"
    subprocess.run([sys.executable, "-c", script], check=True)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    print(f"50,000 sweeps took at most {peak:,.0f} MB.\n")


def coverage() -> None:
    """Truth from the model's prior, and real compositions that the model knows nothing of."""
    random, rows = np.random.default_rng(0), []
    counts = load("hmp_gingival").filter_features(min_prevalence=0.5).to_numpy().T
    real = counts / counts.sum(axis=1, keepdims=True)
    sources = {
        "the prior": lambda: from_the_prior(random, 20, 120, 20),
        f"hmp_gingival, {real.shape[1]} features": lambda: random.permutation(real)[:20],
    }
    for name, source in sources.items():
        for depth in (100, 2000, 1_000_000):
            runs = np.array([covered(source(), depth, random, sweeps=600, chains=1, draws=450) for _ in range(30)])
            errors = runs.std(axis=0, ddof=1) / np.sqrt(len(runs))
            rows.append((name, depth, *(f"{a:.1%} ± {b:.1%}" for a, b in zip(runs.mean(axis=0), errors, strict=True))))
    print_table(pl.DataFrame(rows, schema=["truth", "reads", "in 50% regions", "in 95% regions"], orient="row"))


def studies() -> None:
    rows = []
    for name in ("twins", "zeller_crc", "antibiotics"):
        study, start = load(name).filter_features(min_prevalence=0.1), time.process_time()
        with warnings.catch_warnings(action="ignore", category=pu.ConvergenceWarning):
            fit = pu.bayesian_ordination(study)
        shape = "{:,} × {:,}".format(*study.shape)
        rows.append({"study": name, "table": shape, "CPU, s": time.process_time() - start, **worst(fit)})
    print_table(pl.DataFrame(rows))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (paper, speed, memory, coverage, studies)}
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
