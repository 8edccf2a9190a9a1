"""The `melmill` command."""

import argparse
import importlib
import json
import signal
import sys
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NoReturn

from melmill.errors import MelmillError, Refused, failing_on_io
from melmill.version import VERSION

OK, FAILED, REFUSED, REJECTS, INTERRUPTED = 0, 1, 2, 3, 130
ADDRESS = "the Ray cluster: HOST:PORT, auto or local (default: the job's, RAY_ADDRESS, or an embedded one)"
# By group: the flag, its value's name or None for a switch, and its help.
RUN_FLAGS: dict[str, list[tuple[str, str | None, str]]] = {
    "features": [
        ("--features", "NAME|FILE", "fbank (default), mfcc, whisper, mel, or a YAML file, Lhotse's included"),
        ("--set", "KEY=VALUE", "change an option of the features, such as mel_opts.num_bins=40"),
        ("--encoding", "NAME", "compact (default), float16 or float32"),
        ("--replace", None, "allow other features or another encoding than the dataset has"),
    ],
    "audio": [
        ("--audio-root", "DIR", "where relative audio paths start (default: the current directory)"),
        ("--moved-audio", "OLD=NEW", "the audio under prefix OLD is now under NEW, unchanged"),
        ("--channels", "mix|split|N", "what to do with a cut that has several channels"),
        ("--allow-commands", None, "run the shell commands that the manifest names as sources"),
        ("--max-rejects", "N|P%", "exit with 0 despite this many rejects (default 0)"),
        ("--decode-timeout", "SECONDS", "reject a file whose decoding stands still this long (default 120)"),
    ],
    "steps, applied in this order": [
        ("--trim-to-supervisions", None, "make one cut of each supervision"),
        ("--cut-into-windows", "SECONDS", "divide cuts into windows"),
        ("--min-duration", "SECONDS", "drop shorter cuts"),
        ("--max-duration", "SECONDS", "drop longer cuts"),
        ("--resample", "RATE", "resample now, rather than after the speed copies are made"),
        ("--perturb-speed", "FACTORS", "add copies at other speeds, such as 0.9,1.1"),
    ],
    "workers": [
        ("--backend", "NAME", "auto (default), native, torch or kaldifeat"),
        ("--device", "NAME", "auto (default), cpu or cuda"),
        ("--address", "ADDRESS", ADDRESS),
        ("--workers", "N|MIN:MAX", "CPU workers (default: one per CPU)"),
        ("--gpu-workers", "N|MIN:MAX", "GPU workers (default: as many as fit)"),
        ("--gpu-fraction", "SHARE", "of a GPU, for each GPU worker (default 0.5)"),
        ("--batch-seconds", "SECONDS", "of audio in one call of the kernel (default 60; 1200 on a GPU)"),
        ("--chunk-size", "FRAMES", "that kaldifeat computes at once"),
        ("--shard-hours", "HOURS", "of audio in one shard, at most (default 2)"),
    ],
    "the run": [
        ("--config", "FILE", "any of these options, as YAML; flags override it"),
        ("--dry-run", None, "say what would be computed and why, and write nothing"),
        ("--quiet", None, "show no progress"),
    ],
}


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)  # a later flag must not break a short form

    def error(self, message: str) -> NoReturn:
        raise Refused(f"{message} (see `{self.prog} --help`)")


def make_parsers() -> dict[str, Parser]:
    top = Parser(prog="melmill", description="Speech corpora in, training features out.")
    top.add_argument("--version", action="version", version=f"melmill {VERSION}")
    commands, parsers = top.add_subparsers(dest="command", required=True), {"": top}

    def command(name: str, about: str) -> Parser:
        parser = parsers[name] = commands.add_parser(name, help=about, description=about)
        if name != "run":
            parser.add_argument("dataset", metavar="DATASET")
        parser.add_argument("--json", action="store_true", help="print the result as one JSON object")
        return parser

    run = command("run", "compute what is missing, then publish")
    run.usage = "melmill run INPUT... -o DATASET [options]"
    run.add_argument(
        "inputs", nargs="*", metavar="INPUT", help="manifests, patterns, or Shar, Kaldi or audio folders"
    )
    run.add_argument("-o", "--output", metavar="DATASET", help="a folder or a URL")
    for title, flags in RUN_FLAGS.items():
        group = run.add_argument_group(title)
        for flag, value, about in flags:
            how: dict[str, Any] = {"metavar": value} if value else {"action": "store_true", "default": None}
            how |= {"action": "append"} if flag in ("--set", "--moved-audio") else {}
            group.add_argument(flag, help=about, **how)
    command("status", "show totals, rejects and past runs")
    verify = command("verify", "check every shard, and mark the damaged ones for the next run")
    verify.add_argument(
        "--recompute", type=count, default=0, metavar="N", help="compare N cuts with their audio"
    )
    verify.add_argument(
        "--allow-commands", action="store_true", help="also cuts whose source is a shell command"
    )
    compact = command("compact", "drop superseded rows and merge small shards")
    compact.add_argument(
        "--shard-hours", type=float, default=2.0, metavar="HOURS", help="merge up to this (default 2)"
    )
    export = command("export", "write a copy that other tools read without melmill")
    export.add_argument("--to", required=True, type=str.lower, choices=["lilcom", "kaldi", "shar"])
    export.add_argument("-o", "--output", required=True, metavar="DIR")
    for parser in compact, export:
        parser.add_argument("--address", help=ADDRESS)
    report = command("report", "write an HTML page about the dataset")
    report.add_argument(
        "-o", "--output", metavar="FILE", help="default: report.html or cut.html, in the dataset"
    )
    report.add_argument("--cut", metavar="ID", help="draw this cut alone")
    return parsers


def count(text: str) -> int:
    if int(text) < 0:
        raise ValueError(text)
    return int(text)


def parse(arguments: Sequence[str]) -> tuple[str, dict[str, Any]]:
    parsers = make_parsers()
    if not arguments or arguments[0] not in parsers.keys() - {""}:
        parsers[""].parse_args(arguments)
        parsers[""].error("name a command first")
    parser = parsers[arguments[0]]
    known, extra = parser.parse_known_intermixed_args(arguments[1:])
    if extra and extra[0].startswith("-"):
        from melmill.config.values import unknown

        raise unknown("flag", extra[0].partition("=")[0], list(parser._option_string_actions))
    if extra:
        parser.error(f"unexpected argument {extra[0]!r}")
    return arguments[0], vars(known)


def execute(command: str, given: dict[str, Any]) -> tuple[dict[str, Any], str, int]:
    """The result, the same in words, and the exit status."""
    if command == "run":
        from melmill import pipeline
        from melmill.config.options import resolve

        summary = pipeline.run(options := resolve(given))
        excess = summary.rejected > options.allowed_rejects(summary.cuts) and not options.dry_run
        return asdict(summary), str(summary), REJECTS if excess else OK
    module = importlib.import_module(f"melmill.commands.{command}")
    with failing_on_io(f"finish `melmill {command}`"):
        result = getattr(module, command)(**given)
    return result, module.describe(result), OK if result.get("ok", True) else FAILED


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        command, given = parse(arguments)
        as_json = given.pop("json")
        result, words, status = execute(command, given)
    except MelmillError as error:
        print(f"melmill: {error}", file=sys.stderr)
        status = REFUSED if isinstance(error, Refused) else FAILED
        if "--json" in arguments:
            print(json.dumps({"error": str(error)}))
        return status
    except KeyboardInterrupt:
        print(
            "melmill: stopped. What was stored is kept: the same command goes on from there.", file=sys.stderr
        )
        return INTERRUPTED
    finally:
        signal.signal(signal.SIGTERM, before)
    stream = sys.stderr if as_json else sys.stdout
    print(words.encode(stream.encoding, "backslashreplace").decode(stream.encoding), file=stream)
    if as_json:
        print(json.dumps(result))
    return status
