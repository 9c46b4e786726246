"""What the summary of a fit says of its design."""

from collections.abc import Sequence

from polyurn.abundance.problem import Problem
from polyurn.abundance.tables import INESTIMABLE
from polyurn.abundance.unequal_variance import outlier_notes
from polyurn.base.errors import listing
from polyurn.design import Design


def unit_lines(design: Design, dependence_notes: Sequence[str]) -> list[str]:
    """How many units there are, and what each term was judged against."""
    units = design.units_in_words
    return [*([f"the samples come from {units}"] if units else []), *dependence_notes]


def inestimable_lines(names: Sequence[str]) -> list[str]:
    """A line for these coefficients or terms, if there are any."""
    return [f"{listing(names)} {INESTIMABLE}"] if names else []


def design_lines(problem: Problem) -> list[str]:
    """How each variable and unit was taken, and which samples lie far out."""
    return [*problem.design.describe(), *outlier_notes(problem.design, problem.study.sample_ids)]


def design_section(lines: Sequence[str]) -> list[str]:
    return ["", "Design", *(f"  {line}" for line in lines)] if lines else []
