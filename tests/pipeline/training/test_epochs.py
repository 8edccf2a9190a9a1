"""Each pass over `to_torch` is a new epoch, and resuming continues the count."""

import multiprocessing
import pickle
from itertools import islice

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader
from torchdata.nodes import IterableWrapper, Loader, MultiNodeWeightedSampler
from torchdata.stateful_dataloader import StatefulDataLoader

import melmill
from melmill.training import batches
from tests.pipeline.support import Corpus, without_processes


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    corpus = Corpus(tmp_path_factory.mktemp("epochs")).fill(12)
    with pytest.MonkeyPatch.context() as patch:
        without_processes(patch.setattr)
        corpus.run()
    return melmill.open(corpus.out)


def seen(items):
    return [(item["id"], item["crop_start"]) for item in items]


def cropped(dataset, **options):
    return dataset.to_torch(crop_seconds=0.2, **options)


def epoch(dataset, number, **options):
    stream = cropped(dataset, **options)
    stream.set_epoch(number)
    return seen(stream)


@pytest.mark.parametrize(
    "workers",
    [
        {},
        {"num_workers": 2},
        {"num_workers": 2, "persistent_workers": True},
        {"num_workers": 2, "persistent_workers": True, "multiprocessing_context": "spawn"},
    ],
    ids=str,
)
def test_each_pass_is_the_next_epoch(dataset, workers):
    stream = cropped(dataset)
    loader = DataLoader(stream, batch_size=None, **workers)
    passes = []
    for _ in range(3):
        torch.manual_seed(0)  # The loader's workers then have the same seeds in every pass.
        passes.append(seen(loader))
    assert passes == [epoch(dataset, number) for number in range(3)]
    assert len(set(map(tuple, passes))) == 3
    stream.set_epoch(7)
    assert [seen(loader), seen(loader)] == [epoch(dataset, 7), epoch(dataset, 8)]


def test_passes_with_other_workers_and_unfinished_passes_count_too(dataset):
    stream = pickle.loads(pickle.dumps(cropped(dataset)))
    for number, workers in enumerate([0, 3, 1, 0, 2, 3]):
        loader = DataLoader(stream, batch_size=None, num_workers=workers)
        assert seen(islice(loader, 5)) == epoch(dataset, number)[:5]


def test_forked_ranks_count_their_passes_apart(dataset):
    stream = cropped(dataset, world_size=2)
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()

    def train(rank):
        stream._ranks.rank = rank
        results.put([seen(stream), seen(stream)])

    for rank in range(2):
        (process := context.Process(target=train, args=[rank])).start()
        process.join()
        assert results.get() == [epoch(dataset, number, rank=rank, world_size=2) for number in range(2)]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("done", [5, None])
def test_the_passes_after_a_resumed_one_go_on_counting(dataset, workers, done):
    def new_loader():
        return StatefulDataLoader(cropped(dataset), batch_size=None, num_workers=workers)

    first = new_loader()
    seen(first), seen(first), seen(islice(first, done))
    resumed = new_loader()
    resumed.load_state_dict(first.state_dict())
    expected = (
        [epoch(dataset, 2)[done:], epoch(dataset, 3)] if done else [epoch(dataset, 3), epoch(dataset, 4)]
    )
    assert [seen(resumed), seen(resumed)] == expected


def test_a_mix_changes_with_each_pass_and_resumes(dataset):
    def new_mix():
        nodes = {name: IterableWrapper(cropped(dataset, seed=seed)) for seed, name in enumerate("ab")}
        return Loader(MultiNodeWeightedSampler(nodes, weights={"a": 3.0, "b": 1.0}))

    mix = new_mix()
    assert set(seen(mix)) != set(seen(mix))
    items = iter(mix)
    seen(islice(items, 7))
    resumed = new_mix()
    resumed.load_state_dict(mix.state_dict())
    assert seen(resumed) == seen(items)


def test_an_unshuffled_pass_repeats_no_cut_unless_it_is_told_to(dataset):
    def ids(**options):
        streams = (dataset.to_torch(shuffle=False, rank=rank, world_size=5, **options) for rank in range(5))
        return sorted(item["id"] for stream in streams for item in stream)

    assert ids() == sorted(dataset)
    assert len(ids(even_ranks=True)) == 15


def test_every_epoch_has_as_many_batches():
    durations = np.random.default_rng(0).uniform(1, 20, 3000)
    totals = {batches.by_length(durations, 100, np.random.default_rng(seed)).total for seed in range(20)}
    assert len(totals) == 1
    assert batches.by_length(np.full(100, 10.0), 200, np.random.default_rng(0)).total == 5


def test_crops_of_outputs_whose_frames_seldom_meet(corpus, inline):
    corpus.add("a", 6, rate=22050)
    corpus.run(features="hifigan", fields={"other": "fbank"})
    dataset = melmill.open(corpus.out)
    stream = dataset.to_torch(fields=["other"], crop_seconds=1.0)
    items = [item for _ in range(30) for item in stream]
    assert len({item["crop_start"] for item in items}) > 20
    for item in items:
        frame = item["crop_start"] * 22050 / 256
        assert frame == pytest.approx(round(frame))
        np.testing.assert_array_equal(item["features"], dataset["a"][round(frame) :][:86])
        nearest = round(item["crop_start"] * 100)
        np.testing.assert_array_equal(item["other"], dataset.field("other")["a"][nearest:][:100])


def test_a_field_in_which_the_supervisions_differ_is_none(corpus, inline):
    (said,) = corpus.add("a", 2)["supervisions"]
    corpus.cuts[0]["supervisions"] = [
        said | {"id": name, "speaker": name, "language": "en", "custom": {"mood": name, "room": 7}}
        for name in ("first", "second")
    ]
    corpus.run()
    names = ["speaker", "language", "mood", "room"]
    (item,) = melmill.open(corpus.out).to_torch(fields=names)
    assert [item[name] for name in names] == [None, "en", None, 7]
