"""A formula means what its author meant, or is an error that shows how to say it."""

import datetime

import numpy as np
import polars as pl
import polyurn as pu
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polyurn.design import Design
from polyurn.design.dates import times_of
from polyurn.design.variables import as_groups

AGE = np.arange(20, 68, 2)
ARM = ["a", "b"] * 12
WAVE = np.cos(np.arange(24)) + 2
START = datetime.date(2021, 1, 25)
DAYS = np.arange(24) ** 2
DATES = [START + datetime.timedelta(days=int(day)) for day in DAYS]


def design(formula, columns, reference=None, **options):
    size = len(next(iter(columns.values())))
    return Design.of(formula, pl.DataFrame({"sample": [f"s{k}" for k in range(size)], **columns}), reference, **options)


def last(formula, columns):
    return design(formula, columns).variables[-1].values[:, 0]


def levels(values, reference=None, dtype=None):
    column = {"x": pl.Series(values * 2, dtype=dtype)}
    return list(design("x", column, reference and {"x": reference}).variables[0].levels)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(age^2)", AGE**2),
        ("I(2*age^2 + 1)", 2 * AGE**2 + 1),
        ("I((age - 40)^2)", (AGE - 40) ** 2),
        ("I(-age^2)", -(AGE**2)),
        ("I(age^-1)", 1 / AGE),
        ("I(age^12)", AGE**12.0),
        ("log(age ^ 2)", np.log(AGE**2)),
        ("{age^0.5}", np.sqrt(AGE)),
        ("I(`m^2`^2)", WAVE**2),
        ("I(age * (sign == 'a^b'))", AGE * (np.arange(24) % 2)),
    ],
)
def test_a_caret_is_a_power(term, expected):
    assert last(f"~ {term}", {"age": AGE, "m^2": WAVE, "sign": ["c", "a^b"] * 12}) == pytest.approx(expected)


@pytest.mark.parametrize("power", ["age^2", "age**2", "log(age)^2", "(age + 1)^2", "(age - 40)^2", "`a b`^3"])
@pytest.mark.parametrize("formula", ["{}", "~ arm + {}", "~ arm * ({})"])
def test_a_power_of_one_term_is_never_that_term(formula, power):
    with pytest.raises(pu.DesignError, match=r"not a power\. Write I\(.*\^\d\)"):
        design(formula.format(power), {"age": AGE, "arm": ARM, "a b": WAVE})


def test_a_power_of_a_sum_crosses_its_terms():
    assert design("~ (arm + age)^2", {"age": AGE, "arm": ARM}).names[1:] == ("arm[b vs a]", "age", "arm[b vs a]:age")


@pytest.mark.parametrize(
    "name", ["body-site", "C/N", "body mass", "mass (kg)", "16S", "%N", "m^2", "a.b", "Crohn's", "µg/l", "µg", "yield"]
)
def test_a_formula_that_spells_a_column_means_it(name):
    columns = {"arm": ARM, "C": AGE, "N": AGE**2, "body": AGE, "site": AGE, "2": AGE, name: WAVE}
    assert design(f"~ arm + {name}", columns).names[2] == name
    assert design(f"~{name}*arm", columns).names[1] == name
    assert design(f"~ arm + `{name}`", columns).names[2] == name
    assert last(f"~ arm + log({name})", columns) == pytest.approx(np.log(WAVE))
    assert last(f"~ I({name}^2)", columns) == pytest.approx(WAVE**2)


def test_the_longest_name_wins_and_spaces_make_an_operator():
    columns = {"C": AGE, "N": WAVE, "C/N": DAYS, "C/N-soil": WAVE**2}
    assert design("~ C/N-soil + C/N", columns).names[1:] == ("C/N-soil", "C/N")
    assert design("~ C / N", columns).names[1:] == ("C", "C:N")


@pytest.mark.parametrize("typed", ["body - site", "Body-Site", "body-stie", "body site", "C(body - site)"])
def test_a_nearly_spelt_name_is_shown_in_backquotes(typed):
    with pytest.raises(pu.DesignError, match="`body-site`"):
        design(f"~ age + {typed}", {"age": AGE, "body-site": ARM})


def test_a_subtracted_name_must_be_a_column():
    with pytest.raises(pu.DesignError, match="'type' is not a column"):
        design("~ diet-type", {"diet": ARM})


@pytest.mark.parametrize(
    "name",
    ["control", "Healthy", "PLACEBO", "untreated", "wild type", "Wild-Type", "wild_type", "wildtype", "before", "No"],
)
def test_a_usual_baseline_is_the_reference(name):
    assert levels(["zeta", name, "After", "a"]) == [name, "a", "After", "zeta"]


def test_what_decides_the_reference_in_its_order():
    assert levels(["case", "control"], "case") == ["case", "control"]
    assert levels(["case", "control"], dtype=pl.Enum(["case", "control"])) == ["case", "control"]
    assert levels(["case", "control"], "control", pl.Enum(["case", "control"])) == ["control", "case"]
    assert levels(["case", "control"], dtype=pl.Categorical) == ["control", "case"]
    assert levels(["healthy", "control", "case"]) == ["case", "control", "healthy"]
    assert levels(["no_treatment", "healthy_diet", "drug"])[0] == "drug"
    assert levels(["Zinc", "iron"]) == ["iron", "Zinc"]


@given(st.lists(st.text("aAbB", min_size=1, max_size=3), min_size=2, max_size=6, unique=True), st.randoms())
def test_the_order_of_samples_never_changes_that_of_levels(names, random):
    assert levels(names) == levels(random.sample(names, len(names)))
    assert levels(names)[0].lower() == min(name.lower() for name in names)


FORMS = ["%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d/%m/%y", "%d-%b-%y", "%B %d, %Y"]
FORMS += ["%d%b%Y", "%d%b%y", "%a %d %b %Y", "%A, %B %d, %Y", "%a %d/%m/%Y", "%Y-%b-%d", "%b. %d, '%y", "%d_%B_%Y"]


@given(st.lists(st.dates(datetime.date(1990, 1, 1), datetime.date(2040, 1, 1)), min_size=3), st.sampled_from(FORMS))
def test_a_date_is_a_slope_per_day_however_it_is_typed(dates, form):
    dates = [*dates, START, START.replace(day=26)]
    found = last("~ I(date)", {"date": [date.strftime(form) for date in dates]})
    assert found.tolist() == [(date - min(dates)).days for date in dates]


@pytest.mark.parametrize(
    "column",
    [
        DATES,
        pl.Series(DATES).cast(pl.Datetime("ms")),
        pl.Series(DATES) - START,
        [f"{date.month}/{date.day}/{date.year} 1:30 PM" for date in DATES],
        [f"{date}T08:00:00+02:00" for date in DATES],
        [int(date.strftime("%Y%m%d")) for date in DATES],
    ],
)
def test_many_dates_are_a_slope(column):
    assert last("date", {"date": column}) == pytest.approx(DAYS)
    assert "a slope per day" in design("date", {"date": column}).describe()[0]


def test_few_dates_are_a_factor_in_their_order():
    visits = ["25/12/2020", "13/02/2021", "01/03/2021"]
    assert levels(visits[::-1]) == visits
    assert levels(visits, datetime.date(2021, 2, 13))[0] == levels(visits, "2021-02-13")[0] == "13/02/2021"
    assert levels(["02/02/2021", "01/01/2022"]) == ["02/02/2021", "01/01/2022"]
    assert levels(["1.2.10", "1.3.10"]) == ["1.2.10", "1.3.10"]
    assert np.argsort(times_of(pl.Series("t", visits[::-1]))).tolist() == [2, 1, 0]
    assert np.argsort(times_of(pl.Series("t", ["2024-03", "2023-11"]))).tolist() == [1, 0]


@pytest.mark.parametrize(
    "visits",
    [
        ["25Dec2020", "13Feb2021", "1MAR2021"],
        ["Sept 3, 2021", "Oct 1, 2021", "April 2, 2022"],
        ["3rd March 2021", "21st of August 2021", "1st Sept. 2021", "12th Oct 2021"],
        ["March 22nd, 2021", "August 1st, 2021"],
        ["Tues 9 Feb 2021", "Mon 15 Feb 2021", "Thursday the 4th of March 2021"],
        ["Mon, 15 Feb 2021 09:00:00 GMT", "Fri, 19 Feb 2021 09:00:00 GMT"],
        ["15 Feb 2021 at 9:00 am", "15 Feb 2021 at 1:00 pm"],
        ["Sept 2020", "Feb 2021"],
        ["Nov2020", "Feb2021"],
        ["Nov '20", "Feb '21"],
        ["2021 March", "2021 April"],
        ["11/2020", "02/2021"],
    ],
)
def test_dates_as_people_write_them_are_in_their_order(visits):
    assert levels(visits[::-1]) == visits != sorted(visits)


@pytest.mark.parametrize(
    "visits",
    [["15-Feb", "01-Mar"], ["Nov-20", "Feb-21"], ["Sept 3", "Oct 1"], ["3rd March", "1st May"], ["Mon 15 Feb", "1Mar"]],
)
def test_dates_without_a_clear_year_need_a_reference_or_are_labels(visits):
    for formula in ("x", "~ I(x)"):
        with pytest.raises(pu.DesignError, match=r"without a clear year.*reference=.*C\(x\)"):
            design(formula, {"x": visits * 2})
    assert levels(visits, visits[0]) == visits
    assert list(design("~ C(x)", {"x": visits * 2}).variables[0].levels) == sorted(visits)
    with pytest.raises(pu.DesignError, match="without a clear year"):
        as_groups(pl.Series("x", visits * 2), compared=True)


@pytest.mark.parametrize(
    "labels",
    [
        ["April", "March", "May"],
        ["Mar1", "Mar10", "Sept7"],
        ["Apr1-10", "Mar1-10"],
        ["1_Apr_10", "1_Mar_10"],
        ["Dec1001", "Mar1000"],
        ["1-2-10", "1-3-09"],
        ["T1", "T2"],
        ["day 10", "day 3"],
        ["1st", "2nd"],
        ["Mon 1", "Sun 2"],
        ["Marine 1", "Marsh 2"],
        ["1/1000", "1/2000", "1/500"],
        ["1-Mar", "ACTB", "TP53"],
    ],
)
def test_labels_that_resemble_dates_stay_labels(labels):
    assert levels(labels[::-1]) == labels


def test_dates_in_an_expression_count_days():
    columns = {"date": [date.strftime("%d/%m/%Y") for date in DATES], "born": DATES[::-1]}
    assert last("~ I(date^2)", columns) == pytest.approx(DAYS**2)
    assert last("~ I(date - born)", columns) == pytest.approx(DAYS - DAYS[::-1])
    assert last("~ I(date > '2021-03-01')", columns).tolist() == [date > datetime.date(2021, 3, 1) for date in DATES]
    assert design("~ C(date.str[-4:])", columns).variables[0].levels == ("2021", "2022")
    assert "days since 25/01/2021" in design("~ bs(date, df=3)", columns).describe()[0]


@pytest.mark.parametrize("formula", ["date", "~ I(date)", "~ C(date)", "~ poly(date, 2)"])
@pytest.mark.parametrize(
    ("dates", "message"),
    [
        (["01/02/2021", "03/04/2021", "05/01/2021"], "day-first or month-first"),
        (["01.02.21", "03.04.21", "05.01.21"], "day-first or month-first"),
        (["13/02/2021", "02/14/2021", "15/02/2021"], "'02/14/2021' cannot be read in the same way"),
    ],
)
def test_unclear_dates_are_an_error(formula, dates, message):
    with pytest.raises(pu.DesignError, match=message):
        design(formula, {"date": dates * 3})


def test_unclear_dates_may_still_be_labels():
    unclear, partly = ["03/04/2021", "01/02/2021"], ["2021-01-01", "2021-01-02", "2021-01-03", "lost"]
    assert levels(unclear, "03/04/2021") == unclear
    assert len(as_groups(pl.Series("x", unclear)).levels) == 2
    with pytest.raises(pu.DesignError, match=r"'lost' cannot be read as one.*C\(x\)"):
        levels(partly)
    assert len(design("~ C(x)", {"x": partly * 2}).names) == 4
    with pytest.raises(pu.DesignError, match="Spell them alike"):
        levels(["13/2/2021", "13/02/2021", "14/02/2021"])


@pytest.mark.parametrize("name", ["age", "lipid", "acid", "humidity", "Brunch", "COVID", "patient_age", "platelets"])
@pytest.mark.parametrize("kind", [int, float])
def test_over_twelve_whole_numbers_are_a_slope(name, kind):
    assert design([name], {name: np.repeat(np.arange(13), 2).astype(kind)}).names[1:] == (name,)
    with pytest.raises(pu.DesignError, match="a few repeated whole numbers"):
        design([name], {name: np.repeat(np.arange(12), 2).astype(kind)})


@pytest.mark.parametrize(
    "name",
    ["id", "subject_id", "SubjectID", "subjectid", "IDNumber", "mouse", "run2", "Cage no", "seqBatch", "patient"],
)
@pytest.mark.parametrize("values", [np.arange(26) // 2, np.arange(8)])
def test_numbers_named_like_labels_are_never_a_silent_slope(name, values):
    with pytest.raises(pu.DesignError, match=rf"C\(`?{name}`?\).*I\(`?{name}`?\)"):
        design([name], {name: values})
    assert last(f"~ I({name})", {name: values}).tolist() == values.tolist()


def test_a_label_s_name_leaves_fractions_and_two_numbers_alone():
    assert design("~ mouse_mass + plate", {"mouse_mass": WAVE, "plate": [1, 2] * 12}).names[2] == "plate[2 vs 1]"


@pytest.mark.parametrize("values", [AGE, WAVE, DATES])
@pytest.mark.filterwarnings("ignore:No two samples share")
def test_a_unit_is_never_a_silent_slope(values):
    with pytest.raises(pu.DesignError, match=r"also the unit.*C\(tank\).*I\(tank\)"):
        design("tank", {"tank": values}, unit="tank")
