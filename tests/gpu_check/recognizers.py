"""`transcribe`, `align` and `diarize` on the GPU pool, compared with the CPU pool."""

import numpy as np
from huggingface_hub import try_to_load_from_cache

from melmill.common.transcripts import word_tier
from tests import tiny_recognizers
from tests.gpu_check.jobs import run
from tests.pipeline.support import published

REAL = {"whisper": "openai/whisper-tiny", "ctc": "facebook/wav2vec2-base-960h"}
LEAST_SAME = 0.9  # Where two symbols are about as likely, the devices may choose differently.


def model_of(material, kind):
    """Returns the real model if the Hugging Face cache has it, or else a small one with random weights."""
    if not material.is_rehearsal and isinstance(try_to_load_from_cache(REAL[kind], "model.safetensors"), str):
        return REAL[kind]
    return tiny_recognizers.save(kind, material.new_path())


def compare_devices(material):
    manifest = material.manifest([cut | {"supervisions": []} for cut in material.speech])
    models = {kind: model_of(material, kind) for kind in REAL}
    flags = ["--transcribe", models["whisper"], "--align", models["ctc"]]
    on_gpu, on_cpu = (run(material, manifest, device, *flags) for device in ("cuda", "cpu"))
    assert [on_gpu.summary["labels"][name]["device"] for name in ("asr", "align")] == ["cuda", "cuda"]
    pairs = list(zip(published(on_gpu.folder), published(on_cpu.folder), strict=True))
    same = [pair for pair in pairs if len({cut["custom"].get("asr_text") for cut in pair}) == 1]
    assert len(same) >= LEAST_SAME * len(pairs)
    times = [
        [word[1:3] for cut in cuts for one in cut["supervisions"] for word in word_tier(one)]
        for cuts in zip(*same)
    ]
    assert times[0], "no word was aligned, so comparing them shows nothing"
    assert (same_times := float(np.isclose(*times).all(axis=1).mean())) >= LEAST_SAME
    weights = {kind: "real" if name == REAL[kind] else "random" for kind, name in models.items()}
    return {
        "weights": weights,
        "share of equal texts": len(same) / len(pairs),
        "share of equal times": same_times,
    }


def compare_speakers(material):
    """`diarize` needs the Hugging Face cache to have its segmentation."""
    manifest = material.manifest([material.long_cut(material.sized(200, 12)) | {"supervisions": []}])
    on_gpu, on_cpu = (run(material, manifest, device, "--diarize") for device in ("cuda", "cpu"))
    assert on_gpu.summary["labels"]["diarize"]["device"] == "cuda"
    turns = [
        [(one["start"], one["duration"]) for one in published(result.folder)[0]["supervisions"]]
        for result in (on_gpu, on_cpu)
    ]
    assert turns[0], "no turn was found, so comparing them shows nothing"
    np.testing.assert_allclose(*turns, atol=0.1)
    return {"turns": len(turns[0])}
