"""`polyurn report`, which writes one file where the other commands write a folder."""

from collections.abc import Callable, Sequence
from pathlib import Path

from polyurn.base.errors import OutputError
from polyurn.cli.analysis import study_command
from polyurn.io.output import check_apart
from polyurn.reporting.standard import Report, checked_page, report

_PAGE = Path("report.html")


def report_command() -> Callable[..., None]:
    return study_command(report, _write_page, check_out=_check_page)


def _check_page(out: Path | None) -> None:
    if out is None and _PAGE.exists():
        raise OutputError(f"{_PAGE} exists already. Name another file as --out, or this one to replace it.")
    checked_page(out or _PAGE)


def _write_page(result: Report, inputs: Sequence[Path], *, out: Path = _PAGE) -> None:
    """Writes the report, and prints its findings.

    Args:
        out: The HTML file to write.
    """
    check_apart(out.parent, [out.name], inputs)
    print(f"{result.summary()}\n\nWrote {result.save(out)}", flush=True)
