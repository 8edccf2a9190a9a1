"""Makes a small corpus of synthetic vowels, a few of them spoiled on purpose, with a Lhotse manifest.

python scripts/make_demo.py OUT
"""

import json
import sys
from pathlib import Path

import numpy as np
import soundfile
from scipy import signal

RATE, CUTS = 16000, 300
FORMANTS = {"AA": (730, 1090, 2440), "IY": (270, 2290, 3010), "UW": (300, 870, 2240), "EH": (530, 1840, 2480)}


def vowel(name: str, pitch: float, random: np.random.Generator) -> np.ndarray:
    count = int(random.uniform(0.15, 0.5) * RATE)
    phase = np.cumsum(np.linspace(pitch, pitch * random.uniform(0.8, 1.2), count)) / RATE
    pulses = np.diff(np.floor(phase), prepend=0) + random.normal(0, 0.02, count)
    voice = sum(signal.lfilter(*signal.iirpeak(hz, hz / 90, RATE), pulses) for hz in FORMANTS[name])
    return np.pad(3 * voice * np.hanning(count), (0, int(random.exponential(0.08) * RATE)))


def spoil(samples: np.ndarray, number: int) -> np.ndarray:
    if number % 75 == 10:
        return np.clip(20 * samples, -1, 1)
    if number % 75 == 20:
        return signal.resample(signal.resample(samples, len(samples) // 2), len(samples))
    return samples / 500 if number % 150 == 30 else samples


def main(out: Path) -> None:
    (out / "audio").mkdir(parents=True, exist_ok=True)
    random, lines = np.random.default_rng(0), []
    for number in range(CUTS):
        words, pitch = random.choice(list(FORMANTS), 5 + int(random.gamma(6, 3))), random.uniform(90, 240)
        samples = np.concatenate([vowel(word, pitch, random) for word in words])
        samples = spoil(samples + random.normal(0, 0.001, len(samples)), number)
        name, duration = f"demo-{number:03d}", len(samples) / RATE
        soundfile.write(path := out / "audio" / f"{name}.flac", samples, RATE)
        source = {"type": "file", "channels": [0], "source": str(path)}
        length = {"sampling_rate": RATE, "num_samples": len(samples), "duration": duration}
        span = {"id": name, "start": 0, "duration": duration, "channel": 0}
        supervision = {**span, "recording_id": name, "text": " ".join(words)}
        recording = {"id": name, "sources": [source], **length}
        lines.append(
            json.dumps({**span, "supervisions": [supervision], "recording": recording, "type": "MonoCut"})
        )
    (out / "cuts.jsonl").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
