"""`melmill report`."""

from itertools import count
from typing import Any
from urllib.parse import quote

from melmill.audio.published import open_sources
from melmill.common.errors import Refused
from melmill.common.storage import StoragePath
from melmill.config.options import ReportOptions
from melmill.dataset.folder import Folder
from melmill.dataset.versions import find_version
from melmill.maintain.report_pages.labels import Labels
from melmill.maintain.report_pages.listening import Listening
from melmill.maintain.report_pages.markup import tag
from melmill.maintain.report_pages.pages import Cuts, cut_page, dataset_page
from melmill.maintain.report_pages.players import Players
from melmill.maintain.report_pages.survey import Survey
from melmill.steps.edit_files import blank_corrections, is_unchanged


def report(options: ReportOptions) -> dict[str, Any]:
    folder = Folder.published(options.dataset)
    output, cut = options.output, options.cut
    target = (
        StoragePath.of(output) if output else folder.place / ("report.html" if cut is None else "cut.html")
    )
    if not target.name.lower().endswith((".html", ".htm")):
        raise Refused(f"{target}: the report's name must end in .html")
    version = find_version(folder.place, options.version)
    outputs = [Cuts(version, output) for output in version.outputs.values()]
    # Mels come first.
    outputs.sort(key=lambda one: one.header.field is not None and one.header.encoding != "compact")
    result = {"output": target.url}
    with open_sources(StoragePath.of(version.info.get("audio_root") or ".")) as sources:
        players = Players(sources) if options.listen else None
        if cut is not None:
            target.write(cut_page(version, outputs, cut, players).encode())
            return result
        sound = list(Listening(Survey(version), players).sections()) if players else []
    stem = target.name.rpartition(".")[0]
    suspects = target.parent / f"{stem}-suspicious.csv"
    suspects.write(outputs[0].measures.as_csv())
    labels = Labels(Folder(version.find_files()))
    if labels.types:
        (target.parent / f"{stem}-labels.csv").write(labels.as_csv())
    if players:
        edits = place_for_edits(target.parent, stem)
        edits.write(blank_corrections(players.shown))
        result["edits"] = edits.url
        link = tag("a", edits.name, href=f"./{quote(edits.name)}")
        sound.insert(
            0,
            tag(
                "p",
                "To correct what you hear, change ",
                link,
                " and run again with --edits.",
                class_="advice",
            ),
        )
    target.write(dataset_page(version, outputs, labels, suspects.name, sound).encode())
    return result


def place_for_edits(folder: StoragePath, stem: str) -> StoragePath:
    """Returns the first file that is new, or still as a report has written it."""
    places = (folder / f"{stem}-edits{f'-{number}' if number > 1 else ''}.csv" for number in count(1))
    return next(place for place in places if not place.exists() or is_unchanged(place.read()))


def describe(result: dict[str, Any]) -> str:
    return f"Wrote {result['output']}" + (
        f", and {result['edits']} for corrections" if "edits" in result else ""
    )
