"""Topic models: the fit of roots-1418, its speed beside tomotopy, larger studies, and calibration.

Usage: python benches/topics.py [seeds] [tomotopy] [depth] [antibiotics] [hmp_large] [recovery] [nulls]
"""

import sys
import time
import warnings
from typing import Any

import numpy as np
import polars as pl
import polyurn as pu
from reporting import print_table
from studies import load, roots

# Not measured here: an earlier timing of one gradient of the same model in Stan.
STAN_MICROSECONDS = 12_000
QUICK: dict[str, Any] = {"starts": 2, "chains": 2, "ess": 50, "max_sweeps": 2000, "replicates": 0}


def study_of(counts: np.ndarray, **columns: Any) -> pu.Study:
    """From samples × features."""
    samples = [f"s{row}" for row in range(len(counts))]
    frame = pl.DataFrame(
        {"feature": [f"f{k}" for k in range(counts.shape[1])], **dict(zip(samples, counts, strict=True))}
    )
    return pu.Study(frame, pl.DataFrame({"sample": samples, **columns}))


def simulate(
    samples: int, features: int, topics: int, depth: int, seed: int, alpha: float = 0.8, gamma: float = 0.5
) -> tuple[pu.Study, np.ndarray, np.ndarray]:
    """A table from the model itself, with its θ and β."""
    random = np.random.default_rng(seed)
    theta, beta = random.dirichlet([alpha] * topics, samples), random.dirichlet([gamma] * features, topics)
    return study_of(random.multinomial(depth, theta @ beta)), theta, beta


def coverage(model: pu.TopicModel, theta: np.ndarray, beta: np.ndarray) -> list[float]:
    """The shares of the true θ and β that lie in their intervals."""
    from scipy.optimize import linear_sum_assignment

    order = linear_sum_assignment(np.sqrt(model.beta) @ np.sqrt(beta).T, maximize=True)[1]
    truths = ((model.table, theta[:, order].ravel()), (model.profiles, beta[order].T.ravel()))
    return [float(np.mean((one["lower"].to_numpy() <= x) & (x <= one["upper"].to_numpy()))) for one, x in truths]


def fit(study: pu.Study, topics: int, **options: Any) -> dict[str, Any]:
    start, cpu = time.perf_counter(), time.process_time()
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = pu.topics(study, topics, **options)
    seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
    sweeps = model.effort["search_sweeps"] + model.effort["sampler_sweeps"]
    return {
        "seconds": seconds,
        "CPU seconds": cpu,
        "sweeps": sweeps,
        "CPU µs a sweep": 1e6 * cpu / sweeps,
        "log likelihood": model.log_likelihood,
        "starts at the best": model.found,
        "R-hat ≤ 1.05": (model.table["r_hat"] <= 1.05).mean(),
        "ESS ≥ 400": (model.table["ess"] >= 400).mean(),
        "warnings": len(caught),
    }


def seeds() -> None:
    print_table(pl.DataFrame([{"seed": seed, **fit(roots(), 11, seed=seed)} for seed in range(5)]))


def tomotopy() -> None:
    import tomotopy as peer

    study = roots()
    ours, ids = fit(study, 11), np.array(study.feature_ids)
    model = peer.LDAModel(k=11, alpha=0.8, eta=0.5, seed=0)
    model.optim_interval = 0
    for counts in study.to_numpy().T:
        model.add_doc(np.repeat(ids, counts).tolist())
    model.train(0)
    start = time.perf_counter()
    model.train(1000)
    seconds = time.perf_counter() - start
    theta = np.array([document.get_topic_dist() for document in model.docs], dtype=np.float64)
    beta = np.array([model.get_topic_word_dist(topic) for topic in range(11)], dtype=np.float64)
    counts = study.to_numpy()[[study.feature_ids.index(word) for word in model.used_vocabs]].T
    rows = [
        ("polyurn, the whole fit", ours["seconds"], ours["log likelihood"], 1.0),
        ("tomotopy, 1,000 sweeps", seconds, float((counts * np.log(theta @ beta)).sum()), seconds / ours["seconds"]),
    ]
    print_table(pl.DataFrame(rows, schema=["fit", "seconds", "log likelihood", "ratio"], orient="row"))


def depth() -> None:
    """A sweep is a gradient. Its cost here includes its share of everything else that sampling does."""
    from polyurn import _core
    from polyurn.base.running import Run
    from polyurn.latent.topics.modes import TopicProblem, search
    from polyurn.latent.topics.posterior import SamplingPlan

    rows, run = [], Run(threads=1)
    for times in (1, 100):
        problem = TopicProblem.of(study_of(times * roots().to_numpy().T), 11, 0.8, 0.5)
        mode = search(problem, 4, None, run).best.amounts.ravel()
        start = time.perf_counter()
        sweeps = _core.topic_posterior(problem, mode, SamplingPlan(4, 400, 100_000), 0, run)["sweeps"]
        each = 1e6 * (time.perf_counter() - start) / sweeps
        rows.append(
            {"counts ×": times, "sweeps": sweeps, "µs a sweep": each, "Stan's over it": STAN_MICROSECONDS / each}
        )
    print_table(pl.DataFrame(rows))


def antibiotics() -> None:
    print_table(pl.DataFrame([{"topics": topics, **fit(load("antibiotics"), topics)} for topics in (4, 11)]))


def hmp_large() -> None:
    print_table(pl.DataFrame([fit(load("hmp_large").filter_samples(min_depth=1), 11, max_sweeps=16_000, replicates=0)]))


def recovery() -> None:
    """Simulation-based calibration of the whole call, on quantities that no relabelling changes, and coverage."""
    from scipy.stats import chisquare

    warnings.simplefilter("ignore", pu.ConvergenceWarning)
    ranks = []
    for seed in range(300):
        study, theta, beta = simulate(8, 10, 2, 100, seed)
        model = pu.topics(study, 2, starts=2, ess=200, replicates=0, seed=seed)
        thetas, betas = (
            np.vstack([[theta], model.theta_draws[::10][:19]]),
            np.vstack([[beta], model.beta_draws[::10][:19]]),
        )
        fitted = thetas @ betas
        fit_of_table = (study.to_numpy().T * np.log(fitted)).sum(axis=(1, 2))
        values = np.array([fitted[:, 0, 0], thetas[:, 0].max(axis=1), betas[:, :, 0].sum(axis=1), fit_of_table])
        ranks.append((values[:, 1:] < values[:, :1]).sum(axis=1))
    uniform = [chisquare(np.bincount(column // 2, minlength=10)).pvalue for column in np.transpose(ranks)]
    names = ["a cell of θβ", "a sample's largest θ", "a feature's summed β", "the log likelihood"]
    print_table(pl.DataFrame({"rank of": names, "p-value of uniformity": uniform}))

    rows = []
    for shape in ((30, 50, 3, 200), (40, 100, 3, 5000)):
        truths = [simulate(*shape, seed) for seed in range(20)]
        covered = np.mean(
            [coverage(pu.topics(one, shape[2], starts=4, replicates=0), *truth) for one, *truth in truths], axis=0
        )
        rows.append({"samples, features, topics, reads": str(shape), "θ covered": covered[0], "β covered": covered[1]})
    print_table(pl.DataFrame(rows))


def nulls(repeats: int = 20) -> None:
    """Differential topics between random halves of roots-1418, also when one half keeps a fifth of its reads."""
    warnings.simplefilter("ignore", pu.ConvergenceWarning)
    rows = []
    for kept in (1, 0.2):
        p_values: list[float] = []
        for seed in range(repeats):
            groups = np.random.default_rng(seed).permutation(["a", "b"] * 43)
            study = study_of(roots().to_numpy().T, group=groups)
            study = study.thin(kept, samples=np.array(study.sample_ids)[groups == "a"], seed=seed)
            model = pu.topics(study, 11, seed=seed, **QUICK)
            p_values += pu.differential_topics(model, "group", draws=5, seed=seed).table["p_value"].to_list()
        below = {f"p < {level}": np.mean(np.array(p_values) < level) for level in (0.01, 0.05, 0.2)}
        rows.append({"reads kept in one half": float(kept), "tests": len(p_values), **below})
    print_table(pl.DataFrame(rows))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (seeds, tomotopy, depth, antibiotics, hmp_large, recovery, nulls)}
    for name in sys.argv[1:] or parts:
        parts[name]()
