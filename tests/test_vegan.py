"""Distances, ordinations and tests, against what references/community.R stored from vegan and phyloseq."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import polyurn as pu
import pytest
from scipy.spatial.distance import squareform
from studies import load, roots

FOLDER = Path(__file__).parent / "references"
STORED = json.loads((FOLDER / "community.json").read_text())


class Case(NamedTuple):
    study: pu.Study
    bray: pu.Distances
    terms: list[str]
    stored: dict


@pytest.fixture(scope="module", params=list(STORED))
def case(request):
    """The simulated study is in the repository, so it always runs."""
    if request.param == "simulated":
        study, terms = pu.read(FOLDER / "community"), ["site", "x"]
    elif request.param == "roots":
        request.getfixturevalue("data")
        study, terms = roots(), ["family", "pna"]
    else:
        request.getfixturevalue("data")
        plain, place = load("global_patterns"), pl.int_range(1, pl.len() + 1)
        samples = plain.samples.with_columns(half=place <= 13, x=place.cos())
        study, terms = pu.Study(plain.counts, samples, tree=plain.tree), ["half", "x"]
    study = study.filter_features(min_samples=1)
    return Case(study, pu.distance(study, relative=False), terms, STORED[request.param])


def first_and_total(ordination):
    return [*ordination.eigenvalues[:3], ordination.eigenvalues[0] / ordination.explained[0]]


@pytest.mark.parametrize(
    ("metric", "options", "name"),
    [
        ("bray_curtis", {"relative": False}, "bray_curtis"),
        ("weighted_unifrac", {"normalized": False}, "wasserstein"),
        *((name, {}, name) for name in ("jaccard", "chi_square", "aitchison", "unifrac", "weighted_unifrac")),
        ("wasserstein", {}, "wasserstein"),
    ],
)
def test_distances(case, metric, options, name):
    matrix = pu.distance(case.study, metric, **options).to_numpy()
    assert [matrix[0, 1], squareform(matrix).mean()] == pytest.approx(case.stored[name], abs=1e-8)


def test_pcoa_and_correspondence_analysis(case):
    assert first_and_total(pu.ordinate(case.bray)) == pytest.approx(case.stored["pcoa"], abs=1e-8)
    assert first_and_total(pu.ordinate(case.study, "ca")) == pytest.approx(case.stored["ca"], abs=1e-8)


@pytest.mark.parametrize("case", ["simulated", "roots"], indirect=True)
def test_dpcoa(case):
    assert first_and_total(pu.ordinate(case.study, "dpcoa")) == pytest.approx(case.stored["dpcoa"], abs=1e-8)


def test_nmds_reaches_as_low_a_stress(case):
    assert pu.ordinate(case.bray, "nmds").stress <= case.stored["nmds"][0] + 1e-5


@pytest.mark.parametrize("by", ["margin", "terms"])
def test_permanova_on_the_same_permutations(case, by):
    places = np.arange(1, case.study.shape[1] + 1)
    orders = np.array([np.argsort(np.sin(row * 1.37 * places**1.5)) for row in range(1, 200)])
    table = pu.permanova(case.bray, case.terms, by=by, permutations=orders).table[:-2]
    assert [*table["statistic"], *table["p_value"]] == pytest.approx(case.stored[by], abs=1e-8)


@pytest.mark.parametrize("case", ["simulated"], indirect=True)
def test_units_leave_f_as_it_is(case):
    table = pu.permanova(case.bray, "x", unit="site").table
    assert table["statistic"][0] == pytest.approx(case.stored["within"][0], abs=1e-8)


@pytest.mark.parametrize("case", ["roots"], indirect=True)
def test_flipping_the_signs_of_pairs_is_permuting_within_them(case):
    bray = pu.distance(case.study.filter_samples(pl.col("pair").is_not_null()), relative=False)
    row, (statistic, p_value) = pu.permanova(bray, "pna", unit="pair").table.row(0, named=True), case.stored["within"]
    assert row["statistic"] == pytest.approx(statistic, abs=1e-8)
    # Three standard errors of the difference between two estimates from 9,999 permutations.
    assert row["p_value"] == pytest.approx(p_value, abs=3 * np.sqrt(2 * p_value * (1 - p_value) / 9999))


def test_the_dispersion_test(case):
    parts = pu.Distances(
        case.bray.to_numpy(), samples=case.study.samples.with_columns(part=pl.int_range(pl.len()) < 10)
    )
    assert pu.dispersion_test(parts, "part").table["statistic"][0] == pytest.approx(
        case.stored["betadisper"][0], abs=1e-8
    )


def test_the_spanning_tree_s_pure_edges(case):
    stored = case.stored["pure_edges"]
    assert case.terms[0] in stored
    assert {group: [pu.graph_test(case.bray, group).statistic] for group in stored} == stored
