"""Gives each output of a run its folder, and refuses a run that would displace what a dataset has."""

from melmill.common.errors import Refused
from melmill.config.job import Job
from melmill.config.outputs import Request
from melmill.dataset.folder import Folder
from melmill.dataset.header import FEATURES
from melmill.extractors.base import Extractor
from melmill.plan.outputs import Output

ADVICE = "Name another dataset with -o, or pass --replace to compute these in their place."


def folder_for(job: Job, request: Request) -> Folder:
    """The main features lie in the dataset's own folder. Any other output stays where the dataset has it."""
    dataset = Folder(job.dataset)
    if not request.field:
        return dataset
    earlier = dataset.outputs().get(request.field)
    if earlier and (earlier != dataset or request.is_main or not job.requests[0].is_main):
        return earlier
    return dataset if request.is_main else dataset.field(request.field)


def continuing(job: Job) -> Job:
    """Returns the job with its definitions as they must be written to go on with the dataset."""

    def continued(request: Request) -> Extractor:
        earlier = folder_for(job, request).header()
        return request.extractor.continuing(earlier.features) if earlier else request.extractor

    return job.with_extractors(continued)


def outputs_of(job: Job) -> list[Output]:
    """Returns the outputs, first the one in the dataset's own folder."""
    outputs = [
        Output.of(one.extractor, folder_for(job, one).place, one.field, one.encoding) for one in job.requests
    ]
    return sorted(outputs, key=lambda output: output.place != job.dataset)


def require_same_outputs(dataset: Folder, outputs: list[Output]) -> None:
    listed = dataset.outputs()
    for output in outputs:
        folder = Folder(output.place)
        earlier = folder.header()
        is_in_use = folder.has_shards() if folder in listed.values() else bool(folder.shards())
        if earlier and is_in_use and (changes := output.differences(earlier)):
            what = "other features" if folder == dataset else f"another definition of {output.name}"
            lines = "".join(f"  {change}\n" for change in changes)
            has_moved = earlier.name != output.name and earlier.name in [one.name for one in outputs]
            hint = f"To keep {earlier.name} as it is, pass --features none. " if has_moved else ""
            raise Refused(f"{dataset.place} holds {what}:\n{lines}{hint}{ADVICE}")
    if not dataset.info():  # Without dataset.json, the fields' own folders tell what was published.
        listed |= {folder.place.name: folder for folder in dataset.field_folders() if folder.shards()}
    places = [output.place for output in outputs]
    left_out = [
        name or FEATURES
        for name, folder in listed.items()
        if folder.place not in places and folder.has_shards()
    ]
    if left_out:
        raise Refused(
            f"{dataset.place} also holds {', '.join(left_out)}, which this run leaves out. "
            "Ask for all of the dataset's outputs, or pass --replace to publish it without the others."
        )
