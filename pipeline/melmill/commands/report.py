"""`melmill report`."""

from typing import Any

from melmill.commands.report_pages.pages import cut_page, dataset_page
from melmill.dataset.folder import Folder
from melmill.errors import Refused
from melmill.storage import StoragePath


def report(dataset: str, output: str | None = None, cut: str | None = None) -> dict[str, Any]:
    folder = Folder.published(dataset)
    target = (
        StoragePath.of(output) if output else folder.place / ("report.html" if cut is None else "cut.html")
    )
    if not target.name.lower().endswith((".html", ".htm")):
        raise Refused(f"{target}: the report's name must end in .html")
    target.write((dataset_page(folder) if cut is None else cut_page(folder, cut)).encode())
    return {"output": target.url}


def describe(result: dict[str, Any]) -> str:
    return f"Wrote {result['output']}"
