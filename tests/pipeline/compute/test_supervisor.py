"""Files that crash or hang the decoder's process, with real processes."""

import os
import signal
import threading

import psutil

from tests.pipeline.support import gated, piped, rejects, shard_ids, source_of, wait_until

OPTIONS = {"allow_commands": True, "decode_timeout": 1, "executor": "local"}


def test_a_crash_or_a_hang_costs_only_its_own_cuts(corpus):
    corpus.fill(2)
    crash = piped(corpus.add("crash"), "kill -SEGV $PPID")
    corpus.fill(2).cuts.append(crash | {"id": "crash too", "duration": 0.5})
    piped(corpus.add("hang"), "sleep 987")
    piped(corpus.add("fails"), "echo no such tape >&2; exit 4")
    os.mkfifo(source_of(corpus.add("fifo"))["source"] + ".fifo")
    source_of(corpus.cuts[-1])["source"] += ".fifo"
    corpus.fill(1).run(**OPTIONS)
    bad = {
        "crash": "crashed",
        "crash too": "crashed",
        "hang": "timeout",
        "fails": "unreadable",
        "fifo": "unreadable",
    }
    assert rejects(corpus.out) == bad
    corpus.cuts = [cut for cut in corpus.cuts if cut["id"] not in bad]
    corpus.check()
    assert not [p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == ["sleep", "987"]]


def test_slow_but_steady_audio_is_no_hang(corpus):
    path = source_of(cut := corpus.add("slow", suffix="wav"))["source"]
    piped(cut, f"for n in 0 1 2 3 4 5 6 7; do dd if={path} bs=4096 skip=$n count=1; sleep 0.3; done")
    assert corpus.run(**OPTIONS).computed == 1


def test_one_kill_from_outside_rejects_nothing(corpus):
    gate = gated(corpus, 4, held_from=2)

    def kill_the_helper():
        shells = wait_until(
            lambda: [p for p in psutil.Process().children(True) if "until" in str(p.cmdline())]
        )
        os.kill(shells[0].ppid(), signal.SIGKILL)
        gate.touch()

    (killer := threading.Thread(target=kill_the_helper)).start()
    assert corpus.run(allow_commands=True).computed == 4
    killer.join()
    assert shard_ids(corpus.out) == [cut["id"] for cut in corpus.cuts]
