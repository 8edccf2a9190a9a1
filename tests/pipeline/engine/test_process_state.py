"""A run that starts Ray leaves the process as it found it."""

import sys

import pytest

from tests.pipeline.support import call

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("inline")]


def test_a_run_that_starts_ray_leaves_the_process_as_it_found_it(corpus):
    script = """
import faulthandler, multiprocessing, os, signal, sys, threading, melmill
def state():
    signals = {number: signal.getsignal(number) for number in signal.valid_signals()}
    caught = int(open("/proc/self/status").read().partition("SigCgt:")[2].split()[0], 16) & 0x7FFFFFFF
    return signals, caught, sys.excepthook, threading.excepthook, faulthandler.is_enabled()
before = state()
melmill.run(*sys.argv[1:], executor="ray", quiet=True)
assert state() == before, (state()[1:], before[1:])
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.map(abs, [-1]))
"""
    result = call(sys.executable, "-c", script, corpus.fill(1).save(), corpus.out)
    assert result.stdout == "[1]\n", result.stderr
