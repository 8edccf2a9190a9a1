"""The command line: its commands, flags and help."""

import argparse
from typing import Any, NamedTuple, NoReturn

from melmill.errors import Refused
from melmill.steps import STEPS
from melmill.version import VERSION


class Flag(NamedTuple):
    name: str
    value: str | None  # its name in the help; None for a switch
    help: str
    repeats: bool = False


ADDRESS = Flag(
    "--address",
    "ADDRESS",
    "the Ray cluster: HOST:PORT, auto or local (default: the job's, RAY_ADDRESS, or an embedded one)",
)
EXECUTOR = Flag(
    "--executor", "NAME", "ray, local, or auto (default): local for a minute's work on this machine"
)
STEP_FLAGS = [
    Flag("--" + flag.key.replace("_", "-"), flag.value, flag.help, flag.repeats)
    for step in STEPS.values()
    for flag in step.flags
]
RUN_FLAGS = {
    "datasets and tables": [
        Flag("--split", "NAME", "which of the splits in a dataset's folder to take"),
        Flag("--subset", "NAME|all", "which of its configurations, such as a language"),
        Flag("--take", "audio|shards|tables", "what to read in a folder that has several of these"),
        Flag("--audio-column", "NAME", "where the audio is, if that is in doubt"),
        Flag(
            "--text-column",
            "NAME|N|none",
            "where the transcript is; N counts the columns of a list with no header",
        ),
        Flag("--id-column", "NAME|none", "where the cut's id is; with none, ids come from the files' names"),
    ],
    "features": [
        Flag("--features", "NAME|FILE", "fbank (default), another that `melmill features` lists, or a file"),
        Flag(
            "--set",
            "KEY=VALUE",
            "change an option of the features, such as mel_opts.num_bins=40",
            repeats=True,
        ),
        Flag("--encoding", "NAME", "compact, float16 or float32 (default: what suits the features)"),
        Flag("--field", "NAME", "attach the result as this custom field, and keep the cuts' features"),
        Flag("--allow-code", None, "run the python: extractor that a config or a file names"),
        Flag(
            "--replace", None, "allow other features, another encoding or another corpus than the dataset has"
        ),
    ],
    "audio": [
        Flag("--audio-root", "DIR", "where relative audio paths start (default: the current directory)"),
        Flag(
            "--moved-audio", "OLD=NEW", "the audio under prefix OLD is now under NEW, unchanged", repeats=True
        ),
        Flag("--trust-stored", None, "reuse stored cuts without looking at their audio, which may be gone"),
        Flag("--channels", "mix|split|N", "what to do with a cut that has several channels"),
        Flag("--allow-commands", None, "run the shell commands that the manifest names as sources"),
        Flag("--max-rejects", "N|P%", "exit with 0 despite this many rejects (default 0)"),
        Flag(
            "--decode-timeout",
            "SECONDS",
            "reject a cut whose decoder or extractor stands still this long (default 120)",
        ),
    ],
    "steps, applied in this order": STEP_FLAGS,
    "workers": [
        EXECUTOR,
        ADDRESS,
        Flag("--backend", "NAME", "auto (default), native, torch or kaldifeat"),
        Flag(
            "--device", "NAME", "cpu, cuda, or auto (default): GPUs for models, and CPUs for the mel kernel"
        ),
        Flag("--workers", "N|MIN:MAX", "CPU workers (default: one per CPU)"),
        Flag("--gpu-workers", "N|MIN:MAX", "GPU workers (default: as many as fit)"),
        Flag("--gpu-fraction", "SHARE", "of a GPU and its memory, for each GPU worker (default 0.5)"),
        Flag("--batch-seconds", "SECONDS", "of audio in one call of the kernel (default 60; 1200 on a GPU)"),
        Flag("--chunk-size", "FRAMES", "that kaldifeat computes at once"),
        Flag("--shard-hours", "HOURS", "of audio in one shard, at most (default 2)"),
    ],
    "the run": [
        Flag(
            "--config",
            "NAME|FILE",
            "any of these options, as YAML, or a recipe such as librispeech; flags override it",
        ),
        Flag("--leave-shards", None, "rewrite no shard, although shards/ then holds unpublished rows too"),
        Flag("--dry-run", None, "say what would be computed and why, and write nothing"),
        Flag("--quiet", None, "show no progress"),
    ],
}


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)  # a later flag must not break a short form

    def error(self, message: str) -> NoReturn:
        raise Refused(f"{message} (see `{self.prog} --help`)")


class OneValue(argparse.Action):
    """Refuses two different values for a flag that changes the result."""

    def __call__(self, parser: Any, given: argparse.Namespace, value: Any, flag: str | None = None) -> None:
        earlier = getattr(given, self.dest)
        if earlier is not None and earlier != value:
            parser.error(f"{flag} is given twice, as {earlier!r} and as {value!r}: give only one")
        setattr(given, self.dest, value)


def action_for(flag: Flag) -> Any:
    """A flag that only says how the work is done keeps its last value, which overrides a script's."""
    is_about_the_work = flag in RUN_FLAGS["workers"] or flag.name in ("--max-rejects", "--decode-timeout")
    return "append" if flag.repeats else "store" if is_about_the_work else OneValue


def count(text: str) -> int:
    if int(text) < 0:
        raise ValueError(text)
    return int(text)


def add_run_flags(run: Parser) -> None:
    run.usage = "melmill run INPUT... -o DATASET [options]"
    run.add_argument(
        "inputs", nargs="*", metavar="INPUT", help="manifests, corpus files or folders, or patterns"
    )
    run.add_argument("-o", "--output", metavar="DATASET", action=OneValue, help="a folder or a URL")
    for title, flags in RUN_FLAGS.items():
        group = run.add_argument_group(title)
        for flag in flags:
            if flag.value:
                group.add_argument(
                    flag.name,
                    metavar=flag.value,
                    action=action_for(flag),
                    help=flag.help,
                )
            else:
                group.add_argument(flag.name, action="store_true", default=None, help=flag.help)


def make_parsers() -> dict[str, Parser]:
    """By command. The top one is under the empty name."""
    top = Parser(prog="melmill", description="Speech corpora in, training features out.")
    top.add_argument("--version", action="version", version=f"melmill {VERSION}")
    commands = top.add_subparsers(dest="command", required=True)
    parsers = {"": top}

    def command(name: str, about: str, takes_dataset: bool = True) -> Parser:
        parser = parsers[name] = commands.add_parser(name, help=about, description=about)
        if takes_dataset:
            parser.add_argument("dataset", metavar="DATASET")
        parser.add_argument("--json", action="store_true", help="print the result as one JSON object")
        parser.add_argument(
            "--debug", action="store_true", help="show the traceback of a failure, a worker's too"
        )
        return parser

    add_run_flags(command("run", "compute what is missing, then publish", takes_dataset=False))
    command("features", "list what --features takes", takes_dataset=False)
    command("status", "show totals, rejects and past runs")

    verify = command("verify", "check every shard, and mark what is damaged for the next run")
    verify.add_argument(
        "--recompute", type=count, default=0, metavar="N", help="compare N cuts with their audio"
    )
    verify.add_argument("--sources", action="store_true", help="compare every cut with its audio")
    verify.add_argument(
        "--allow-commands", action="store_true", help="also cuts whose source is a shell command"
    )

    verify.add_argument(
        "--allow-code", action="store_true", help="run the python: extractor that the dataset names"
    )

    compact = command("compact", "drop superseded rows and merge small shards")
    compact.add_argument(
        "--shard-hours", type=float, default=2.0, metavar="HOURS", help="merge up to this (default 2)"
    )
    compact.add_argument(
        "--drop-missing", action="store_true", help="also drop rows whose audio is missing or unreadable"
    )

    export = command("export", "write a copy that other tools read without melmill")
    export.add_argument(
        "--to", required=True, action=OneValue, type=str.lower, choices=["lilcom", "kaldi", "shar"]
    )
    export.add_argument("-o", "--output", required=True, action=OneValue, metavar="DIR")

    for parser in verify, compact, export:
        parser.add_argument(
            EXECUTOR.name,
            type=str.lower,
            choices=["auto", "ray", "local"],
            default="auto",
            help=EXECUTOR.help,
        )
        parser.add_argument(ADDRESS.name, help=ADDRESS.help)

    report = command("report", "write an HTML page about the dataset")
    report.add_argument(
        "-o", "--output", metavar="FILE", help="default: report.html or cut.html, in the dataset"
    )
    report.add_argument("--cut", metavar="ID", help="draw this cut alone")
    return parsers
