"""Independent pieces of an analysis, run here or on any `concurrent.futures` executor."""

from __future__ import annotations

import concurrent.futures
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import Any, TypeVar

from polyurn.errors import InputError
from polyurn.running import Run

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_WAKE_EVERY_SECONDS = 0.1


def spread(
    work: Callable[[Shared, Item, int], Outcome],
    shared: Shared,
    items: Sequence[Item],
    stage: str,
    executor: Executor | None,
    run: Run,
) -> list[Outcome]:
    """`work(shared, item, threads)` for each item, in order. An item must fix its own random numbers.

    `work` is a function at the top of a module, so that it can be pickled. An executor already keeps the
    cores busy, so there each piece gets one thread unless the caller asked for more.
    """
    report = run.report or (lambda *_: None)
    if executor is None:
        outcomes: list[Outcome] = []
        for item in items:
            report(stage, len(outcomes), len(items))
            outcomes.append(work(shared, item, run.threads))
        report(stage, len(items), len(items))
        return outcomes

    executor, sent = _sent_once(executor, shared)
    futures = [executor.submit(work, sent, item, run.threads or 1) for item in items]
    try:
        waiting = set(futures)
        while waiting:
            done, waiting = concurrent.futures.wait(waiting, _WAKE_EVERY_SECONDS)
            for future in done:
                future.result()
            report(stage, len(items) - len(waiting), len(items))
        return [future.result() for future in futures]
    finally:
        for future in futures:
            future.cancel()


def _sent_once(executor: Any, shared: object) -> tuple[Executor, Any]:
    """On Dask, `shared` becomes a task's result: each worker fetches it once, and it outlives any of them."""
    client = getattr(executor, "_client", executor)
    if hasattr(client, "get_executor"):
        return executor if client is not executor else client.get_executor(), client.submit(_Held(shared), pure=False)
    if not callable(getattr(executor, "submit", None)):
        raise InputError(f"executor must be a concurrent.futures executor or a Dask client, not {executor!r}.")
    return executor, shared


class _Held:
    """Keeps Dask from looking inside the value for tasks."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __call__(self) -> object:
        return self.value
