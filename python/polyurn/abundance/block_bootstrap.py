"""`pu.block_bootstrap`: differential abundance in time series, by resampling blocks of time and whole subjects."""

from typing import Annotated

from polyurn.abundance.methods.bootstrap import BlockBootstrap
from polyurn.abundance.problem import Hypotheses
from polyurn.abundance.result import DifferentialAbundance, problem_settings
from polyurn.base.errors import DesignError
from polyurn.base.executors import Workers
from polyurn.base.options import Bounds, Option
from polyurn.base.running import Progress, Seed, Threads, running
from polyurn.data.study import Study, require_study
from polyurn.design import Design
from polyurn.design.options import Contrasts, Formula, Reference
from polyurn.design.variables import complete_column
from polyurn.prepare.normalization import Center, Normalization
from polyurn.prepare.prevalence import MinPrevalence
from polyurn.results.analysis import analysis
from polyurn.results.result import settings_of


@analysis
def block_bootstrap(
    study: Study,
    formula: Formula,
    *,
    unit: str,
    time: str,
    reference: Reference = None,
    contrasts: Contrasts = (),
    block_length: Annotated[int | None, Option(bounds=Bounds(1, 100_000, whole=True))] = None,
    resamples: Annotated[int, Option(bounds=Bounds(99, 10_000_000, whole=True))] = 9999,
    normalization: Normalization = "total",
    center: Center = None,
    min_prevalence: MinPrevalence = 0.1,
    seed: Seed = 0,
    threads: Threads = None,
    executor: Workers = None,
    progress: Progress = True,
) -> DifferentialAbundance:
    """Find the features that differ in a longitudinal study, whatever the dependence between a subject's samples.

    A term that is constant within subjects is tested by resampling whole subjects, and any other by resampling
    blocks of consecutive samples within each subject.

    Args:
        study: The counts or proportions, and the sample table.
        formula: The design, such as "~ group" or "~ group * day".
        unit: The column of subjects.
        time: The column that orders each subject's samples. The gaps between them are ignored.
        block_length: The samples in a block; by default chosen from the autocorrelation of the residuals.
        resamples: The number of resamples. No p-value is below 1 over one more than this.
    """
    if len(set(complete_column(require_study(study).samples, unit))) == study.shape[1]:
        raise DesignError(
            f"No two samples share a value of {unit!r}, so there is no series. Use differential_abundance."
        )
    method = BlockBootstrap(time=time, block_length=block_length, resamples=resamples)
    design = Design.of(formula, study, reference, unit=unit, empty_cells=True)
    problem = method.problem(study, design, normalization=normalization, center=center, min_prevalence=min_prevalence)
    hypotheses = Hypotheses.of_design(problem, contrasts)
    with running(seed, threads, progress) as run:
        fit, estimates = method.fit(problem, hypotheses, run, executor)
    resolved = problem_settings(formula, problem, contrasts)
    settings = settings_of("block_bootstrap", **resolved, block_length=fit.block_length)
    return DifferentialAbundance.of(problem, hypotheses, fit, estimates, settings)
