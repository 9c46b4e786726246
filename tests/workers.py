"""Pieces of work that other processes can import."""

import os
import time
from pathlib import Path

import polars as pl


class Parcel:
    """Notes in its folder which process unpickles it."""

    def __init__(self, folder, size=0):
        self.folder, self.ballast = Path(folder), bytes(size)

    def __setstate__(self, state):
        self.__dict__ = state
        with (self.folder / "arrivals").open("a") as log:
            print(os.getpid(), file=log)


def meet(parcel, item, threads):
    """Waits until two processes have taken part."""
    (parcel.folder / f"worker-{os.getpid()}").touch()
    wait_until(lambda: len(list(parcel.folder.glob("worker-*"))) > 1)
    return item, threads


def linger(folder, item, threads):
    """Starts, but ends only a while after the gate has opened."""
    (folder / f"started-{item}").touch()
    wait_until((folder / "gate").exists)
    time.sleep(0.1)


def refuse(shared, item, threads):
    return 1 / item


def totals(study):
    """A user's method, which makes a Polars query."""
    return study.counts.select(1 / (1 + pl.sum_horizontal(pl.exclude("feature")))).to_series().to_list()


class Fatal:
    """`totals`, but the first other process to reach its third call dies."""

    def __init__(self, folder):
        self.folder, self.parent, self.calls = folder, os.getpid(), 0

    def __call__(self, study):
        self.calls += 1
        if os.getpid() != self.parent and self.calls == 3 and not (self.folder / "died").exists():
            (self.folder / "died").touch()
            os._exit(1)
        return totals(study)


def wait_until(condition):
    deadline = time.monotonic() + 100
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
