"""What every long call promises: threads, progress, Ctrl-C, fork, and a quick import."""

import os
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import arviz
import numpy as np
import polyurn as pu
import pytest
from builders import two_groups
from polars.testing import assert_frame_equal

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals, terminals and fork")


def python(code, **options):
    return subprocess.Popen([sys.executable, "-c", textwrap.dedent(code)], stdout=subprocess.PIPE, text=True, **options)


def test_threads_change_nothing_and_the_seed_does():
    study = two_groups(200)
    with ThreadPoolExecutor(3) as executor:
        fits = list(executor.map(lambda threads: pu.differential_abundance(study, "group", threads=threads), [1, 2, 5]))
    for fit in fits[1:]:
        assert_frame_equal(fit.table, fits[0].table, check_exact=True)
    assert not pu.differential_abundance(study, "group", seed=1).table.equals(fits[0].table)


def test_progress_ends_complete_and_is_silent_off_a_terminal(capfd):
    calls = []
    pu.differential_abundance(two_groups(), "group", progress=lambda *call: calls.append(call))
    assert calls[-1] == ("sampling features", 60, 60)
    pu.differential_abundance(two_groups(), "group", ess=100_000)
    assert capfd.readouterr() == ("", "")


def test_an_error_in_the_callback_stops_the_run():
    with pytest.raises(ZeroDivisionError):
        pu.differential_abundance(two_groups(5000), "group", ess=1_000_000, progress=lambda *_: 1 / 0)


@posix
def test_a_terminal_gets_a_bar():
    import pty

    reader, terminal = pty.openpty()
    code = "import polyurn as pu; pu.differential_abundance(pu.example(), 'group', ess=1_000_000, threads=1)"
    with python(code, stderr=terminal, env={**os.environ, "TERM": "xterm"}) as child:
        os.close(terminal)
        shown = b""
        while b"%" not in shown.partition(b"sampling features")[2]:
            shown += os.read(reader, 4096)
        child.kill()
    os.close(reader)
    assert b"sampling features" in shown


@posix
def test_ctrl_c_stops_a_run_long_before_its_end():
    code = """
        import polyurn as pu
        done = []
        try:
            pu.differential_abundance(
                pu.example(), "group", ess=1_000_000, threads=1,
                progress=lambda stage, now, _: stage == "sampling features" and (done.append(now), print(flush=True)),
            )
        except KeyboardInterrupt:
            print("stopped" if done[-1] < 150 else "late")
    """
    with python(code) as child:
        child.stdout.readline()
        child.send_signal(signal.SIGINT)
        assert child.communicate(timeout=120)[0].split() == ["stopped"]


@posix
def test_a_forked_child_can_run_an_analysis():
    code = """
        import multiprocessing, warnings
        import polyurn as pu
        warnings.simplefilter("ignore")
        def best(study):
            study = study or pu.example().filter_features(min_samples=1)
            fit = pu.differential_abundance(study, "~ C(batch) * group", threads=2)
            return repr(fit), fit.contrast("group", "control", "treated").rows()
        study = pu.example()
        first = best(study)
        study.counts.sort("S01").group_by("S02").len()
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(pool.map_async(best, [study, None]).get(60) == [first, first])
    """
    with python(code) as child:
        assert child.communicate(timeout=120)[0].split() == ["True"]


def test_the_import_and_a_plain_formula_load_nothing_heavy():
    code = """
        import sys
        import polyurn as pu
        heavy = {"scipy", "pandas", "formulaic", "matplotlib", "rich", "cyclopts"}
        print(*sorted(heavy & set(sys.modules)), "|")
        pu.differential_abundance(pu.example(), "~ batch + group")
        print(*sorted(heavy & set(sys.modules)))
    """
    with python(code) as child:
        assert child.communicate(timeout=120)[0].split() == ["|", "scipy"]


@pytest.mark.parametrize("shape", [(4, 1000), (16, 64), (3, 301), (1, 500)])
@pytest.mark.parametrize("kind", ["independent", "correlated", "antithetic", "apart", "heavy", "tied"])
def test_diagnostics_match_arviz(shape, kind):
    draws = np.random.default_rng(0).normal(size=shape)
    for step in range(1, shape[1]):
        draws[:, step] += {"correlated": 0.9, "antithetic": -0.4}.get(kind, 0) * draws[:, step - 1]
    changes = {
        "apart": draws + np.arange(shape[0])[:, None],
        "heavy": np.exp(8 * draws),
        "tied": np.round(2 * draws),
    }
    draws = changes.get(kind, draws)
    ess, r_hat = pu.mixing(draws)
    assert ess == pytest.approx(float(arviz.ess(draws)), rel=0.02)
    if shape[0] > 1:
        assert r_hat == pytest.approx(float(arviz.rhat(draws)), abs=1e-3)


def test_each_public_name_can_be_the_first_that_is_used(tmp_path):
    code = """
import importlib, pkgutil, sys, polyurn
for name in polyurn.__all__:
    for module in [one for one in sys.modules if one.startswith("polyurn") and one != "polyurn._core"]:
        del sys.modules[module]
    assert callable(getattr(importlib.import_module("polyurn"), name))
    assert "matplotlib" not in sys.modules
assert not {module.name for module in pkgutil.iter_modules(polyurn.__path__)} & set(polyurn.__all__)
"""
    subprocess.run(
        [sys.executable, "-X", f"pycache_prefix={tmp_path}", "-c", code],
        check=True,
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": ""},
    )
