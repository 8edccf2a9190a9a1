"""`transcribe` and `align` on the GPU pool, compared with the CPU pool."""

import json
import string

import numpy as np
import torch
import transformers
from huggingface_hub import try_to_load_from_cache

from tests import tiny_models
from tests.gpu_check.jobs import run
from tests.pipeline.support import published

REAL = {"whisper": "openai/whisper-tiny", "ctc": "facebook/wav2vec2-base-960h"}
LEAST_SAME = 0.9  # Where two symbols are about as likely, the devices may choose differently.
PROMPT = ["<|endoftext|>", "<|startoftranscript|>", "<|notimestamps|>"]


def save_random_ctc(folder):
    symbols = {one: number for number, one in enumerate(["<pad>", "<unk>", "|", *string.ascii_uppercase])}
    config = transformers.Wav2Vec2Config(
        **tiny_models.ON_SAMPLES, vocab_size=len(symbols), initializer_range=0.5
    )
    transformers.Wav2Vec2ForCTC(config).save_pretrained(folder)
    (folder / "vocab.json").write_text(json.dumps(symbols))
    transformers.Wav2Vec2CTCTokenizer(folder / "vocab.json").save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)


def save_random_whisper(folder):
    """The generation config makes it end every text, which random weights would not."""
    symbols = {one: number for number, one in enumerate([*string.ascii_lowercase, *PROMPT])}
    end, start, no_times = map(symbols.get, PROMPT)
    tokens = {"pad_token_id": end, "bos_token_id": end, "eos_token_id": end, "decoder_start_token_id": start}
    options = {"vocab_size": len(symbols), "init_std": 0.5, "begin_suppress_tokens": None}
    model = transformers.WhisperForConditionalGeneration(
        transformers.WhisperConfig(**tiny_models.WHISPER, **tokens, **options)
    )
    model.generation_config = transformers.GenerationConfig(
        **tokens,
        no_timestamps_token_id=no_times,
        is_multilingual=False,
        max_length=12,
        forced_eos_token_id=end,
        begin_suppress_tokens=[end],
        suppress_tokens=[start, no_times],
    )
    model.save_pretrained(folder)
    transformers.WhisperTokenizer(symbols, [], extra_special_tokens=PROMPT[1:]).save_pretrained(folder)
    transformers.WhisperFeatureExtractor().save_pretrained(folder)


def model_of(material, kind):
    """Returns the real model if the Hugging Face cache has it, or else a small one with random weights."""
    if not material.is_rehearsal and isinstance(try_to_load_from_cache(REAL[kind], "model.safetensors"), str):
        return REAL[kind]
    torch.manual_seed(0)
    {"whisper": save_random_whisper, "ctc": save_random_ctc}[kind](folder := material.new_path())
    return folder


def compare_devices(material):
    manifest = material.manifest([cut | {"supervisions": []} for cut in material.speech])
    models = {kind: model_of(material, kind) for kind in REAL}
    flags = ["--transcribe", models["whisper"], "--align", models["ctc"]]
    on_gpu, on_cpu = (run(material, manifest, device, *flags) for device in ("cuda", "cpu"))
    assert {label["device"] for label in on_gpu.summary["labels"].values()} == {"cuda"}
    pairs = list(zip(published(on_gpu.folder), published(on_cpu.folder), strict=True))
    same = [pair for pair in pairs if pair[0]["custom"]["asr_text"] == pair[1]["custom"]["asr_text"]]
    assert len(same) >= LEAST_SAME * len(pairs)
    times = [
        [word[1:3] for cut in cuts for one in cut["supervisions"] for word in one["alignment"]["word"]]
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
