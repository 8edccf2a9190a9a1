"""`melmill tag`."""

from typing import Any

from melmill.common.errors import Refused
from melmill.common.validation import unknown
from melmill.config.options import TagOptions
from melmill.dataset.folder import Folder
from melmill.dataset.lock import claim
from melmill.dataset.versions import TAG_NAME, TAGS, find_version, read_tags


def tag(options: TagOptions) -> dict[str, Any]:
    folder = Folder.published(options.dataset)
    name = options.name.strip()
    if options.delete and options.version:
        raise Refused("--delete takes only the tag: leave --version out")
    if not TAG_NAME.fullmatch(name):
        raise Refused(
            f"a tag starts with a letter, and has up to 100 letters, digits or `._-`: not {name[:100]!r}"
        )
    with claim(folder.place):  # A compaction must not end the version meanwhile.
        tags = read_tags(folder.place)
        if options.delete:
            if name not in tags:
                raise unknown("tag", name, tags, "" if tags else f"{folder.place} has none")
            number = tags.pop(name)
        else:
            number = find_version(folder.place, options.version).number
            if tags.setdefault(name, number) != number:
                raise Refused(f"{name} is the tag of version {tags[name]}: remove it with --delete first")
        folder.save(TAGS, tags)
    return {"tag": name, "version": number, "deleted": options.delete}


def describe(result: dict[str, Any]) -> str:
    if result["deleted"]:
        return f"Removed the tag {result['tag']} from version {result['version']}."
    return f"Version {result['version']} has the tag {result['tag']}, so `melmill compact` keeps it."
