"""The options of every long or random call: seed, threads and progress."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, TypeAlias

from polyurn.base.errors import InputError
from polyurn.base.options import Bounds, Option, ShellForm, check_option

if TYPE_CHECKING:
    import rich.progress

Report: TypeAlias = Callable[[str, int, int], object]
Seed: TypeAlias = Annotated[int, Option("The seed of the random numbers.", Bounds(0, 2**64 - 1, whole=True))]
Threads: TypeAlias = Annotated[
    int | None,
    Option("The number of threads; by default one for each core.", Bounds(1, 1024, whole=True), recorded=False),
]
Progress: TypeAlias = Annotated[
    bool | Report,
    Option(
        "Whether to show a bar on a terminal, or a function to call with (stage, done, total).",
        shell=ShellForm(bool),
        recorded=False,
    ),
]

_BAR_AFTER_SECONDS = 0.3


@dataclass(frozen=True)
class Run:
    """How the core is to run one call. Zero threads means all cores."""

    seed: int = 0
    threads: int = 0
    report: Report | None = None


@contextmanager
def running(seed: int = 0, threads: int | None = None, progress: Progress | None = False) -> Iterator[Run]:
    """Checks the three options, and shows a progress bar for as long as it is open."""
    check_option("seed", Seed, seed)
    check_option("threads", Threads, threads)
    if not (progress is None or isinstance(progress, bool) or callable(progress)):
        raise InputError(f"progress must be True, False or a function of (stage, done, total), not {progress!r}.")
    with ExitStack() as stack:
        report = progress if callable(progress) else _Bar(stack) if progress and _is_watched() else None
        yield Run(int(seed), int(threads or 0), report)


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())


class _Bar:
    """A bar that appears only once a call has turned out to be slow."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._due = time.monotonic() + _BAR_AFTER_SECONDS
        self._bar: rich.progress.Progress | None = None

    def __call__(self, stage: str, done: int, total: int) -> None:
        if time.monotonic() < self._due:
            return
        if self._bar is None:
            import rich.console
            import rich.progress

            console = rich.console.Console(stderr=True)
            bar = rich.progress.Progress(console=console, transient=True, auto_refresh=False, redirect_stdout=False)
            self._bar = self._stack.enter_context(bar)
            bar.add_task(stage)
        task = self._bar.tasks[0]
        if task.description != stage:
            self._bar.reset(task.id, description=stage)
        self._bar.update(task.id, completed=done, total=total, refresh=True)
