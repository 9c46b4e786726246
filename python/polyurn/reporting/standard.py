"""`pu.report`: the standard analysis of a study, as one page."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import polars as pl

from polyurn.abundance.methods import OptionalMethod, as_method
from polyurn.base.errors import InputError, OutputError, check_number
from polyurn.base.options import Bounds, Option, ShellForm
from polyurn.base.running import Progress, Seed, Threads, running
from polyurn.community.metrics import Metric
from polyurn.community.rarefying import Rarefy
from polyurn.data.study import Study, require_study
from polyurn.design.options import Formula, Reference, Unit
from polyurn.design.permutations import MOST_PERMUTATIONS
from polyurn.io.bundle import SUFFIX
from polyurn.io.output import Writer, check_writable, write_files
from polyurn.prepare.normalization import Center, Normalization, check_scale
from polyurn.reporting.steps import Options, Outcome, analyse
from polyurn.results.analysis import analysis
from polyurn.results.result import Plots, Result, settings_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Report(Result):
    """The standard analysis. `table` is that of differential abundance, and is empty if that could not run."""

    _outcome: Outcome

    @property
    def study(self) -> Study:
        """What was analysed: the specimens that were kept, after any decontamination and agglomeration."""
        return self._outcome.study

    @property
    def results(self) -> dict[str, Result]:
        """The result of each step, by the name of its function."""
        return dict(self._outcome.results)

    @property
    def skipped(self) -> dict[str, str]:
        """For each step that could not run on this study, the reason."""
        return dict(self._outcome.skipped)

    @property
    def methods(self) -> str:
        """A paragraph for a paper, on the steps that ran."""
        from polyurn.reporting.methods import paragraph

        return paragraph(self._outcome)

    def headline(self) -> str:
        from polyurn.reporting.sections import findings

        return "\n  ".join([f"Report on {self._outcome.subject}", *findings(self._outcome)])

    def plot(self, *, ax: Axes | None = None) -> Figure:
        """The volcano plot; or if there is none, the samples' depths."""
        results = self._outcome.results
        return results.get("differential_abundance", results["summarize"]).plot(ax=ax)

    def tables(self) -> dict[str, pl.DataFrame]:
        tables = {"table": self.table, "left_out": self._outcome.left_out}
        for step, result in self._outcome.results.items():
            tables |= {f"{step}_{name}": table for name, table in result.tables().items()}
        tables.pop("differential_abundance_table", None)  # That is `table`.
        tables.pop("decontaminate_cleaned_samples", None)  # A sample table may hold personal data.
        return tables

    def figures(self) -> dict[str, Figure]:
        from polyurn.reporting.sections import Picture, sections

        blocks = [block for section in sections(self._outcome) for block in section.blocks]
        return {block.name: block.figure for block in blocks if isinstance(block, Picture)}

    def html(self) -> str:
        """The whole page."""
        from polyurn.reporting.page import page

        return page(self._outcome, self.settings)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Writes the page to an HTML file; or to a `.polyurn` file, the whole report for `pu.load`."""
        if isinstance(path, str | os.PathLike) and Path(path).suffix.lower() == SUFFIX:
            return super().save(path)
        target = checked_page(path)
        return write_files(target.parent, {target.name: self._write_page})[0]

    def writers(self, *, plots: Plots) -> dict[str, Writer]:
        return super().writers(plots=plots) | {"report.html": self._write_page}

    def _write_page(self, path: Path) -> None:
        path.write_text(self.html(), encoding="utf-8", newline="\n")


@analysis
def report(
    study: Study,
    formula: Formula,
    out: Annotated[str | os.PathLike[str] | None, Option(in_shell=False, recorded=False, write=Report.save)] = None,
    *,
    reference: Reference = None,
    unit: Unit = None,
    controls: Annotated[
        pl.Expr | str | Iterable[str] | None,
        Option(shell=ShellForm(str | None, "--controls kind=control or --controls sample=B1,B2"), picks_samples=True),
    ] = None,
    batch: str | None = None,
    adjust_contamination: bool = True,
    min_depth: Annotated[float, Option(bounds=Bounds(0))] = 0,
    rank: str | None = None,
    rarefy: Rarefy = None,
    metric: Metric = "bray_curtis",
    method: OptionalMethod = None,
    normalization: Normalization = "total",
    center: Center = None,
    permutations: Annotated[int, Option(bounds=Bounds(1, MOST_PERMUTATIONS, whole=True))] = 9999,
    title: str | None = None,
    seed: Seed = 0,
    threads: Threads = None,
    progress: Progress = True,
) -> Report:
    """Run the standard analysis, and write it as one HTML file that opens offline.

    It covers depth, diversity, composition, ordination, PERMANOVA and differential abundance, and ends with a methods
    paragraph. A step that cannot run on this study says why.

    Args:
        study: Counts or proportions, with the sample table.
        formula: The design, such as "~ batch + group". The plots show its last variable.
        out: The HTML file to write. Without it, the result's `save` writes one.
        unit: The column of subjects, pairs or cages, if samples are not independent. Every test allows for it.
        controls: Which samples are negative controls. What they reveal is removed first, and they are left out.
        batch: The column of extraction batches, if each is to be cleaned by its own controls.
        adjust_contamination: Whether the tests set aside features that follow contamination, if that follows a term.
        min_depth: Leave out specimens with fewer reads, counted after any decontamination.
        rank: Add up the features at this rank of the taxonomy, after any decontamination.
        rarefy: The depth at which diversity is measured, and distances if they are depth-sensitive or depth follows
            a term. By default the least depth that is at least a tenth of the median.
        metric: The distance for the ordination and PERMANOVA.
        permutations: How many to draw for each permutation test.
        title: The page's heading.

    >>> import polyurn as pu
    >>> pu.report(pu.example(), "~ batch + group").results["permanova"].table["term"].to_list()
    ['batch', 'group', 'Residual', 'Total']
    """
    # A mistaken option is an error here, so that no step takes it for a reason not to run.
    check_scale(require_study(study), normalization, center)
    method = as_method(method)
    if not isinstance(rarefy, bool | None):
        check_number("rarefy", rarefy, 1, whole=True)
    if rarefy:
        study.require_counts("Rarefying")
    if batch is not None and controls is None:
        raise InputError("batch= tells which controls clean which specimens, so it needs controls=.")
    with running(seed, threads, progress):  # This checks `progress`.
        if out is not None:
            checked_page(out)

    options = Options(
        formula=formula,
        reference=reference,
        unit=unit,
        batch=batch,
        min_depth=min_depth,
        rank=rank,
        rarefy=rarefy,
        metric=metric,
        method=method,
        permutations=permutations,
        seed=seed,
        normalization=normalization,
        center=center,
    )
    outcome = analyse(study, controls, options, adjust_contamination, threads, progress)
    steps: dict[str, Any] = {name: result.settings for name, result in outcome.results.items()}
    used = vars(outcome.options) | method.settings
    settings = settings_of("report", **used, title=title, steps=steps, skipped=outcome.skipped)
    fit = outcome.results.get("differential_abundance")
    return Report(outcome.marked(fit.table) if fit else pl.DataFrame(schema={"feature": pl.String}), settings, outcome)


def checked_page(path: str | os.PathLike[str]) -> Path:
    """The path, once a page can be written there. The ending keeps a slip from replacing a table."""
    if not isinstance(path, str | os.PathLike) or Path(path).suffix.lower() not in (".html", ".htm"):
        raise OutputError(f"The report is one HTML file. Name it such as report.html, not {str(path)!r}.")
    target = Path(path).expanduser()
    check_writable(target.parent)
    if os.path.isdir(target):  # noqa: PTH112
        raise OutputError(f"Cannot write the report to {target}: it is a folder.")
    return target
