"""A job on the lowest versions of Ray and Lhotse that pyproject.toml allows."""

import os
import re
import sys

import pytest

from tests.long_recording import RATE, long_recording
from tests.material import ROOT
from tests.pipeline.support import call

pytestmark = pytest.mark.slow
FOLDER = ROOT / ".venv/lowest"
JOB = """
import lhotse, melmill, numpy, ray, sys

steps = {"segment": True, "score": "dnsmos", "perturb_speed": [1.1], "executor": "ray"}
first = melmill.run(sys.argv[1], sys.argv[2], **steps)
again = melmill.run(sys.argv[1], sys.argv[2], **steps, filter="dnsmos > 1")
assert first.computed == again.reused > 0 == again.computed
for cut in melmill.open(sys.argv[2]).cuts():
    assert numpy.abs(cut.load_features() - cut.compute_features(lhotse.Fbank())).mean() < 0.02
    assert cut.dnsmos > 1
print(f"ray[data]>={ray.__version__} lhotse>={lhotse.__version__}")
"""


@pytest.mark.skipif(not FOLDER.exists(), reason="needs scripts/setup-slow-tests")
def test_labels_a_rerun_and_cuts(corpus):
    corpus.write("talk.flac", samples=long_recording()[: 20 * RATE])
    path = os.pathsep.join(filter(None, [str(FOLDER), os.environ.get("PYTHONPATH")]))
    result = call(sys.executable, "-c", JOB, corpus.audio, corpus.out, env=os.environ | {"PYTHONPATH": path})
    assert result.returncode == 0, result.stderr
    used = re.findall(r"\S+>=\d+\.\d+", result.stdout)
    assert len(used) == 2 and all(f'"{one}"' in (ROOT / "pyproject.toml").read_text() for one in used)
