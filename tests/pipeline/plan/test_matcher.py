"""A cut gets only its own rows, and they follow its names."""

import shutil
from itertools import count
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import xxhash

from tests.pipeline.support import contents, make_cut, rejects, shards

pytestmark = pytest.mark.usefixtures("inline")


def colliding_paths(folder):
    seen = {}
    for number in count():
        path = str(folder / f"clip_{number:07}.wav")
        if (first := seen.setdefault(xxhash.xxh32_intdigest(ascii([path]).encode()), path)) != path:
            return [Path(first), Path(path)]


@pytest.mark.parametrize("options", [{}, {"trust_stored": True}], ids=str)
@pytest.mark.slow
def test_paths_with_one_short_hash_keep_their_own_rows(corpus, options):
    first, second = (corpus.write(path.name) for path in colliding_paths(corpus.audio))
    others = corpus.fill(3).cuts
    corpus.cuts = [make_cut("a", first, 1.0), make_cut("b", second, 1.0), *others]
    corpus.run()
    right = dict(contents(corpus.out))
    first.unlink(), second.unlink()
    # The cuts change places, and then one takes the id and loses the row of the other.
    corpus.cuts = [make_cut("b", first, 1.0), make_cut("a", second, 1.0), *others]
    corpus.run(**options)
    assert dict(contents(corpus.out)) == right | {"a": right["b"], "b": right["a"]}
    corpus.cuts = [make_cut("b", first, 1.0), *others]
    corpus.run(**options), shutil.rmtree(corpus.out / "kept")
    corpus.cuts = [make_cut("b", second, 1.0), *others]
    corpus.run(**options, max_rejects=1)
    assert rejects(corpus.out) == {"b": "missing"}


def test_edited_names_and_texts_reach_the_shards_and_the_list_of_filtered_cuts(corpus):
    first, second = corpus.fill(2).cuts
    corpus.run(max_duration=1.01)
    first["recording"]["id"] = "renamed"
    corpus.run(max_duration=1.01)
    second["supervisions"][0]["text"] = "corrected"
    assert corpus.run(max_duration=1.01).computed == 0
    assert [pq.read_table(one)["recording_id"].to_pylist() for one in shards(corpus.out)] == [["renamed"]]
    (row,) = pq.read_table(corpus.out / "filtered.parquet").to_pylist()
    assert (row["text"], row["duration"]) == ("corrected", 1.0625)
