"""What a tar file holds: the place and length of its audio, and its texts. One pass learns it for good."""

import os
import tarfile
from collections.abc import Iterator
from typing import IO, NamedTuple

from melmill.audio.stamps import outwait_second, stamp
from melmill.common.errors import REASONS, Refused, Reject
from melmill.common.secret_urls import without_secrets
from melmill.common.sources import Source
from melmill.common.storage import REQUEST_BYTES, StoragePath
from melmill.common.words import printable
from melmill.inputs.base import AUDIO, Input
from melmill.inputs.length_cache import CachedLength, remembered
from melmill.inputs.lengths import LengthReader, Recording, stamp_of, to_recording

MAX_TEXT_BYTES = 16 << 20
SECONDS_PER_BYTE = 1.5e-9


class Archive(NamedTuple):
    path: str
    # The keys are names, in the file's order. For a text, `message` is its content.
    members: dict[str, CachedLength]
    fault: Reject | None = None  # The archive could not be read to its end.
    lost: tuple[str, ...] = ()  # The archive had these members when it was last seen whole.

    def recording(self, name: str, recording_id: str) -> Recording | Reject:
        if name not in self.members:
            return self.fault or Reject("missing", f"the archive has no {name}", self.path)
        return to_recording(recording_id, Source("file", self.path), self.members[name])


def is_tar(given: Input) -> bool:
    if given.place.name.lower().endswith((".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst", ".zip")):
        raise Refused(f"{given.place}: audio cannot be read from the middle of a compressed file. Unpack it.")
    return not given.is_folder and (
        given.suffix == ".tar" or (given.suffix != ".parquet" and given.begins_with(b"ustar", at=257))
    )


def is_audio(name: str) -> bool:
    return name.lower().endswith(AUDIO)


def read_archive(path: str, lengths: LengthReader) -> Archive:
    settings = lengths.settings
    prefix = os.fsencode(without_secrets(path)) + b"\0member\0"
    known = sorted(remembered(settings.dataset, settings.scan_id, prefix), key=lambda cached: cached.offset)
    # The entry with no name stands for the whole: it counts the members, and says what is wrong at the end.
    whole = next((cached for cached in known if cached.key == prefix), None)
    current = [cached for cached in known if whole and cached.stamp == whole.stamp]
    is_known = whole is not None and len(current) == whole.samples + 1
    if not (is_known and settings.trust_stored):
        found = stamp(path)
        outwait_second([found])
        has_faults = any(cached.reason for cached in current)
        if isinstance(found, Reject):
            # With its last known members, published cuts can outlast a disk that is not mounted.
            if not is_known:
                return Archive(path, {}, found)
        elif not (whole and is_known) or whole.stamp != stamp_of([found], has_faults):
            current = list(survey(StoragePath(path), prefix))
            has_faults = any(cached.reason for cached in current)
            current = [cached._replace(stamp=stamp_of([found], has_faults)) for cached in current]
            if all(REASONS[cached.reason].lasting for cached in current if cached.reason):
                lengths.learned += current
    members = {os.fsdecode(cached.key[len(prefix) :]): cached for cached in current}
    whole = members.pop("")
    for name, cached in members.items():
        if cached.message and not cached.reason and is_audio(name):
            lengths.say(cached.message)
    if not whole.reason:
        return Archive(path, members)
    names = (os.fsdecode(cached.key[len(prefix) :]) for cached in known if cached.offset >= whole.offset)
    lost = tuple(name for name in names if name and name not in members)
    return Archive(path, members, Reject(whole.reason, whole.message or "", path), lost)


def survey(place: StoragePath, prefix: bytes) -> Iterator[CachedLength]:
    members = {}
    end = 0
    fault = None
    try:
        with place.open(REQUEST_BYTES) as file:
            try:
                with tarfile.open(fileobj=file, mode="r:") as archive:
                    while member := archive.next():
                        archive.members.clear()  # type: ignore[attr-defined]
                        name = member.name.removeprefix("./")
                        if member.isfile() and not os.path.basename(name).startswith("."):
                            key = prefix + os.fsencode(name)
                            if cached := describe(
                                CachedLength(key, 0, offset=member.offset_data, size=member.size), place, file
                            ):
                                members[key] = (
                                    cached
                                    if key not in members
                                    else refused(cached, f"the archive has {name} twice")
                                )
                        end = archive.offset
            except tarfile.TarError:
                pass
            file.seek(end)
            if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                fault = Reject(
                    "undecodable", f"the archive is cut off or damaged at byte {end:,}: the rest is lost"
                )
    except OSError as error:
        fault = Reject.from_io(error, place.url)
    yield from members.values()
    whole = CachedLength(prefix, 0, samples=len(members), offset=end)
    yield whole._replace(reason=fault.reason, message=fault.message) if fault else whole


def describe(cached: CachedLength, place: StoragePath, file: IO[bytes]) -> CachedLength | None:
    """Measures one member of an archive. Returns None if it is neither audio nor text."""
    from melmill.audio.content import InMemory
    from melmill.audio.fetch import WHOLE_BYTES, fetch_range
    from melmill.audio.length import measure

    name = os.fsdecode(cached.key)
    is_small = cached.size <= (WHOLE_BYTES if is_audio(name) else MAX_TEXT_BYTES)
    content = file.read(cached.size) if is_small and file.seek(cached.offset) else b""
    if is_small and len(content) < cached.size:
        return refused(cached, "the archive is cut off in the middle of it")
    if is_audio(name):
        try:
            info = measure(
                InMemory(content) if is_small else fetch_range(place.url, cached.offset, cached.size)
            )
            return cached._replace(**info._asdict())
        except Reject as reject:
            return cached._replace(reason=reject.reason, message=printable(reject.message))
    try:
        text = content.decode("utf-8-sig")
    except UnicodeError:
        text = "\0"
    if is_small and "\0" not in text:
        return cached._replace(message=text)
    is_wanted = name.lower().endswith((".txt", ".json"))
    return (
        refused(cached, f"its text is not UTF-8, or is over {MAX_TEXT_BYTES >> 20} MB") if is_wanted else None
    )


def refused(cached: CachedLength, message: str) -> CachedLength:
    return cached._replace(reason="undecodable", message=printable(message))
