"""Independent pieces of an analysis, run here or on any `concurrent.futures` executor."""

from __future__ import annotations

import concurrent.futures
import functools
import multiprocessing
import pickle
import queue
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated, Any, TypeAlias, TypeVar

from polyurn.base.errors import InputError, PolyurnWarning, counted, warn
from polyurn.base.libraries import is_a
from polyurn.base.options import Option
from polyurn.base.running import Run

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

Workers: TypeAlias = Annotated[
    Executor | None,
    Option("A `concurrent.futures` executor or a Dask client to spread the work over.", in_shell=False, recorded=False),
]
Work: TypeAlias = Callable[[Any, Any, int], Any]
# From an item and its threads to a future, which is Dask's or the standard library's.
Submit: TypeAlias = Callable[[Any, int], Any]

_WAKE_EVERY_SECONDS = 0.1


def spread(
    work: Callable[[Shared, Item, int], Outcome],
    shared: Shared,
    items: Sequence[Item],
    stage: str,
    executor: Executor | None,
    run: Run,
    user_functions: Sequence[object] = (),
) -> list[Outcome]:
    """`work(shared, item, threads)` for each item, in order. An item must fix its own random numbers.

    `work` is a function at the top of a module, so that it can be pickled. It may run in a forked child, so it makes no
    Polars query. An executor already keeps the cores busy, so there each piece gets one thread unless the caller
    asked for more. `user_functions` are the caller's own among `shared`, of which no such promise holds.
    """
    outcomes: dict[int, Outcome] = {}

    def report() -> None:
        if run.report:
            run.report(stage, len(outcomes), len(items))

    if executor is not None:
        try:
            with ExitStack() as cleanup:
                submit = _submitter(executor, work, shared, user_functions, cleanup)
                for place, future in _finished([submit(item, run.threads or 1) for item in items], report):
                    outcomes[place] = future.result()
        except BrokenExecutor:
            left = counted(len(items) - len(outcomes), "piece")
            message = f"The executor lost a worker and takes no more work, so this process runs the last {left}."
            warn(message, PolyurnWarning)
    for place, item in enumerate(items):
        if place not in outcomes:
            report()
            outcomes[place] = work(shared, item, run.threads)
    report()
    return [outcomes[place] for place in range(len(items))]


def _finished(futures: list[Any], report: Callable[[], None]) -> Iterator[tuple[int, Any]]:
    """Each future and its place, as they finish. The wait wakes to report, and so that Windows sees Ctrl-C."""
    done: queue.SimpleQueue[int] = queue.SimpleQueue()
    for place, future in enumerate(futures):
        future.add_done_callback(lambda _, place=place: done.put(place))
    for _ in futures:
        found = None
        while found is None:
            report()
            with suppress(queue.Empty):
                found = done.get(timeout=_WAKE_EVERY_SECONDS)
        yield found, futures[found]


def _submitter(
    executor: Any, work: Work, shared: object, user_functions: Sequence[object], cleanup: ExitStack
) -> Submit:
    """`cleanup` cancels whatever has not run."""
    # Dask's executor has no public way to its client, without which the table would travel with every piece.
    client = getattr(executor, "_client", executor)
    if is_a(client, "distributed", "Client"):
        return _on_dask(executor, client, work, shared, cleanup)
    if isinstance(executor, type) or not callable(getattr(executor, "submit", None)):
        raise InputError(f"executor must be a concurrent.futures executor or a Dask client, not {executor!r}.")
    if isinstance(executor, concurrent.futures.ProcessPoolExecutor):
        # A pool cannot address one worker, but all of them are on this machine and can read one file.
        path = Path(cleanup.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)), "polyurn.pickle")
        path.write_bytes(_pickled(pickle.dumps, shared))
        names = [str(getattr(function, "__name__", function)) for function in user_functions]
        work, shared = functools.partial(_in_pool, names, work), path

    def submit(item: object, threads: int) -> Any:
        future = _submitted(executor, work, shared, item, threads)
        cleanup.callback(future.cancel)
        return future

    return submit


def _on_dask(executor: Any, client: Any, work: Work, shared: object, cleanup: ExitStack) -> Submit:
    """`shared` becomes a task's result: each worker fetches it once, and unlike scattered data it outlives them all."""
    import cloudpickle
    import dask.config

    if client.status != "running" or client.asynchronous:
        raise InputError("The Dask client must be running, and not asynchronous.")
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
        parcel = client.submit(bytes, _pickled(cloudpickle.dumps, shared), pure=False)
    # Cancelling a task cancels those that depend on it.
    cleanup.callback(lambda: client.status == "running" and client.cancel(parcel))
    return functools.partial(_submitted, executor, _with_unpickled, work, parcel, pure=False)


def _submitted(executor: Any, *call: object, **options: object) -> Any:
    try:
        return executor.submit(*call, **options)
    except BrokenExecutor:
        raise
    except RuntimeError as error:
        raise InputError(f"The executor takes no work: {error}.") from error


def _in_pool(user_functions: Sequence[str], work: Work, parcel: Path, item: object, threads: int) -> Any:
    """In a worker, the start method is that of its pool."""
    if user_functions and multiprocessing.get_start_method() == "fork":
        raise InputError(
            f"This pool forks its workers, where {user_functions[0]} would hang if it used Polars. "
            'Make it as ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")).'
        )
    return _with_unpickled(work, parcel, item, threads)


def _pickled(dump: Callable[[object], Outcome], shared: object) -> Outcome:
    try:
        return dump(shared)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise _cannot_travel(error) from error


def _with_unpickled(work: Work, parcel: bytes | Path, item: object, threads: int) -> Any:
    return work(_unpickled(parcel), item, threads)


@functools.lru_cache(maxsize=1)
def _unpickled(parcel: bytes | Path) -> object:
    try:
        return pickle.loads(parcel.read_bytes() if isinstance(parcel, Path) else parcel)
    except (AttributeError, ImportError) as error:
        raise _cannot_travel(error) from error


def _cannot_travel(error: Exception) -> InputError:
    return InputError(
        f"The work cannot be sent to the executor's workers ({error}). Define your function at the top of a module "
        "that they can import, or use a ThreadPoolExecutor."
    )
