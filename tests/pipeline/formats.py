"""Audio in every format that melmill reads, and the ways in which files go wrong."""

import subprocess

import numpy as np
import soundfile

from tests.material import babble

# By name: the program that writes it, and its options. The name's end is the file's.
FORMATS = {
    "pcm.wav": "ffmpeg",
    "adpcm.wav": "ffmpeg -c:a adpcm_ima_wav",
    "gsm.wav": "soundfile GSM610",
    "mp3.wav": "ffmpeg -c:a libmp3lame",
    "mono.flac": "ffmpeg",
    "stereo.flac": "ffmpeg -ac 2",
    "deep.flac": "soundfile PCM_24",
    "constant.mp3": "ffmpeg -ar 44100",
    "variable.mp3": "ffmpeg -q:a 4",
    "bare.mp3": "ffmpeg -q:a 4 -write_xing 0",
    "layer2.mp3": "ffmpeg -c:a mp2 -f mp2",
    "vorbis.ogg": "ffmpeg",
    "flac.oga": "ffmpeg -c:a flac",
    "speech.opus": "ffmpeg",
    "aac.m4a": "ffmpeg -movflags faststart",
    "alac.m4a": "ffmpeg -c:a alac -movflags faststart",
    "fragments.mp4": "ffmpeg -movflags empty_moov -frag_duration 1000000",
    "adts.aac": "ffmpeg",
    "opus.webm": "ffmpeg",
    "vorbis.webm": "ffmpeg -c:a libvorbis",
    "aac.mka": "ffmpeg -c:a aac",
    "v2.wma": "ffmpeg",
    "pcm.aiff": "ffmpeg",
    "pcm.au": "ffmpeg",
    "pcm.caf": "ffmpeg",
    "alac.caf": "ffmpeg -c:a alac",
    "pcm.w64": "ffmpeg",
    "dolby.ac3": "ffmpeg -ar 32000",
    "dolby.eac3": "ffmpeg -ar 32000",
    "wavpack.wv": "ffmpeg",
    "true.tta": "ffmpeg",
    "mp3.avi": "ffmpeg -c:a libmp3lame",
    "aac.flv": "ffmpeg -c:a aac",
    "aac.ts": "ffmpeg -c:a aac",
}
HARMS = {
    "zeroed": lambda data, at, size, rng: data[:at] + bytes(size) + data[at + size :],
    "overwritten": lambda data, at, size, rng: data[:at] + rng.bytes(size) + data[at + size :],
    "removed": lambda data, at, size, rng: data[:at] + data[at + size :],
    "inserted": lambda data, at, size, rng: data[:at] + rng.bytes(size) + data[at:],
}


def ffmpeg(*arguments, **options):
    command = ["ffmpeg", "-v", "error", "-y", *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, **options).stdout


def encode(folder, name, seconds=12, seed=0):
    program, *options = FORMATS[name].split()
    path = folder / name
    samples = babble(round(16000 * seconds), seed)
    if program == "soundfile":
        soundfile.write(path, samples, 16000, *options)
    else:
        pcm = (samples * 32768).astype("<i2").tobytes()
        ffmpeg("-f", "s16le", "-ar", 16000, "-i", "-", *options, path, input=pcm)
    return path


def decoded_by_ffmpeg(path, rate):
    """The first channel."""
    options = f"-v quiet -af pan=mono|c0=c0 -ar {rate} -f f32le -".split()
    return np.frombuffer(subprocess.run(["ffmpeg", "-i", path, *options], capture_output=True).stdout, "<f4")


def shortened_sphere(pcm, coding="pcm", block=256):
    """One channel, coded by first differences. No encoder of shorten is packaged, but ffmpeg decodes it."""

    def rice(value, bits):
        return "0" * (value >> bits) + "1" + (f"{value & (1 << bits) - 1:0{bits}b}" if bits else "")

    def long(value):
        return rice(value.bit_length(), 2) + rice(value, value.bit_length())

    kind, width = {"pcm": (5, 2), "ulaw": (8, 1)}[coding]
    first_differences, end, energy = 1, 4, 10
    bits = [long(number) for number in (kind, 1, block, 0, 0, 0)]
    for steps in np.diff(pcm.astype(int), prepend=0).reshape(-1, block).tolist():
        bits += [rice(first_differences, 2), rice(energy, 3)]
        bits += [rice(step << 1 ^ step >> 63, energy + 1) for step in steps]
    stream = "".join([*bits, rice(end, 2)])
    stream += "0" * (-len(stream) % 32)
    coding += ",embedded-shorten-v2.00"
    fields = [f"sample_count -i {len(pcm)}", f"sample_n_bytes -i {width}", "channel_count -i 1"]
    fields += ["sample_byte_format -s2 01", "sample_rate -i 16000", f"sample_coding -s{len(coding)} {coding}"]
    header = "\n".join(["NIST_1A", "   1024", *fields, "end_head\n"]).encode().ljust(1024)
    return header + b"ajkg\x02" + int(stream, 2).to_bytes(len(stream) // 8)
