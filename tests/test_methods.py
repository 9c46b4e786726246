"""A method as one object, and contrasts as questions to its fit."""

import dataclasses

import numpy as np
import polyurn as pu
import pytest
from builders import by_feature, simulate
from polars.testing import assert_frame_equal
from polyurn import _core
from polyurn.abundance import methods
from polyurn.abundance.factors import LatentFactors
from polyurn.stats.mixed_model import MixedModel
from polyurn.stats.multiplicity import q_values
from scipy import stats


@pytest.fixture(scope="module")
def three():
    return simulate(np.zeros((80, 18)), mean=1.5, group=list("abc") * 6, cage=[f"c{place % 9}" for place in range(18)])


@pytest.mark.parametrize("name", methods.METHODS)
def test_a_method_and_its_name_give_one_result_which_says_what_it_is(three, name):
    fit = pu.differential_abundance(three, "group", method=name)
    again = pu.differential_abundance(three, "group", method=fit.method)
    assert_frame_equal(fit.table, again.table)
    assert fit.settings["method"] == again.settings["method"] == name
    assert fit.table["effect"].unique().to_list() == [fit.method.effect]
    assert fit.method.effect.split()[-1] in fit.plot().axes[0].get_xlabel()
    assert (fit.settings["prior"] is None) == (name != "poisson_lognormal")


def test_a_method_takes_its_options_through_every_wrapper():
    study, method = pu.example(), pu.PoissonLognormal(prior="poisson", ess=200)
    by_options = pu.differential_abundance(study, "group", prior="poisson", ess=200)
    assert_frame_equal(pu.differential_abundance(study, "group", method=method).table, by_options.table)
    # Without overdispersion, far more seems to differ.
    usual, overconfident = (pu.tree_test(study, "group", method=one) for one in ("poisson_lognormal", method))
    assert overconfident.findings.height > 2 * usual.findings.height
    power = pu.abundance_power(study, sizes=[4], fold_changes=[2], repeats=2, method=method)
    assert power.settings["prior"] == "poisson"
    assert power.table["false_discovery_proportion"][0] > 0.5
    contest = pu.benchmark(study, methods={"paper": method, "ours": "poisson_lognormal"}, group_size=4, repeats=2)
    paper, ours = contest.table.filter(overdispersion="all")["false_discovery_proportion"]
    assert paper > 0.5 > ours


def test_a_method_checks_its_own_options():
    with pytest.raises(pu.InputError, match="Did you mean 'gamma'"):
        pu.PoissonLognormal(prior="gama")
    with pytest.raises(pu.InputError, match='the method "presence" does not'):
        pu.tree_test(pu.example(), "group", method="presence")


def test_a_new_method_needs_only_its_class_and_its_entry(three, monkeypatch):
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Plain(pu.Linear):
        name = "plain"
        has_random_terms = False

    monkeypatch.setitem(methods.METHODS, "plain", Plain)
    assert pu.differential_abundance(three, "group", method="plain").settings["method"] == "plain"
    assert "plain" in pu.benchmark(pu.example(), group_size=4, repeats=2).table["method"]
    with pytest.raises(pu.InputError, match='"plain" has no random intercepts'):
        pu.differential_abundance(three, "group", method="plain", unit="cage")


@pytest.mark.parametrize(
    "options",
    [
        {"method": "linear"},
        {"method": "linear", "unit": "cage"},
        {"method": "linear", "factors": 1},
        {"method": "negative_binomial"},
        {"method": "presence", "center": True},
    ],
    ids=str,
)
def test_a_contrast_fits_nothing_again_and_equals_one_asked_for_at_the_start(three, monkeypatch, options):
    fit = pu.differential_abundance(three, "group", contrasts=[("group", "c", "b")], **options)
    for owner, name in (
        (MixedModel, "of"),
        (LatentFactors, "of"),
        (_core, "dispersion_likelihoods"),
        (_core, "common_shift"),
        (_core, "glm_fit"),
    ):
        monkeypatch.delattr(owner, name)
    assert_frame_equal(by_feature(fit.contrast("group", "c", "b")), by_feature(fit.table, "group[c vs b]"))


def test_q_values_pass_over_what_was_not_tested():
    p_values = np.random.default_rng(0).random(50) ** 3
    adjusted = q_values(np.insert(p_values, [0, 20], np.nan))
    assert np.isnan(adjusted).nonzero()[0].tolist() == [0, 21]
    np.testing.assert_allclose(adjusted[~np.isnan(adjusted)], stats.false_discovery_control(p_values))
