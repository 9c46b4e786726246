import numpy as np
import polars as pl
import polyurn as pu
import pytest
from dirichlet_calibration import composition

ALPHAS = {"control": [8, 12, 20, 0.02], "treated": [13, 10, 17, 0.02]}


@pytest.mark.parametrize(("size", "depth"), [(4, None), (9, None), (9, 150)])
def test_power_is_how_often_the_default_test_rejects(size, depth):
    random, rejections = np.random.default_rng(0), []
    for _ in range(600):
        shares = np.vstack([random.dirichlet(alpha, size) for alpha in ALPHAS.values()])
        data = pl.DataFrame(shares if depth is None else random.multinomial(depth, shares), orient="row")
        test = pu.dirichlet_test(
            data.with_columns(group=np.repeat(["a", "b"], size)), permutations=399, simulations=0, threads=1
        )
        rejections.append(test.p_value <= 0.05)
    power = pu.dirichlet_power(alphas=ALPHAS, depth=depth, sizes=[size], simulations=3000).table["power"][0]
    assert power == pytest.approx(np.mean(rejections), abs=3 * np.sqrt(power * (1 - power) * (1 / 600 + 1 / 3000)))


def test_power_without_a_difference_is_the_level_and_three_pairs_have_none():
    table = pu.dirichlet_power(alphas=[[0.002, 3, 5]] * 3, sizes=[2, 8], simulations=4000, min_proportion=0).table
    assert table["power"][0] == 0 < table["upper"][0]
    assert table["power"][1] == pytest.approx(0.05, abs=0.011)


def test_the_search_finds_the_smallest_size_that_is_enough():
    result = pu.dirichlet_power(alphas=ALPHAS, threads=1)
    powers = dict(result.table.select("size", "power").rows())
    assert powers[result.size - 1] < 0.8 <= powers[result.size]
    assert result.table.equals(pu.dirichlet_power(alphas=ALPHAS, threads=3).table)
    assert f"from {result.size} samples" in result.plot().axes[0].get_title()
    assert pu.dirichlet_power(alphas=ALPHAS, sizes=[3, 4]).size is None


def test_the_sheep_s_fits_have_the_power_of_a_simulated_null(data):
    pilot = pu.dirichlet_power(composition("sheep_bac"), "season", zeros="drop")
    assert pilot.size is None
    result = pu.dirichlet_power(alphas=pilot.alphas, sizes=[4, 8, 12, 16], simulations=2000)
    assert result.table["power"].to_list() == pytest.approx([0.18, 0.50, 0.73, 0.88], abs=0.06)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Give either"),
        ({"alphas": [[1, 2]]}, "two or more groups"),
        ({"alphas": [[1, 2], [1, 2, 3]]}, "equally long"),
        ({"alphas": [[1, 2], [1, 0]]}, "above zero"),
        ({"alphas": ALPHAS, "sizes": [1]}, "sizes must be"),
        ({"alphas": ALPHAS, "level": 5}, "level must be"),
    ],
)
def test_bad_options_are_explained(options, message):
    with pytest.raises(pu.InputError, match=message):
        pu.dirichlet_power(**options)
