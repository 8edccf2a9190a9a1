"""The steps that label raw speech, against the libraries that they equal. Start-up is left out of every time.

Each step runs in this process on one thread, on audio in memory. `label_run` times the whole command.
"""

import shutil
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
import pyarrow.parquet as pq
import soundfile
import torch

from melmill.extractors.computer import Placement
from melmill.labels.base import WholeCut
from melmill.labels.score import Score
from melmill.labels.segment import Segment
from melmill.labels.transcribe import Transcribe
from tests import conversations
from tests.benchmarks.peers import JOBS
from tests.long_recording import RATE, long_recording
from tests.material import shared

WHISPER, CTC = "openai/whisper-base", "facebook/wav2vec2-base-960h"
PARAKEET = "nvidia/parakeet-tdt-0.6b-v3"


def seconds_for(bench, **contenders):
    """Returns the median seconds of each contender, and its last result."""
    times = {name: [] for name in contenders}
    results = {}
    for _ in range(bench.repeats):
        for name, work in contenders.items():
            began = time.perf_counter()
            results[name] = work()
            times[name].append(time.perf_counter() - began)
    return {name: float(np.median(own)) for name, own in times.items()}, results


def our_labels(step):
    extractor = step.resolved().extractor
    computer = extractor.load(Placement())

    def label(samples):
        signal_at = extractor.signals(lambda start, stop: samples[start:stop], len(samples), 0)
        return [computer([signal_at(row)])().labels[0] for row in range(extractor.count_frames(len(samples)))]

    return label


def one_thread_dnsmos():
    import onnxruntime
    from speechmos import dnsmos

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    onnxruntime.InferenceSession = partial(onnxruntime.InferenceSession, sess_options=options)
    dnsmos.run(np.zeros(10 * RATE, np.float32), RATE)
    onnxruntime.InferenceSession = onnxruntime.InferenceSession.func
    return partial(dnsmos.run, sr=RATE)


def recognizing_pipeline(model):
    import transformers

    transformers.logging.set_verbosity_error()
    pipeline = transformers.pipeline("automatic-speech-recognition", model, device="cpu")
    return lambda samples: pipeline(samples.copy(), generate_kwargs={"num_beams": 1})["text"].strip()


def ctranslate2_batches(bench, kind):
    """Encodes all the cuts at once, detects their languages from those states, and decodes them together."""
    import ctranslate2
    import transformers

    if not (folder := bench.work / "whisper-base-ct2").exists():
        ctranslate2.converters.TransformersConverter(WHISPER).convert(str(folder))
    model = ctranslate2.models.Whisper(str(folder), compute_type=kind, intra_threads=1)
    processor = transformers.AutoProcessor.from_pretrained(WHISPER)

    def transcribe(cuts):
        mels = processor(cuts, sampling_rate=RATE, return_tensors="np").input_features
        states = model.encode(ctranslate2.StorageView.from_array(np.ascontiguousarray(mels)))
        languages = [own[0][0] for own in model.detect_language(states)]
        prompts = [["<|startoftranscript|>", one, "<|transcribe|>", "<|notimestamps|>"] for one in languages]
        results = model.generate(states, prompts, beam_size=1)
        return [processor.decode(one.sequences_ids[0], skip_special_tokens=True).strip() for one in results]

    return transcribe


def our_batches(model):
    computer = Transcribe(model).resolved().extractor.load(Placement())
    return lambda cuts: [
        label["text"]
        for label in computer([WholeCut(cut, {"language": None}) for cut in cuts])().labels.values()
    ]


def one_by_one(model):
    transcribe = recognizing_pipeline(model)
    return lambda cuts: list(map(transcribe, cuts))


def transcribe(bench):
    torch.set_num_threads(1)
    speech = (soundfile.read(path, dtype="float32")[0] for path in sorted(shared("voices").glob("*/*.flac")))
    cuts = [cut[: 9 * RATE] for cut in speech if len(cut) > 6 * RATE][:16]
    bench.note("Mean seconds of the 16 cuts", np.mean(list(map(len, cuts))) / RATE)
    for model in WHISPER, PARAKEET:
        contenders = {"ours": our_batches(model), "transformers' pipeline": one_by_one(model)}
        if model == WHISPER:
            contenders |= {
                f"CTranslate2, {one}": ctranslate2_batches(bench, one) for one in ("float32", "int8")
            }
        for function in contenders.values():
            function([cuts[0][:RATE]])
        times, found = seconds_for(bench, **{name: partial(one, cuts) for name, one in contenders.items()})
        texts = found.pop("ours")
        assert texts == found["transformers' pipeline"]
        bench.note(f"{model}: seconds", times["ours"])
        for name, others in found.items():
            bench.note(
                f"  against {name} ({sum(map(str.__eq__, texts, others))} texts equal)",
                times[name] / times["ours"],
            )


def labels(bench):
    import silero_vad

    torch.set_num_threads(1)
    talk = long_recording(4)
    vad, find_speech = silero_vad.load_silero_vad(), our_labels(Segment())
    times, found = seconds_for(
        bench,
        ours=lambda: find_speech(talk),
        peer=lambda: silero_vad.get_speech_timestamps(torch.tensor(talk), vad),
    )
    assert sum(len(row["speech"]) for row in found["ours"]) == len(found["peer"])
    bench.note("segment: against Silero's get_speech_timestamps", times["peer"] / times["ours"])

    whole = {"id": "", "start": 0, "duration": len(talk) / RATE, "recording": {"sampling_rate": RATE}}
    segments = [one for one in Segment().attach(whole, found["ours"][0]) if isinstance(one, dict)][:4]
    cuts = [talk[round(one["start"] * RATE) :][: round(one["duration"] * RATE)] for one in segments]
    bench.note("Seconds of the cuts", [round(len(cut) / RATE, 1) for cut in cuts])

    def on_cuts(function):
        return lambda: list(map(function, cuts))

    times, found = seconds_for(bench, ours=on_cuts(our_labels(Score())), peer=on_cuts(one_thread_dnsmos()))
    assert all(
        abs(own[0]["dnsmos"] - other["ovrl_mos"]) < 0.01 for own, other in zip(found["ours"], found["peer"])
    )
    bench.note("score: against speechmos", times["peer"] / times["ours"])


def plain_script(path, spans):
    """Does with the libraries what the recipe does. Returns the number of cuts kept, and the seconds.

    Its own turns would give other clips, so it goes on with melmill's `spans`, and has the same work.
    """
    import silero_vad
    import transformers

    from melmill.labels.ctc_paths import best_path, states_of
    from tests.benchmarks.speakers import plain_diarizer
    from tests.peer_code import gan_mel

    torch.set_num_threads(1)
    vad, score, transcribe = silero_vad.load_silero_vad(), one_thread_dnsmos(), recognizing_pipeline(WHISPER)
    processor, ctc = (
        transformers.AutoProcessor.from_pretrained(CTC),
        transformers.AutoModelForCTC.from_pretrained(CTC),
    )
    diarize = plain_diarizer()
    talk = soundfile.read(path, dtype="float32")[0]
    diarize(talk[: 10 * RATE])
    began = time.perf_counter()
    diarize(talk)
    silero_vad.get_speech_timestamps(torch.tensor(talk), vad)
    kept = 0
    for start, end in spans:
        samples = talk[start * RATE // 1000 : end * RATE // 1000]
        if score(samples)["ovrl_mos"] >= 3:
            symbols = processor.tokenizer(transcribe(samples).upper()).input_ids
            with torch.no_grad():
                logits = ctc(**processor(samples, sampling_rate=RATE, return_tensors="pt")).logits[0]
            best_path(logits.log_softmax(-1).numpy(), states_of(np.array(symbols), 0))
            gan_mel(samples, RATE, 80, 8000, 1e-9)
            kept += 1
    return kept, time.perf_counter() - began


def label_run(bench):
    """The plain script runs as one process on each core. A run on one short file gives melmill's start-up."""
    folders = {name: bench.work / f"talks-{name}" for name in ("short", "long")}
    for folder in folders.values():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
    names = conversations.speakers()
    soundfile.write(
        folders["short"] / "one.flac", max(conversations.clips_of(names[0]), key=len)[: 5 * RATE], RATE
    )
    for number in range(JOBS):
        talk, _ = conversations.conversation(names[3 * number :][:3], range(6), number)
        soundfile.write(folders["long"] / f"{number}.flac", talk, RATE)

    def run(folder, *flags, **options):
        recipe = ["--config", "raw-speech", "--set", f"transcribe.model={WHISPER}"]
        return bench.melmill(folders[folder], *recipe, *flags, "--executor", "local", **options)

    start_up = run("short").seconds
    first = run("long")
    labels, filtered = (
        pq.read_table(bench.out("melmill") / f"{name}.parquet") for name in ("labels", "filtered")
    )
    ids = labels["id"].to_pylist() + [one["id"] for one in filtered.to_pylist() if one["step"] == "filter"]
    spans = [[tuple(map(int, one.split("-")[1:])) for one in ids if one[0] == str(at)] for at in range(JOBS)]
    stricter = run("long", "--filter", f"dnsmos >= {np.median(labels['dnsmos'])}", fresh=False)
    assert not any(label["computed"] for label in stricter.summary["labels"].values())
    with ProcessPoolExecutor(JOBS, get_context("spawn")) as pool:
        kept, seconds = zip(*pool.map(plain_script, sorted(folders["long"].iterdir()), spans))
    bench.note("Cuts kept", {"melmill": first.summary["cuts"], "script": sum(kept)})
    times = {
        "first run": first.seconds,
        "start-up": start_up,
        "stricter": stricter.seconds,
        "script": max(seconds),
    }
    bench.note("Labelling, seconds", {name: round(value, 1) for name, value in times.items()})
    bench.note("The whole command against a plain script", max(seconds) / (first.seconds - start_up))
    bench.note("The stricter rerun's share of the first run", stricter.seconds / first.seconds)
