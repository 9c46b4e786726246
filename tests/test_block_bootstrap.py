import pickle

import numpy as np
import polars as pl
import polyurn as pu
import pytest
from builders import CENTRED, by_feature, simulate
from polyurn import _core
from polyurn.abundance.methods.bootstrap import _circular_blocks
from polyurn.base.running import Run
from polyurn.cli import main
from scipy.signal import lfilter


def series(subjects, length, *, correlation=0.7, slope_sd=0.0, between=0.0, within=0.0, features=400, seed=0):
    """The first 20 features have the effects."""
    random = np.random.default_rng(seed)
    units, days = np.divmod(np.arange(subjects * length), length)
    treated, late = units % 2 == 1, days >= length // 2
    wandering = lfilter([0.6], [1, -correlation], random.normal(size=(features, subjects, length + 30)))[..., 30:]
    means = wandering.reshape(features, -1) + random.normal(0, 0.7, (features, subjects))[:, units]
    means += random.normal(0, slope_sd, (features, subjects))[:, units] * (late - 0.5)
    means[:20] += between * treated + within * late
    columns = {"group": np.where(treated, "b", "a"), "phase": np.where(late, "late", "early"), "day": days + 0.5}
    return simulate(means, seed, sigma=0.3, mean=4.5, subject=[f"u{one}" for one in units], **columns)


def bootstrap(study, formula, **options):
    return pu.block_bootstrap(study, formula, **{"unit": "subject", "time": "day", "resamples": 999, **options})


def test_the_core_s_ratios_are_those_of_least_squares():
    random = np.random.default_rng(0)
    dummies, residuals = np.repeat(np.eye(3), [5, 3, 4], axis=0), random.normal(size=(19, 12))
    basis = np.linalg.qr(np.column_stack([dummies, random.normal(size=(12, 3))]))[0][:, 3:]
    sources = _circular_blocks(np.array([5, 3, 4]), 2, 70, random)
    assert (dummies[sources] == dummies).all()
    assert ((sources[:, 1].astype(int) - sources[:, 0]) % 5 == 1).all()
    ratios = _core.resampled_ratios(basis, 2, [5, 3, 4], residuals, sources, Run()).reshape(70, 19)
    for row, source in zip(ratios, sources, strict=True):
        full, null = (
            np.linalg.lstsq(np.column_stack([dummies, part]), residuals[:, source].T)[1]
            for part in (basis, basis[:, 2:])
        )
        np.testing.assert_allclose(row, (null - full) / full, rtol=2e-3, atol=1e-5)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("group", {"subjects": 12, "length": 8}),
        ("phase", {"subjects": 3, "length": 50}),
        ("phase", {"subjects": 1, "length": 80}),
        ("phase", {"subjects": 12, "length": 10, "slope_sd": 1}),
        ("phase", {"subjects": 14, "length": 2}),
        ("~ group * phase", {"subjects": 12, "length": 10, "slope_sd": 1}),
    ],
)
def test_null_p_values_hold_under_dependence(formula, options):
    table = bootstrap(series(**options, features=1000), formula).of_term()
    assert 0.015 < (table["p_value"] < 0.05).mean() < 0.075
    assert ((table["lower"] < 0) & (table["upper"] > 0)).mean() > 0.925


def test_effects_between_and_within_subjects_are_found():
    fit = bootstrap(series(16, 12, between=2.5, within=1.5), "~ group + phase", **CENTRED)
    for term, effect in zip(fit.terms, (2.5, 1.5), strict=True):
        rows = by_feature(fit.table, term)
        assert (rows["q_value"][:20] <= 0.1).sum() >= 18
        assert rows["log2_fold_change"][:20].mean() == pytest.approx(effect / np.log(2), rel=0.1)
    assert pickle.loads(pickle.dumps(fit)).contrast("phase", "early", "late")["log2_fold_change"][0] < 0


def test_the_block_length_follows_the_data():
    random, (units, days) = np.random.default_rng(0), np.divmod(np.arange(240), 60)
    waves = np.sin(days / 5 + random.uniform(0, 7, (100, 4))[:, units])
    columns = {"subject": units.astype(str), "day": days + 0.5, "phase": days % 2 == 0}
    white, wavy = (
        bootstrap(simulate(size * waves, mean=6, **columns), "phase").settings["block_length"] for size in (0, 0.8)
    )
    assert white <= 4 < 10 <= wavy


def test_the_order_of_samples_and_the_threads_change_nothing():
    study = series(4, 10, features=40)
    order = np.random.default_rng(0).permutation(study.sample_ids).tolist()
    shuffled = pu.Study(study.counts.select("feature", *order), study.samples)
    first, second = (by_feature(bootstrap(one, "phase", threads=n).table) for one, n in ((study, 1), (shuffled, 2)))
    np.testing.assert_allclose(first["p_value"], second["p_value"], atol=2e-3)


def test_labels_dealt_to_whole_real_subjects_give_no_more_small_p_values_than_chance(real):
    study, random, p_values = real("vaginal_preterm"), np.random.default_rng(0), []
    subjects = study.samples["SubjectID"].unique().sort().to_numpy()
    for _ in range(12):
        samples = study.samples.with_columns(group=pl.col("SubjectID").is_in(random.permutation(subjects)[:7].tolist()))
        p_values += (
            bootstrap(pu.Study(study.counts, samples), "group", unit="SubjectID", time="GDColl")
            .of_term()["p_value"]
            .to_list()
        )
    assert np.mean(np.less(p_values, 0.05)) < 0.08


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"unit": "sample"}, "no series"),
        ({"time": "phase"}, "must hold numbers, or dates"),
        ({"unit": "group"}, "several in a group"),
        ({"block_length": 0}, "block_length"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(pu.InputError, match=message):
        bootstrap(series(4, 6, features=30), "group", **options)


def test_the_command(tmp_path, capsys):
    study = series(4, 6, features=30)
    study.counts.write_csv(tmp_path / "counts.tsv", separator="\t")
    study.samples.write_csv(tmp_path / "samples.tsv", separator="\t")
    options = "--formula phase --unit subject --time day --resamples 999"
    main(["block-bootstrap", str(tmp_path), *options.split()])
    assert bootstrap(study, "phase").summary() in capsys.readouterr().out


def test_a_term_that_one_short_series_informs_is_not_significant_by_default():
    study = simulate(
        np.zeros((3000, 12)), subject=list("uuvvwwxxyyzz"), day=[0.5, 1.5] * 6, phase=list("ab" + "a" * 8 + "bb")
    )
    assert (bootstrap(study, "phase").of_term()["p_value"] < 0.05).mean() < 0.075
