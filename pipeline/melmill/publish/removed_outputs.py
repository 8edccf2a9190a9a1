"""Withdraws the outputs that a dataset no longer has. Their shards go to kept/, like any unpublished rows."""

from melmill.dataset.folder import Folder
from melmill.publish.editions import INFO, OUTPUT_FILES
from melmill.publish.rewrite_shards import Leftovers, clear


def unlisted_outputs(dataset: Folder) -> list[Folder]:
    with dataset.remembering():
        listed = [*dataset.outputs().values(), *dataset.labels()]
        return [folder for folder in (dataset, *dataset.inner_folders()) if folder not in listed]


def retire_unlisted(dataset: Folder) -> None:
    for folder in unlisted_outputs(dataset):
        is_ours = folder == dataset or (folder.info() or {}).get("is_inner")
        # The catalog stays, as it remembers which moved audio was found unchanged.
        for name in OUTPUT_FILES if is_ours else ():
            (folder.place / name).delete()
        clear(folder.place, Leftovers(to_move=list(folder.shards())))
        if is_ours and folder != dataset:
            (folder.place / INFO).delete()
