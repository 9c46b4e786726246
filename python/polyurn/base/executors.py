"""Independent pieces of an analysis, run here or on any `concurrent.futures` executor."""

from __future__ import annotations

import concurrent.futures
import functools
import io
import pickle
import queue
import sys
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
_OUR_PACKAGES = {"polyurn", "numpy", "scipy", "polars", *sys.stdlib_module_names}


def spread(
    work: Callable[[Shared, Item, int], Outcome],
    shared: Shared,
    items: Sequence[Item],
    stage: str,
    executor: Executor | None,
    run: Run,
) -> list[Outcome]:
    """`work(shared, item, threads)` for each item, in order. An item must fix its own random numbers.

    `work` is a function at the top of a module, so that it can be pickled. It may run in a forked child, so it makes no
    Polars query. An executor already keeps the cores busy, so there each piece gets one thread unless the caller
    asked for more.
    """
    outcomes: dict[int, Outcome] = {}

    def report() -> None:
        if run.report:
            run.report(stage, len(outcomes), len(items))

    if executor is not None:
        try:
            with ExitStack() as cleanup:
                submit = _submitter(executor, work, shared, cleanup)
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


def _submitter(executor: Any, work: Work, shared: object, cleanup: ExitStack) -> Submit:
    """`cleanup` cancels whatever has not run."""
    client = getattr(executor, "_client", executor)
    if is_a(client, "distributed", "Client"):
        return _on_dask(client, getattr(executor, "_kwargs", {}), work, shared, cleanup)
    if isinstance(executor, type) or not callable(getattr(executor, "submit", None)):
        raise InputError(f"executor must be a concurrent.futures executor or a Dask client, not {executor!r}.")
    if isinstance(executor, concurrent.futures.ProcessPoolExecutor):
        # A pool cannot address one worker, but all of them are on this machine and can read one file.
        path = Path(cleanup.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)), "polyurn.pickle")
        path.write_bytes(_pickled_for_pool(shared, executor))
        work, shared = functools.partial(_with_unpickled, work), path

    def submit(item: object, threads: int) -> Any:
        try:
            future = executor.submit(work, shared, item, threads)
        except BrokenExecutor:
            raise
        except RuntimeError as error:
            raise InputError(f"The executor takes no work: {error}.") from error
        cleanup.callback(future.cancel)
        return future

    return submit


def _on_dask(client: Any, options: dict[str, Any], work: Work, shared: object, cleanup: ExitStack) -> Submit:
    """`shared` becomes a task's result: each worker fetches it once, and unlike scattered data it outlives them all."""
    import cloudpickle
    import dask.config

    if client.status != "running" or client.asynchronous:
        raise InputError("The Dask client must be running, and not asynchronous.")
    options = options | {"pure": False}
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
        futures = [client.submit(bytes, _pickled(cloudpickle.dumps, shared), **options)]
    cleanup.callback(lambda: client.status == "running" and client.cancel(futures))

    def submit(item: object, threads: int) -> Any:
        futures.append(client.submit(_with_unpickled, work, futures[0], item, threads, **options))
        return futures[-1]

    return submit


def _pickled_for_pool(shared: object, pool: Any) -> bytes:
    """Refuses the caller's own code on forked workers, where it would hang at its first Polars query."""
    forks = pool._mp_context.get_start_method() == "fork"

    class Pickler(pickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            package = (getattr(value, "__module__", None) or "builtins").partition(".")[0]
            if forks and callable(value) and package not in _OUR_PACKAGES:
                raise InputError(
                    f"This pool forks its workers, where {getattr(value, '__name__', value)} would hang if it used "
                    'Polars. Make it as ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")).'
                )
            return NotImplemented

    stream = io.BytesIO()
    _pickled(Pickler(stream).dump, shared)
    return stream.getvalue()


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
