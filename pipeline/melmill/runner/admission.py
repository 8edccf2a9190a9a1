"""Gives each output of a run its folder, and refuses a run that would displace what a dataset has."""

from collections.abc import Sequence

from melmill.common.errors import Refused
from melmill.config.job import Job
from melmill.config.outputs import Request
from melmill.dataset.folder import Folder
from melmill.dataset.header import FEATURES
from melmill.extractors.waveform import Waveform
from melmill.labels.measures import LABEL_NAME
from melmill.labels.speech_check import SPEECH_CHECK
from melmill.plan.outputs import Output
from melmill.steps.base import BarrierStep, Step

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


def outputs_of(job: Job, corpus_rate: int = 0) -> list[Output]:
    """Returns the outputs, first the one in the dataset's own folder.

    What their definitions leave open follows from the dataset, or else from the rate of the corpus's audio.
    """

    def output_for(request: Request) -> Output:
        folder = folder_for(job, request)
        earlier = folder.header()
        extractor = request.extractor.continuing(earlier.features) if earlier else request.extractor
        return Output.of(extractor.for_corpus(corpus_rate), folder.place, request.field, request.encoding)

    return sorted(map(output_for, job.requests), key=lambda output: output.place != job.dataset)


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


def require_same_labels(dataset: Folder, steps: Sequence[Step]) -> None:
    info = dataset.info() or {}
    # The audio is also measured for other steps than `score`, and those labels are no loss.
    scores = (step["options"] for step in info.get("steps") or () if step["options"].get("kind") == "audio")
    scored = [options["prefix"] + LABEL_NAME for options in scores]
    folders = (folder for folder in dataset.labels() if (header := folder.header()) and header.labels)
    names = (folder.place.name for folder in folders)
    earlier = [*(name for name in names if not name.endswith(SPEECH_CHECK)), *scored]
    present = {step.label for step in steps if isinstance(step, BarrierStep)}
    if left_out := [name for name in earlier if name not in present]:
        raise Refused(
            f"{dataset.place} also has the labels {', '.join(left_out)}, whose steps this run leaves out. "
            "Give all of the dataset's steps, or pass --replace to publish it without those labels."
        )


def require_high_enough_rates(job: Job, outputs: list[Output], corpus_rate: int) -> None:
    """Refuses to lose bandwidth to a waveform's rate that only an earlier corpus has chosen."""
    rates = {output.name: output.header.sampling_rate for output in outputs}
    for request in job.requests:
        follows_corpus = isinstance(request.extractor, Waveform) and not request.extractor.sampling_rate
        if follows_corpus and (rate := rates[request.name]) < corpus_rate:
            option = "sampling_rate" if request.is_main else f"{request.name}.sampling_rate"
            raise Refused(
                f"{job.dataset} stores {request.name} at {rate:,} Hz, and the corpus now has audio at "
                f"{corpus_rate:,} Hz. Pass --set {option}={rate} to resample that audio, or "
                f"--set {option}={corpus_rate} --replace to store everything at its rate."
            )
