import datetime

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import polyurn as pu
import pytest
from polyurn.design import Design

SAMPLES = pl.DataFrame(
    {
        "sample": [f"s{k}" for k in range(18)],
        "group": ["wt", "ko", "het"] * 6,
        "sex": ["f", "m"] * 9,
        "age": np.linspace(20.5, 60, 18) ** 1.1,
        "run": [1, 2, 4, 6, 7, 7] * 3,
        "plate": [0] * 9 + [1] * 9,
        "batch": ["001"] * 6 + ["002"] * 6 + ["010"] * 6,
        "body mass": np.cos(np.arange(18)) + 2,
        "day": [datetime.date(2020, 1, 1 + k) for k in range(18)],
    }
)


def names(formula, samples=SAMPLES, **reference):
    return list(Design.of(formula, samples, reference).names[1:])


@pytest.mark.parametrize(
    "formula",
    [
        "~ group * sex",
        "~ group * age",
        "~ group / age",
        "~ age + age:sex",
        "~ C(run) + log(age)",
        "~ sex + bs(age, df=4)",
        "~ poly(age, 2) * sex",
        "~ `body mass` * age",
        "~ I(age > 50) + batch",
        "~ sex / group",
        "~ sex + log(`body mass`)",
    ],
)
def test_the_design_spans_what_formulaic_s_own_matrix_does(formula):
    theirs = np.asarray(formulaic.model_matrix(formula, pd.DataFrame(SAMPLES.to_dict(as_series=False))), dtype=float)
    ours = Design.of(formula, SAMPLES).matrix
    assert ours.shape == theirs.shape
    assert ours @ np.linalg.pinv(ours) == pytest.approx(theirs @ np.linalg.pinv(theirs), abs=1e-8)


def test_names_state_the_direction():
    assert names("group") == ["group[ko vs het]", "group[wt vs het]"]
    assert names("group", group="wt") == ["group[het vs wt]", "group[ko vs wt]"]
    assert names("group", SAMPLES.cast({"group": pl.Enum(["wt", "unused", "ko", "het"])})) == [
        "group[ko vs wt]",
        "group[het vs wt]",
    ]
    assert names("~ sex * age") == ["sex[m vs f]", "age", "sex[m vs f]:age"]
    assert names(["plate", "batch"], plate=1) == ["plate[0 vs 1]", "batch[002 vs 001]", "batch[010 vs 001]"]
    design = Design.of("group", SAMPLES, {"group": "wt"})
    assert design.matrix[:, 2].tolist() == (SAMPLES["group"] == "ko").to_list()


def test_labels_that_look_like_numbers_are_never_a_silent_slope():
    with pytest.raises(pu.DesignError, match=r"C\(run\).*I\(run\)"):
        names("~ run")
    assert names("~ I(run)") == ["I(run)"]
    assert names("~ C(run)")[0] == "run[2 vs 1]"
    assert names("run", run=7)[0] == "run[1 vs 7]"
    assert Design.of("~ I(run) + plate", SAMPLES).describe()[0] == "I(run): a number"


def test_a_column_s_name_is_never_evaluated(tmp_path):
    name = f"open({str(tmp_path / 'made')!r}, 'w')"
    samples = SAMPLES.rename({"sex": name, "age": "^a.*$", "plate": "*"})
    assert names(name, samples) == [f"{name}[m vs f]"]
    assert len(names([name, "^a.*$", "*"], samples)) == 3
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("formula", "change", "message"),
    [
        ("~ gruop", {}, "Did you mean 'group'"),
        ("Group", {}, "Did you mean 'group'"),
        ("~ sex * log(agee)", {}, "Did you mean 'age'"),
        ("~ age", {"age": pl.col("age").replace(20.5**1.1, None)}, "'age' is missing.*'s0'"),
        ("~ log(age)", {"age": pl.col("age") - pl.col("age").min()}, "not a finite number for samples 's0'"),
        ("~ sex + copy", {"copy": pl.col("sex") + "!"}, r"'copy\[m! vs f!\]' is a function of 'sex'"),
        ("~ age + twice", {"twice": 2 * pl.col("age") + 1}, "'twice' is a function of 'age'"),
        ("~ batch * plate", {}, "interaction.*cannot be estimated"),
        ("~ sex:group", {}, r"Write sex \* group"),
        ("~ lone", {"lone": pl.col("sample") == "s3"}, "only one sample: 'True'"),
        ("~ same", {"same": pl.lit("x")}, "'x' in every sample"),
        ("~ sample", {}, "only one sample"),
        (
            "~ typo",
            {"typo": pl.col("age").cast(str).replace(str(20.5**1.1), "n.d.")},
            "looks like a number.*'n.d.'",
        ),
        ("~ day", {"day": pl.time(pl.int_range(18))}, "holds times of day"),
        ("~ arm", {"arm": pl.Series(["control", "treated", "Control"] * 6)}, "both 'control' and 'Control'"),
        ("~ 0 + group", {}, "no intercept"),
        ("~ 1", {}, "no terms"),
        ("y ~ group", {}, "one side"),
        ("~ group +", {}, "Cannot read the formula"),
        ("~ group * (1 | sex)", {}, "random term inside another"),
        ("~ C(group, contr.sum)", {}, "reference="),
        ("~ I(group)", {}, "asks for a slope"),
        ("~ nothing(age)", {}, "Cannot evaluate"),
        ("~ poly(age, 9) * sex", {}, "20 coefficients for 18 samples"),
    ],
)
def test_a_bad_design_is_explained(formula, change, message):
    with pytest.raises(pu.DesignError, match=message):
        Design.of(formula, SAMPLES.with_columns(**change))


def test_a_bad_reference_is_explained():
    with pytest.raises(pu.DesignError, match="Did you mean 'wt'"):
        names("group", group="WT")
    with pytest.raises(pu.DesignError, match="'sex' is not a factor of the formula"):
        names("group", sex="m")


def test_one_lone_sample_among_several_groups_only_warns():
    samples = SAMPLES.with_columns(
        pl.when(pl.col("sample") == "s0").then(pl.lit("odd")).otherwise("group").alias("group")
    )
    with pytest.warns(pu.DesignWarning, match="'odd'"):
        assert len(names("group", samples)) == 3
