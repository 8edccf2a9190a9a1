"""Small disks and low limits, each in a namespace of its own. A run works, or ends with one clear line."""

import json
import os
import shlex

import pytest

import melmill
from tests.pipeline.support import MELMILL, call, contents, piped, snapshot, source_of

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(os.getuid() != 0, reason="needs root, to mount small disks"),
]
EXECUTORS = pytest.mark.parametrize("executor", ["local", "ray"])
# It may read everything, as this Python may be in root's home, but write nothing of root's.
AS_NOBODY = "setpriv --reuid 65534 --regid 65534 --clear-groups"
AS_NOBODY += " --inh-caps +dac_read_search --ambient-caps +dac_read_search"


def command(*arguments):
    return shlex.join(map(str, [*MELMILL, *arguments]))


def run_command(corpus, *flags, output=None):
    return command("run", corpus.save(), "-o", output or corpus.out, "--quiet", *flags)


def small_disk(path, size):
    return f"mkdir -p {path} && mount -t tmpfs -o size={size} none {path}"


def in_namespace(*lines):
    return call("unshare", "--mount", "bash", "-c", "\n".join(lines))


def assert_one_line(result, *words):
    assert (result.returncode, result.stderr.count("\n")) == (1, 1), result.stderr
    assert all(word in result.stderr for word in words), result.stderr


@EXECUTORS
def test_docker_s_small_shared_memory(corpus, executor):
    result = in_namespace(small_disk("/dev/shm", "64m"), run_command(corpus.fill(3), "--executor", executor))
    assert (result.returncode, result.stderr) == (0, "")
    corpus.check()


def test_the_local_executor_needs_little_temporary_space(corpus):
    lines = small_disk("/mnt", "64k"), small_disk("/dev/shm", "4k"), "export TMPDIR=/mnt"
    result = in_namespace(*lines, run_command(corpus.fill(3, seconds=20)))
    assert (result.returncode, result.stderr) == (0, "")
    corpus.check()


@pytest.mark.parametrize(("executor", "taken"), [("local", "56k"), ("ray", "0")])
def test_a_full_temporary_folder(corpus, inline, executor, taken):
    corpus.fill(1).run()
    before = contents(corpus.out)
    cut = corpus.add("spilled", 10, suffix="wav")
    piped(cut, f"cat {source_of(cut)['source']}")
    lines = small_disk("/mnt", "64k"), "export TMPDIR=/mnt", f"head -c {taken} /dev/zero >/mnt/taken"
    result = in_namespace(*lines, run_command(corpus, "--executor", executor, "--allow-commands"))
    assert_one_line(result, "temporary", "TMPDIR")
    assert contents(corpus.out) == before


@EXECUTORS
def test_a_full_output_disk_keeps_the_publication_and_the_run_goes_on_later(corpus, executor):
    first = command("run", corpus.fill(2).save().rename(corpus.folder / "first.jsonl"), "-o", "/mnt/out")
    second = run_command(corpus.fill(10, seconds=10), "--shard-hours", 0.003, output="/mnt/out")
    result = in_namespace(
        small_disk("/mnt", "500k"),
        f"{first} >/dev/null 2>&1",
        f"{second} --executor {executor}; status=$?",
        f"cp -a /mnt/out {corpus.out}; exit $status",
    )
    assert_one_line(result, "No space left on device", "/mnt/out")
    assert len(contents(corpus.out)) == 2
    assert corpus.run().reused > 2
    corpus.check()


@pytest.mark.parametrize(("executor", "limit"), [("local", 64), ("ray", 256)])
def test_a_low_limit_on_open_files(corpus, executor, limit):
    flags = "--executor", executor, "--shard-hours", 0.0005
    result = in_namespace(f"ulimit -n {limit}", run_command(corpus.fill(300, seconds=0.2), *flags))
    assert (result.returncode, result.stderr, len(melmill.open(corpus.out))) == (0, "", 300)


@pytest.mark.parametrize(("executor", "limit"), [("local", 12), ("ray", 24)])
def test_too_low_a_limit_on_open_files(corpus, executor, limit):
    result = in_namespace(f"ulimit -n {limit}", run_command(corpus.fill(3), "--executor", executor))
    assert_one_line(result, "open files")


@EXECUTORS
def test_a_user_who_is_not_root_and_has_no_home(corpus, executor):
    job = run_command(corpus.fill(2), "--executor", executor, output="/mnt/out")
    result = in_namespace(
        small_disk("/mnt", "5m"), f"HOME=/nonexistent {AS_NOBODY} {job} && cp -r /mnt/out {corpus.out}"
    )
    assert (result.returncode, result.stderr) == (0, "")
    corpus.check()


def test_an_output_that_the_user_may_not_write(corpus):
    assert_one_line(in_namespace(f"{AS_NOBODY} {run_command(corpus.fill(1))}"), "Permission denied")


@pytest.mark.parametrize("how", ["another user", "a read-only mount"])
def test_verify_needs_no_write_access(corpus, inline, how):
    corpus.fill(3).run()
    before = snapshot(corpus.out)
    prefix = AS_NOBODY if how == "another user" else f"mount --bind -o ro {corpus.out} {corpus.out} &&"
    result = json.loads(
        in_namespace(f"{prefix} {command('verify', corpus.out, '--sources', '--json')}").stdout
    )
    assert (result["ok"], result["read_only"], result["recomputed"]) == (True, True, 3)
    assert snapshot(corpus.out) == before
