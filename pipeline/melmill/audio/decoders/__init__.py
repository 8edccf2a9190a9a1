"""Chooses the decoder for some content. Each gives Lhotse's samples, where Lhotse can load the file.

The decoders that need PyAV are imported when first used, as a job on FLAC or WAV does without it.
"""

from functools import partial

from melmill.audio.content import Content, InMemory
from melmill.audio.decoders import flac, mp3_frames, ogg_pages, opus, sphere
from melmill.audio.decoders.base import Decoder, Relay, SoundPart
from melmill.audio.decoders.mp3 import Mp3Decoder
from melmill.audio.decoders.sndfile import SndfileDecoder, Unknown
from melmill.common.errors import Reject


def open_decoder(content: Content, rate: int | None = None, seconds_wanted: float = 0.0) -> Decoder:
    """`rate` is the manifest's. Opus has no rate of its own, so there any is true."""
    if not content.size:
        raise Reject("undecodable", "the file is empty")
    magic = content.read_at(0, 4)
    if magic == b"fLaC" and (whole := flac.decode_whole(content, seconds_wanted)):
        return whole
    if magic == b"OggS":
        return open_ogg(content, rate)
    if magic == b"NIST" and sphere.is_shortened(content):
        return sphere.decode_shortened(content)
    if mp3_frames.begins_with_frames(content):
        return open_mp3(content)
    try:
        decoder = SndfileDecoder(content)
    except Unknown:
        return open_with_ffmpeg(content, rate)
    if decoder.file.subtype.startswith("MPEG") and mp3_frames.has_frames(content.whole):
        return open_mp3(content)
    return Relay(decoder, partial(open_with_pyav, content, decoder))


def open_mp3(content: Content) -> Decoder:
    decoder = Mp3Decoder(content)
    return SoundPart(decoder, "frames are missing") if decoder.frames.is_damaged else decoder


def open_ogg(content: Content, rate: int | None) -> Decoder:
    pages = ogg_pages.survey(content.whole)
    sound = content
    if pages.is_damaged:
        sound = content.enter_context(InMemory(content.whole[: pages.sound_bytes]))
        sound.heartbeat = content.heartbeat
    try:
        decoder: Decoder = (first := SndfileDecoder(sound))
        wanted_rate = rate if rate and first.file.subtype == "OPUS" else first.rate
        if pages.is_chained:
            decoder = open_chain(sound, pages.sound, first, wanted_rate)
        elif wanted_rate != first.rate:
            decoder = open_with_ffmpeg(sound, rate, resample=True)
        elif opus.suits(sound, pages.sound, first):
            decoder = Relay(opus.OpusDecoder(sound, pages.sound, first), lambda: first)
    except Unknown:
        decoder = open_with_ffmpeg(sound, rate)
    return SoundPart(decoder, "a page is missing or altered") if pages.is_damaged else decoder


def open_chain(content: Content, pages: list[ogg_pages.Page], first: SndfileDecoder, rate: int) -> Decoder:
    from melmill.audio.decoders.pyav import ChainDecoder, PyavDecoder

    if ogg_pages.has_one_form(content.whole, pages):
        return PyavDecoder(content, first.dtype, rate)
    return ChainDecoder(content, ogg_pages.links_of(pages), first.dtype, rate, first.channels)


def open_with_pyav(content: Content, like: SndfileDecoder) -> Decoder:
    from melmill.audio.decoders.pyav import PyavDecoder

    return PyavDecoder(content, like.dtype)


def open_with_ffmpeg(content: Content, rate: int | None, resample: bool = False) -> Decoder:
    """For what libsndfile cannot open. Lhotse gets 16-bit samples of those."""
    from melmill.audio.decoders import ffmpeg
    from melmill.audio.decoders.pyav import PyavDecoder

    library = PyavDecoder(content, "int16", rate if resample else None)
    if library.container_format == "mp3" and mp3_frames.has_frames(content.whole):
        return open_mp3(content)
    return ffmpeg.FfmpegDecoder(content, library) if ffmpeg.suits(library) else library
