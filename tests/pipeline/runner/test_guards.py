"""A run that would publish nothing is refused, and one that removes cuts says so."""

import json

import pytest

import melmill
from tests.pipeline.support import contents


@pytest.fixture
def done(corpus, inline):
    corpus.fill(4).run()
    return corpus


@pytest.mark.parametrize("text", ["", "\n\r\n"])
def test_an_empty_manifest_is_refused(done, cli, text):
    expected = contents(done.out)
    done.manifest.write_text(text)
    status, _, err = cli("run", done.manifest, "-o", done.out)
    assert (status, "the inputs hold no cuts" in err, contents(done.out)) == (2, True, expected)


def test_steps_that_leave_nothing_are_refused(done):
    with pytest.raises(melmill.Refused, match="the steps filter out every cut"):
        done.run(min_duration=99)


def test_a_run_says_how_many_cuts_it_removes(done, cli):
    del done.cuts[:2]
    done.add("new")
    assert "would remove 2 cuts" in cli("run", done.save(), "-o", done.out, "--dry-run")[1]
    _, out, err = cli("run", done.manifest, "-o", done.out, "--json")
    assert (json.loads(out)["removed"], "removed 2 cuts" in err) == (2, True)
    assert done.run().removed == 0
