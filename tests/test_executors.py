"""`executor=` on threads, on pools of processes and on a real Dask cluster."""

import multiprocessing
import os
import signal
import tempfile
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache

import numpy as np
import polyurn as pu
import pytest
import workers
from builders import simulate, two_groups
from polars.testing import assert_frame_equal
from polyurn.base.executors import spread
from polyurn.base.running import Run

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and fork")
pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded:DeprecationWarning")

STUDY = two_groups(40)
SERIES = simulate(np.zeros((30, 24)), id=list("abcdef") * 4, day=np.arange(24) // 6, group=list("xy") * 12)
ALPHAS = [[20, 20, 20], [24, 18, 18]]
METHODS = {"sampled": {"prior": "flat", "ess": 200}, "fitted": "negative_binomial"}
ANALYSES = {
    "benchmark": lambda **how: pu.benchmark(STUDY, methods=METHODS, group_size=4, repeats=2, **how),
    "abundance_power": lambda **how: pu.abundance_power(STUDY, "group", sizes=[4], method="linear", repeats=2, **how),
    "block_bootstrap": lambda **how: pu.block_bootstrap(SERIES, "group", unit="id", time="day", resamples=999, **how),
    "goodness_of_fit": lambda **how: pu.goodness_of_fit(two_groups(150), models="poisson", simulations=19, **how),
    "community_power": lambda **how: pu.community_power(sizes=[4, 9], simulations=13, switching=0.25, **how),
    "dirichlet_sizes": lambda **how: pu.dirichlet_power(alphas=ALPHAS, sizes=[9, 4, 6], simulations=30, **how),
    "dirichlet_search": lambda **how: pu.dirichlet_power(alphas=ALPHAS, simulations=30, **how),
}
EVERY_KIND = ["threads", "spawned", pytest.param("forked", marks=posix), "client", "dask_executor"]


@cache
def alone(analysis):
    return ANALYSES[analysis](seed=3)


def pool(method):
    return ProcessPoolExecutor(2, mp_context=multiprocessing.get_context(method))


@pytest.fixture(scope="module")
def threads():
    with ThreadPoolExecutor(2) as executor:
        yield executor


@pytest.fixture(scope="module")
def spawned():
    with pool("spawn") as executor:
        yield executor


@pytest.fixture
def forked():
    """Polars has started its threads by the time this forks."""
    STUDY.counts.sort("s0").group_by("s1").len()
    with pool("fork") as executor:
        yield executor


@pytest.fixture(scope="module")
def client():
    from distributed import Client, LocalCluster

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture
def dask_executor(client):
    return client.get_executor()


@pytest.fixture
def executor(request):
    return request.getfixturevalue(request.param)


def on(*kinds):
    return pytest.mark.parametrize("executor", kinds, indirect=True)


@on(*EVERY_KIND)
def test_a_seed_gives_the_result_of_one_process(executor):
    for name, analysis in ANALYSES.items():
        calls = []
        result = analysis(seed=3, executor=executor, progress=lambda *call, calls=calls: calls.append(call))
        assert result.settings == alone(name).settings
        for part, table in result.tables().items():
            assert_frame_equal(table, alone(name).tables()[part], check_exact=True)
        assert calls[-1][1] == calls[-1][2]


@on("spawned", "client", "dask_executor")
def test_each_worker_gets_the_table_once(executor, tmp_path):
    outcomes = spread(workers.meet, workers.Parcel(tmp_path), range(20), "", executor, Run())
    assert outcomes == [(item, 1) for item in range(20)]
    arrivals = (tmp_path / "arrivals").read_text().split()
    assert len(arrivals) == len(set(arrivals)) == 2


def test_dask_moves_a_large_table_to_the_second_worker_once_and_then_forgets_it(client, tmp_path):
    size = 12_000_000
    spread(workers.meet, workers.Parcel(tmp_path, size), range(20), "", client, Run())
    logs = client.run(lambda dask_worker: [entry["total"] for entry in dask_worker.transfer_incoming_log])
    assert [total // size for log in logs.values() for total in log if total >= size] == [1]
    workers.wait_until(lambda: not client.cluster.scheduler.tasks)


def test_the_options_of_a_dask_executor_hold(client):
    pids = client.run(os.getpid)
    for address, pid in pids.items():
        assert spread(lambda *_: os.getpid(), 0, range(6), "", client.get_executor(workers=address), Run()) == [pid] * 6


@on(*EVERY_KIND)
def test_errors_come_back_as_they_are_and_the_executor_lives_on(executor):
    with pytest.raises(pu.InputError, match="features pass"):
        pu.benchmark(STUDY, group_size=4, min_mean=300, executor=executor)
    with pytest.raises(ZeroDivisionError):
        spread(workers.refuse, None, [2, 0, 1], "", executor, Run())
    assert spread(workers.refuse, None, [2, 1], "", executor, Run()) == [0.5, 1]


@on(*EVERY_KIND)
def test_ctrl_c_cancels_what_has_not_started_and_leaves_no_file(executor, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def interrupt(stage, done, total):
        if any(tmp_path.glob("started-*")):
            signal.default_int_handler(signal.SIGINT, None)

    with pytest.raises(KeyboardInterrupt):
        spread(workers.linger, tmp_path, range(100), "", executor, Run(report=interrupt))
    (tmp_path / "gate").touch()
    assert spread(workers.refuse, None, [1] * 6, "", executor, Run()) == [1] * 6
    left = [path.name for path in tmp_path.iterdir() if path.name != "gate"]
    assert len(left) < 50 and all(name.startswith("started") for name in left)


def contest(method, executor=None):
    return pu.benchmark(STUDY, methods={"own": method}, group_size=4, repeats=12, executor=executor).repeats


def test_killing_a_pool_s_worker_loses_nothing(tmp_path):
    with pool("spawn") as executor:
        for _ in ("while it breaks", "once it is broken"):
            with pytest.warns(pu.PolyurnWarning, match="lost a worker"):
                table = contest(workers.Fatal(tmp_path), executor)
            assert_frame_equal(table, contest(workers.totals), check_exact=True)


@posix
def test_a_forking_pool_refuses_the_caller_s_code(forked, tmp_path):
    for method in (workers.totals, workers.Fatal(tmp_path)):
        with pytest.raises(pu.InputError, match=r"forks its workers.*spawn"):
            contest(method, forked)


@posix
def test_a_fork_server_s_pool_takes_the_caller_s_code():
    with pool("forkserver") as executor:
        assert_frame_equal(contest(workers.totals, executor), contest(workers.totals), check_exact=True)


def test_what_cannot_travel_is_named(spawned, client, monkeypatch):
    with pytest.raises(pu.InputError, match=r"lambda.*top of a module"):
        contest(lambda study: workers.totals(study), spawned)
    assert_frame_equal(contest(lambda study: workers.totals(study), client), contest(workers.totals))
    with pytest.raises(pu.InputError, match="lock"):
        spread(workers.refuse, threading.Lock(), [1], "", client, Run())

    # As in a notebook, whose functions the workers cannot import.
    def typed_in(study): ...

    typed_in.__module__, typed_in.__qualname__ = "workers", "typed_in"
    monkeypatch.setattr(workers, "typed_in", typed_in, raising=False)
    with pytest.raises(pu.InputError, match=r"typed_in.*top of a module"):
        contest(typed_in, spawned)


def test_what_takes_no_work_is_refused(client):
    with ThreadPoolExecutor() as closed, type(client)(client.cluster, set_as_default=False) as closed_client:
        pass
    with client.get_executor() as closed_executor:
        pass
    refusals = [(4, "must be"), (ThreadPoolExecutor, "must be"), (closed, "shutdown"), (closed_client, "running")]
    refusals.append((closed_executor, "shutdown"))
    for executor, message in refusals:
        with pytest.raises(pu.InputError, match=message):
            pu.community_power(executor=executor)


def test_killing_a_dask_worker_loses_nothing(client, tmp_path):
    """Stands last, because it may leave the cluster a worker short."""
    assert_frame_equal(contest(workers.Fatal(tmp_path), client), contest(workers.totals), check_exact=True)
    assert (tmp_path / "died").exists()
