"""An edit to what a user's code uses is noticed, and `--recompute` covers the rest."""

import pytest

import melmill
from tests.pipeline.support import published

pytestmark = pytest.mark.usefixtures("inline")


# In each, VALUE is replaced, and `value(key)` then changes for the key "uh", which no test signal has.
EDITS = {
    "set": {"mine.py": "WORDS = {'um', 'VALUE'}\ndef value(key): return key in WORDS"},
    "dict": {"mine.py": "WORDS = {'a': {'VALUE': 1}}\ndef value(key): return key in WORDS['a']"},
    "pattern": {
        "mine.py": "import re\nWORDS = re.compile('VALUE')\ndef value(key): return bool(WORDS.match(key))"
    },
    "array": {"mine.py": "import numpy\nWORDS = numpy.array(['VALUE'])\ndef value(key): return key in WORDS"},
    "default": {"mine.py": "WORD = 'VALUE'\ndef value(key, word=WORD): return key == word"},
    "closure": {"mine.py": "def make(word): return lambda key: key == word\nvalue = make('VALUE')"},
    "helper": {"mine.py": "from helper import value", "helper.py": "def value(key): return key == 'VALUE'"},
    "helper's value": {
        "mine.py": "import helper\ndef value(key): return key == helper.WORD",
        "helper.py": "WORD = 'VALUE'",
    },
    "late import": {
        "mine.py": "def value(key):\n    import helper\n    return key == helper.WORD",
        "helper.py": "WORD = 'VALUE'",
    },
    "file at import": {
        "mine.py": "WORDS = set(open('list').read().split())\ndef value(key): return key in WORDS",
        "list": "VALUE",
    },
    "file at a call": {
        "mine.py": "from functools import cache\n@cache\ndef words(): return open('list').read()\n"
        "def value(key): return key == words()",
        "list": "VALUE",
    },
}


USERS = """
CACHE = {}

def score(samples, cut):
    CACHE[cut.id] = len(CACHE)
    return {"found": value(cut.supervisions[0].text)}

class Found:
    frame_shift = 0.01
    def extract(self, samples, sampling_rate):
        self.calls = getattr(self, "calls", 0) + 1
        return samples[0, ::160, None] * 0 + value("uh" if samples.shape[1] == 8000 else "")
"""


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_to_what_a_user_s_code_uses_is_noticed(corpus, install, edit):
    corpus.add("a", 0.5)["supervisions"][0]["text"] = "uh"

    def edited(word):
        files = {name: text.replace("VALUE", word) for name, text in EDITS[edit].items()}
        install(files | {"mine.py": files["mine.py"] + USERS})

    def scored():
        summary = corpus.run(score="python:mine:score")
        return summary.labels["score"]["computed"], published(corpus.out)[0]["custom"]["found"]

    def extracted(**options):
        summary = corpus.run(features="python:mine:Found", output="other", **options)
        return summary.computed, melmill.open("other")["a"].max()

    edited("ah")
    assert [scored(), scored(), extracted(), extracted()] == [(1, 0), (0, 0)] * 2
    edited("ah")
    assert [scored(), extracted()] == [(0, 0)] * 2
    edited("uh")
    assert [scored(), scored()] == [(1, 1), (0, 1)]
    with pytest.raises(melmill.Refused, match="(?s)that its code uses has changed.*--replace"):
        extracted()
    assert extracted(replace=True) == (1, 1)


def test_recompute_computes_one_output_or_label_again(corpus, monkeypatch):
    options = {"score": "audio", "fields": {"energy": "energy"}}
    corpus.fill(2).run(**options)

    def computed(**more):
        summary = corpus.run(**options, **more)
        return [name for name, own in (summary.outputs | summary.labels).items() if own["computed"]]

    for name in "energy", "energy", "features", "measures", "measures":
        assert [computed(recompute=name), computed()] == [[name], []]
    with monkeypatch.context() as patch, pytest.raises(melmill.Failed):
        patch.setattr("melmill.runner.stages.publish", None)
        computed(recompute="features")
    assert computed(recompute="features") == []
    corpus.check()
    with pytest.raises(melmill.Refused, match="did you mean 'energy'"):
        computed(recompute="enrgy")
