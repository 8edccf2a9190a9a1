"""`melmill report`."""

from typing import Any

from melmill.common.errors import Refused
from melmill.common.storage import StoragePath
from melmill.config.options import ReportOptions
from melmill.dataset.folder import Folder
from melmill.dataset.versions import find_version
from melmill.maintain.report_pages.labels import Labels
from melmill.maintain.report_pages.pages import Cuts, cut_page, dataset_page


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
    if cut is None:
        suspects = target.parent / f"{target.name.rpartition('.')[0]}-suspicious.csv"
        suspects.write(outputs[0].measures.as_csv())
        labels = Labels(Folder(version.find_files()))
        if labels.types:
            (target.parent / suspects.name.replace("-suspicious.csv", "-labels.csv")).write(labels.as_csv())
        target.write(dataset_page(version, outputs, labels, suspects.name).encode())
    else:
        target.write(cut_page(folder, outputs, cut).encode())
    return {"output": target.url}


def describe(result: dict[str, Any]) -> str:
    return f"Wrote {result['output']}"
