"""What melmill is compared with. Each runs as a process of its own, given NAME MANIFEST OUT."""

import gzip
import json
import multiprocessing
import sys
from functools import cache, partial
from pathlib import Path

JOBS = 2
MODELS = {"mimi": "kyutai/mimi", "wav2vec2": "facebook/wav2vec2-base-960h", "whisper": "openai/whisper-base"}


def lines_of(manifest):
    with gzip.open(manifest) as file:
        return file.readlines()


def paths_of(manifest):
    return list(
        dict.fromkeys(json.loads(line)["recording"]["sources"][0]["source"] for line in lines_of(manifest))
    )


def with_lhotse(manifest, out, storage="LilcomChunkyWriter", steps=lambda cuts: cuts):
    import lhotse
    import torch

    torch.set_num_threads(1)
    cuts = steps(lhotse.load_manifest(manifest)).to_eager()
    options = {"num_jobs": JOBS, "storage_type": getattr(lhotse, storage), "progress_bar": False}
    cuts.compute_and_store_features(lhotse.Fbank(), out / "features", **options).to_file(
        out / "cuts.jsonl.gz"
    )


def with_kaldifeat(manifest, out):
    import lhotse

    options = {
        "manifest_path": out / "cuts.jsonl.gz",
        "num_workers": 1,
        "storage_type": lhotse.LilcomChunkyWriter,
    }
    cuts = lhotse.load_manifest(manifest)
    cuts.compute_and_store_features_batch(
        lhotse.KaldifeatFbank(), out / "features", batch_duration=100, **options
    )


class PlainWorker:
    """Only text goes through Ray. Each actor decodes, computes, and writes one .npy file for each cut."""

    def __init__(self, out):
        import lhotse

        self.lhotse, self.extractor, self.writer = (
            lhotse,
            lhotse.Fbank(),
            lhotse.NumpyFilesWriter(out / "features"),
        )

    def __call__(self, batch):
        cuts = (self.lhotse.MonoCut.from_dict(json.loads(line)) for line in batch["item"])
        stored = (cut.compute_and_store_features(self.extractor, self.writer) for cut in cuts)
        return {"item": [json.dumps(cut.to_dict()) for cut in stored]}


class Idle:
    def __call__(self, batch):
        return batch


def on_ray(items, worker, *arguments):
    import ray.data

    from melmill.engine.ray.embedded import embedded

    with embedded():
        ray.data.DataContext.get_current().enable_progress_bars = False
        dataset = ray.data.from_items(items, override_num_blocks=max(1, len(items) // 200))
        pool = ray.data.ActorPoolStrategy(size=min(JOBS, len(items)))
        rows = dataset.map_batches(
            worker, fn_constructor_args=arguments, compute=pool, num_cpus=1, batch_size=None
        )
        return [row["item"] for row in rows.iter_rows()]


def with_plain_ray(manifest, out):
    lines = on_ray([line.decode() for line in lines_of(manifest)], PlainWorker, out)
    (out / "cuts.jsonl.gz").write_bytes(gzip.compress("\n".join(lines).encode(), 1))


def read_with_soundfile(path):
    import soundfile

    return len(soundfile.read(path, dtype="float32")[0])


def read_with_ffmpeg(path):
    import subprocess

    command = ["ffmpeg", "-v", "error", "-nostdin", "-threads", "1", "-i", path, "-f", "s16le", "-"]
    return len(subprocess.run(command, capture_output=True, check=True).stdout)


def only_decode(manifest, read):
    with multiprocessing.Pool(JOBS) as pool:
        assert all(pool.map(read, paths_of(manifest)))


def with_datasets_map(folder, out):
    """As Whisper's fine-tuning guides do. soundfile decodes, so that it needs no torchcodec."""
    import io

    import datasets
    import soundfile
    import transformers

    extractor = transformers.WhisperFeatureExtractor()

    def prepare(row):
        samples = soundfile.read(io.BytesIO(row["audio"]["bytes"]), dtype="float32")[0]
        return {"input_features": extractor(samples, sampling_rate=16000).input_features[0]}

    rows = datasets.Dataset.from_parquet(f"{folder}/*.parquet", cache_dir=out)
    rows.map(prepare, remove_columns="audio", num_proc=JOBS)


@cache
def load_model(name):
    import transformers

    return transformers.AutoFeatureExtractor.from_pretrained(name), transformers.AutoModel.from_pretrained(
        name
    )


def run_model(name, samples):
    import torch

    processor, model = load_model(name)
    inputs = processor(samples, sampling_rate=processor.sampling_rate, return_tensors="pt")
    with torch.inference_mode():
        if "mimi" in name:
            return model.encode(inputs.input_values).audio_codes[0].T.numpy()
        if "whisper" in name:
            return model.encoder(inputs.input_features).last_hidden_state[0].numpy()
        return model(inputs.input_values).last_hidden_state[0].numpy()


def model_cuts(name, manifest):
    import lhotse

    return lhotse.load_manifest(manifest).resample(24000 if "mimi" in name else 16000).to_eager()


def in_a_loop(name, manifest, out):
    """Loading the audio is counted too, and is a thousandth of the time."""
    import numpy as np

    cuts = sorted(model_cuts(name, manifest), key=lambda cut: -cut.duration)
    signals = [cut.load_audio()[0] for cut in cuts]
    with multiprocessing.Pool(JOBS) as pool:
        for cut, result in zip(cuts, pool.imap(partial(run_model, name), signals)):
            np.save(out / cut.id, result)


PEERS = {
    **{f"loop-{model}": partial(in_a_loop, name) for model, name in MODELS.items()},
    "datasets-map": with_datasets_map,
    "lilcom": with_lhotse,
    "numpy": lambda manifest, out: with_lhotse(manifest, out, "NumpyFilesWriter"),
    "speeds": lambda manifest, out: with_lhotse(
        manifest, out, steps=lambda c: c + c.perturb_speed(0.9) + c.perturb_speed(1.1)
    ),
    "resample": lambda manifest, out: with_lhotse(manifest, out, steps=lambda cuts: cuts.resample(16000)),
    "kaldifeat": with_kaldifeat,
    "plain-ray": with_plain_ray,
    "empty-ray": lambda manifest, out: on_ray(["nothing"], Idle),
    "floor": lambda manifest, out: only_decode(manifest, read_with_soundfile),
    "ffmpeg-floor": lambda manifest, out: only_decode(manifest, read_with_ffmpeg),
}

if __name__ == "__main__":
    Path(sys.argv[3]).mkdir(parents=True)
    PEERS[sys.argv[1]](sys.argv[2], Path(sys.argv[3]))
