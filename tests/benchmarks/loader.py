"""`to_torch` with 2 loader workers, against what people train with otherwise. An epoch is timed whole."""

import os
import statistics
import tempfile
import time
from functools import partial
from itertools import islice
from pathlib import Path

import lhotse
import numpy as np
import soundfile
import torch
from lhotse.dataset import DynamicBucketingSampler
from lhotse.dataset.collation import collate_custom_field, collate_features
from torch.utils.data import DataLoader, Dataset

import melmill
from tests import s3
from tests.benchmarks.bench import cuts_of, warm
from tests.benchmarks.peers import JOBS

BATCH_SECONDS = 200
RATE, HOP, CROP_FRAMES, CROPS_PER_BATCH = 16000, 160, 100, 32
TOKENS = "python:tests.benchmarks.token_extractor:Tokens"


class LhotseBatches(Dataset):
    def __getitem__(self, cuts):
        features, lengths = collate_features(cuts)
        codes, code_lengths = collate_custom_field(cuts, "codes", pad_value=0)
        text = [cut.supervisions[0].text for cut in cuts]
        return {"features": features, "lengths": lengths, "codes": codes, "more": code_lengths, "text": text}


class FlacCrops(Dataset):
    """As HiFi-GAN's code does when it fine-tunes: it reads a whole file and its mels, and slices both."""

    def __init__(self, cuts, mels):
        self.paths = [cut["recording"]["sources"][0]["source"] for cut in cuts]
        self.mels = mels

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, number):
        samples = soundfile.read(self.paths[number], dtype="float32")[0]
        mels = np.load(self.mels / f"{number}.npy")
        first = int(torch.randint(max(1, len(mels) - CROP_FRAMES - 1), ()))
        mels, samples = mels[first:][:CROP_FRAMES], samples[first * HOP :][: CROP_FRAMES * HOP]
        return {
            "features": np.pad(mels, ((0, CROP_FRAMES - len(mels)), (0, 0))),
            "audio": np.pad(samples, (0, CROP_FRAMES * HOP - len(samples))),
        }


def seconds_per_cut(bench, loaders, most_batches=None):
    times = {name: [] for name in loaders}
    for _ in range(bench.repeats):
        for name, make in loaders.items():
            loader = make()
            began = time.perf_counter()
            cuts = sum(len(batch["features"]) for batch in islice(loader, most_batches))
            times[name].append((time.perf_counter() - began) / cuts)
    return {name: statistics.median(own) for name, own in times.items()}


def our_loader(dataset, workers=JOBS, **options):
    return DataLoader(melmill.open(dataset).to_torch(**options), batch_size=None, num_workers=workers)


def loader(bench):
    torch.set_num_threads(1)
    warm(manifest := bench.corpus(bench.hours))
    bench.melmill(manifest, "--field", f"codes={TOKENS}", "--field", "audio=waveform")
    dataset = melmill.open(out := bench.out("melmill"))
    bench.peer("lilcom", manifest)
    (mels := bench.fresh("mels")).mkdir()
    cuts = lhotse.load_manifest(bench.out("lilcom") / "cuts.jsonl.gz")
    with lhotse.NumpyFilesWriter(bench.fresh("codes")) as writer:
        for cut in cuts:
            cut.codes = writer.store_array(cut.id, dataset.field("codes")[cut.id], 0.08, 0)
    cuts.to_file(with_codes := bench.out("lilcom") / "with-codes.jsonl.gz")
    for number, cut_id in enumerate(dataset):
        np.save(mels / f"{number}.npy", dataset[cut_id])

    def by_lhotse():
        lazy = lhotse.load_manifest_lazy(with_codes)
        sampler = DynamicBucketingSampler(lazy, max_duration=BATCH_SECONDS, num_buckets=30, shuffle=True)
        return DataLoader(LhotseBatches(), sampler=sampler, batch_size=None, num_workers=JOBS)

    batches = {"fields": ["codes"], "batch_seconds": BATCH_SECONDS}
    crop_seconds = CROP_FRAMES * HOP / RATE
    crops = {
        "fields": ["audio"],
        "crop_seconds": crop_seconds,
        "batch_seconds": CROPS_PER_BATCH * crop_seconds,
    }
    flac = FlacCrops(cuts_of(manifest), mels)
    times = seconds_per_cut(
        bench,
        {
            "batches": partial(our_loader, out, **batches),
            "Lhotse": by_lhotse,
            "crops": partial(our_loader, out, **crops),
            "FLAC": partial(DataLoader, flac, CROPS_PER_BATCH, shuffle=True, num_workers=JOBS),
        },
    )
    bench.note("Cuts a second", {name: round(1 / seconds) for name, seconds in times.items()})
    bench.note("Batches, against DynamicBucketingSampler with lilcom", times["Lhotse"] / times["batches"])
    bench.note("Crops, against slicing FLAC files", times["FLAC"] / times["crops"])
    lengths = [batch["features_lengths"] for batch in dataset.to_torch(**batches)]
    padded = sum(int(one.max()) * len(one) for one in lengths)
    bench.note("Padding, in percent", 100 * (1 - sum(int(one.sum()) for one in lengths) / padded))
    if s3.has_server():
        from_a_store(bench, out, batches)


def from_a_store(bench, out, options):
    with tempfile.TemporaryDirectory(dir=bench.work) as folder, s3.s3_server(Path(folder)) as environment:
        s3.upload(environment, out, "out")
        url = f"s3://{s3.BUCKET}/out"
        times = seconds_per_cut(bench, {"a disk": partial(our_loader, out, 1, **options)})
        for delay in 0, 20:
            with s3.proxy(environment["AWS_ENDPOINT_URL"], delay / 1000) as (endpoint, _):
                os.environ.update(environment | {"AWS_ENDPOINT_URL": endpoint})
                times |= seconds_per_cut(
                    bench, {f"S3, {delay} ms": partial(our_loader, url, 1, **options)}, 60
                )
    bench.note("One worker, cuts a second", {name: round(1 / seconds) for name, seconds in times.items()})
    bench.note("S3 with 20 ms of delay: share of the local speed", times["a disk"] / times["S3, 20 ms"])
