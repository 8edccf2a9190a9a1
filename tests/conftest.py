import gc
import multiprocessing
import os
import signal
from concurrent.futures import ProcessPoolExecutor

import pytest

# A shell's background job ignores Ctrl-C, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Two tests share the cores, so torch's threads must not spin while they wait for each other.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
# The tests of outages wait for as long as they need. The others must not wait for a server that they have
# ended.
os.environ.setdefault("MELMILL_OUTAGE_SECONDS", "3")
# Each search for cycles visits the millions of objects that torch and transformers import.
gc.set_threshold(50_000)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test on a cluster or with a peer is slow. Slow files start first, so no core idles at the end."""
    for item in items:
        if {"cluster", "peer", "wheel"} & set(item.fixturenames) or item.get_closest_marker("needs_peers"):
            item.add_marker(pytest.mark.slow)
    items.sort(key=lambda item: not item.getparent(pytest.Module).get_closest_marker("slow"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return only_gpu_skips((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return only_gpu_skips((yield))


def only_gpu_skips(report):
    if os.environ.get("CI") and report.skipped and "needs a GPU" not in str(report.longrepr):
        report.outcome, report.longrepr = "failed", f"only GPU tests may skip in CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def peer():
    """peer(function, ...) calls a function of tests/peer_code.py in the process that has those projects."""
    from tests import peer_code

    if not peer_code.FOLDER.exists():
        pytest.skip("needs scripts/install-peers")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), peer_code.enter) as pool:
        yield lambda *arguments, **options: pool.submit(peer_code.as_array, *arguments, **options).result()
