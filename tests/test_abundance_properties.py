import numpy as np
import polyurn as pu
import pytest
from builders import study_of
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

COUNTS = st.sampled_from([0, 0, 0, 1, 2, 7, 50, 3000, 10**7, 10**11])
PRIORS = st.sampled_from(["trend", "poisson", "common", "flat", "gamma", "inverse_gamma", "lognormal"])


@pytest.mark.filterwarnings("ignore::polyurn.ConvergenceWarning")
@settings(max_examples=150)
@given(
    arrays(np.int64, st.tuples(st.integers(1, 5), st.integers(5, 9)), elements=COUNTS, fill=st.nothing()),
    PRIORS,
    st.booleans(),
)
def test_any_table_gives_finite_ordered_results(counts, prior, covariate):
    samples = counts.shape[1]
    counts = np.vstack([counts, np.full(samples, 5)])
    study = study_of(counts, group=["a", "a", *["b"] * (samples - 2)], x=np.sqrt(np.arange(samples) * 7 % 5 + 0.5))
    fit = pu.differential_abundance(study, ["group", "x"] if covariate else "group", prior=prior, ess=100)
    rows = fit.table.filter(fit.table["prevalence"].is_not_null())
    numbers = rows.select("lower", "upper", "log2_fold_change", "std_error", "p_value", "q_value", "overdispersion")
    assert np.isfinite(numbers.to_numpy()).all()
    assert (rows["lower"] < rows["upper"]).all()
    assert ((rows["p_value"] > 0) & (rows["p_value"] <= rows["q_value"] * 1.000001) & (rows["q_value"] <= 1)).all()
