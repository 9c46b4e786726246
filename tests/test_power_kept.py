"""The quick version of benches/community_power_kept.py, on simulated tables."""

import pytest
from calibration.sources import Simulated
from community_power_kept import COMPARISONS, few_people

# In unequal groups plain F is no yardstick, as it rejects true nulls when the small group varies more.
BALANCED = [one for one in COMPARISONS if "against" not in one.design]


@pytest.mark.parametrize("comparison", BALANCED, ids=lambda one: one.design)
def test_a_design_has_the_power_of_its_plain_test(comparison):
    powers = comparison.powers(Simulated(), 100)
    for test in ("PERMANOVA", "Shannon"):
        assert 0.2 < powers[f"{test}, plain"] < 0.99
        assert powers[test] >= powers[f"{test}, plain"] - 0.06


def test_well_known_effects_are_found_in_two_or_three_people(data):
    found = few_people().drop("study", "unit").to_numpy() <= 0.05
    with_units, without = found[::2], found[1::2]
    assert with_units[:, 0].all()
    assert with_units[:, 1:].any(axis=1).all()
    assert (2 * (with_units & without).sum(axis=1) >= without.sum(axis=1)).all()
