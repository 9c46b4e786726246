"""One feature's two-group posterior by brute force, sharing no code or method with the sampler."""

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import log_expit, logsumexp, wrightomega

NODES, WEIGHTS = np.polynomial.legendre.leggauss(20)


def panels(edges):
    """Gauss-Legendre nodes and log weights between successive edges, along a new last axis."""
    edges = np.stack(np.broadcast_arrays(*edges), axis=-1)
    low, half = edges[..., :-1, None], np.diff(edges)[..., None] / 2
    shape = (*edges.shape[:-1], -1)
    return (low + half * (NODES + 1)).reshape(shape), np.log(half * WEIGHTS + 1e-300).reshape(shape)


def cell_log_likelihood(count, mean, sigma):
    """Up to a constant in the count, the log of the integral of Poisson(count | e^t) N(t | mean, sigma)."""
    scale = np.maximum(count, 1)
    mean = mean - np.log(scale)
    if sigma == 0:
        return count * mean - scale * np.expm1(np.minimum(mean, 500))

    def integrand(t, count=count, scale=scale, mean=mean):
        return count * t - scale * np.expm1(np.minimum(t, 500)) - ((t - mean) / sigma) ** 2 / 2

    level = np.log(scale * sigma**2) + mean + count * sigma**2
    w = wrightomega(level)
    mode = np.where(w > 1, np.log(w + 1e-300) - np.log(scale * sigma**2), mean + count * sigma**2 - w)
    ends = []
    for sign in (-1, 1):
        inside, outside = np.log(sigma / np.sqrt(1 + w) / 50), np.log(np.full_like(w, 9 * sigma))
        for _ in range(12):
            middle = (inside + outside) / 2
            high = integrand(mode + sign * np.exp(middle)) > integrand(mode) - 25
            inside, outside = np.where(high, middle, inside), np.where(high, outside, middle)
        ends.append(mode + sign * np.exp(outside))
    t, log_weights = panels([ends[0], mode, np.maximum(ends[1] - 7, (mode + ends[1]) / 2), ends[1]])
    values = integrand(t, count[..., None], scale[..., None], mean[..., None])
    return logsumexp(values + log_weights, axis=-1) - np.log(sigma)


def log_presence_factor(means, offsets, sigma):
    power = min(1, 0.5 + 2 / len(offsets))
    return power * log_expit((means + offsets.mean()) / np.sqrt(1 + np.pi / 8 * sigma**2))


def log_mean_presence_factor(groups, sigma):
    middle, difference = np.meshgrid(*[np.linspace(-50, 50, 101)] * 2)
    sides = zip((middle - difference / 2, middle + difference / 2), groups, strict=True)
    factors = sum(log_presence_factor(means, offsets, sigma) for means, (_, offsets) in sides)
    return logsumexp(factors - (middle**2 + difference**2) / 200)


def group_curve(counts, offsets, sigma, presence_factor):
    """The log likelihood of a group's log mean as a spline, and the range in which it matters."""
    cells, repeats = np.unique(np.column_stack([counts, offsets]), axis=0, return_counts=True)

    def log_likelihood(means):
        total = cell_log_likelihood(cells[:, 0], means[:, None] + cells[:, 1], sigma) @ repeats
        return total + presence_factor * log_presence_factor(means, offsets, sigma)

    low, high = -100.0, 90.0
    while True:
        grid = np.linspace(low, high, 24)
        values = log_likelihood(grid) - grid**2 / 400
        kept = np.flatnonzero(values > values.max() - 45)
        low, high = grid[max(kept[0] - 1, 0)], grid[min(kept[-1] + 1, 23)]
        if len(kept) > 16:
            grid = np.linspace(low, high, 48 if high - low < 20 else 160)
            return CubicSpline(grid, log_likelihood(grid)), low, high


def given_sigma(groups, sigma, presence_factor):
    """Nodes of the second group's log mean less the first's, and the log mass at each."""
    curves = [group_curve(*group, sigma, presence_factor) for group in groups]
    sign = 1 if curves[0][2] - curves[0][1] < curves[1][2] - curves[1][1] else -1
    (narrow, narrow_low, narrow_high), (wide, wide_low, wide_high) = curves[::sign]
    first, first_weights = panels(np.linspace(narrow_low, narrow_high, 9))
    edges = np.linspace(wide_low - narrow_high, wide_high - narrow_low, 13)
    difference, weights = panels(np.sort([*edges, np.clip(0, edges[0], edges[-1])]))
    second = first[:, None] + difference
    inside = (second >= wide_low) & (second <= wide_high)
    prior = -(((first[:, None] + second) / 2) ** 2 + difference**2) / 200
    density = np.where(inside, wide(second), -np.inf) + prior + (narrow(first) + first_weights)[:, None]
    normaliser = presence_factor * log_mean_presence_factor(groups, sigma)
    return sign * difference, logsumexp(density, axis=0) + weights - normaliser


def posterior(groups, *, presence_factor, log_prior=lambda log_variance: log_variance / 2):
    """The effect's mean, sd and two-sided p-value. `groups` holds two pairs of counts and log offsets.

    The mean of the two groups and their difference are N(0, 10²). `log_prior` is the density of ln σ², by
    default that of σ ~ U(0, 100); None gives the Poisson model.
    """
    if log_prior is None:
        effects, masses = given_sigma(groups, 0, presence_factor)
    else:
        grid = np.linspace(-39, np.log(1e4), 25)
        heights = [logsumexp(given_sigma(groups, np.exp(at / 2), presence_factor)[1]) + log_prior(at) for at in grid]
        kept = np.flatnonzero(heights > np.max(heights) - 12)
        low = grid[max(kept[0] - 1, 0)]
        high = grid[min(np.flatnonzero(heights > np.max(heights) - 30)[-1] + 1, 24)]
        nodes, log_weights = panels(np.linspace(low, high, 4))
        slices = [given_sigma(groups, np.exp(at / 2), presence_factor) for at in nodes]
        effects = np.array([effects for effects, _ in slices])
        masses = np.array([masses for _, masses in slices]) + (log_weights + log_prior(nodes))[:, None]
    shares = np.exp(masses - logsumexp(masses))
    mean = (shares * effects).sum()
    sd = np.sqrt((shares * (effects - mean) ** 2).sum())
    return mean, sd, 2 * min(shares[effects < 0].sum(), shares[effects > 0].sum())
