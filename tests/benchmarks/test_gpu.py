import pytest

from tests.benchmarks import gpu_batching
from tests.benchmarks.gpu import NAMES, compare
from tests.kernels.emulator import Card


@pytest.mark.parametrize("name", NAMES)
def test_the_gpu_benchmark_runs_on_the_emulator_and_its_two_sides_agree(name):
    speeds = compare(Card(), lambda: None, name, cuts=2, length=3000, repeats=1)
    assert {title: len(pair) for title, pair in speeds.items()} == {"kernel alone": 2, "with copies": 2}


def test_the_batching_benchmark_runs_on_a_cpu_and_its_two_sides_agree():
    assert set(gpu_batching.compare("cpu", lambda: None, cuts=3, longest=1.5, layers=1, repeats=1)) == {
        "loop",
        "batched",
    }
