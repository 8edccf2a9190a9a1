"""`to_torch` in two processes, under torchrun and Accelerate."""

import json
import re
import sys

import pytest

import melmill
from tests.material import ROOT
from tests.pipeline.support import call, free_port

pytestmark = pytest.mark.slow

SCRIPT = """
import json, os, sys
import melmill, torch
from torch.utils.data import DataLoader

def ids_of(items):
    return torch.tensor([int(item["id"][3:]) for item in items])

def attempt(loader):
    try:
        return [batch.tolist() for batch in loader]
    except ValueError as error:
        return str(error)

if __name__ == "__main__":
    dataset = melmill.open(sys.argv[1])
    early = dataset.to_torch()
    found = {"no group": attempt(DataLoader(early, 2, collate_fn=ids_of))}
    torch.distributed.init_process_group("gloo")
    for start in None, "fork", "spawn":
        workers = 2 if start == "fork" else int(bool(start))
        loader = DataLoader(early, 2, collate_fn=ids_of, num_workers=workers, multiprocessing_context=start)
        found[str(start)] = attempt(loader)

    from accelerate import Accelerator
    prepare = Accelerator(cpu=True).prepare
    found["accelerate"] = attempt(prepare(DataLoader(dataset.to_torch(), 2, collate_fn=ids_of)))
    whole = dataset.to_torch(rank=0, world_size=1)
    found["as advised"] = attempt(prepare(DataLoader(whole, 2, collate_fn=ids_of)))
    with open(f"{sys.argv[1]}/../rank{os.environ['RANK']}.json", "w") as file:
        json.dump(found, file)
"""


def in_two_processes(monkeypatch, *command, **options):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    where = "--master-addr=127.0.0.1", f"--master-port={free_port()}"
    result = call(
        sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *where, *command, **options
    )
    assert result.returncode == 0, result.stderr


def test_the_documented_recipes_for_accelerate_and_a_trainer(corpus, inline, monkeypatch):
    for number, cut in enumerate(corpus.fill(5).cuts):
        cut["supervisions"][0]["text"] = "word " * (1 + number)
    corpus.run(features="whisper", output=corpus.folder / "whisper")
    section = (ROOT / "docs/training.md").read_text().partition("## With Accelerate or a Trainer")[2]
    accelerating, training = re.findall(r"(?s)```python\n(.*?)```", section)[:2]
    note = """    print(*batch["id"], file=open(f"ids{accelerator.process_index}", "a"))\n"""
    brief = '"run", use_cpu=True, max_steps=1, per_device_train_batch_size=2, save_strategy="no",'
    script = accelerating.replace("=200", "=3") + note + training.replace('"run",', brief)
    (corpus.folder / "train.py").write_text(script + "assert trainer.state.global_step == 1")
    monkeypatch.setenv("ACCELERATE_USE_CPU", "true")
    in_two_processes(monkeypatch, "train.py", cwd=corpus.folder)
    first, second = ((corpus.folder / f"ids{rank}").read_text() for rank in range(2))
    assert first.count("\n") == second.count("\n") and first != second
    assert set((first + second).split()) == {cut["id"] for cut in corpus.cuts}


def test_every_cut_is_seen_and_the_ranks_are_even(corpus, inline, monkeypatch):
    corpus.fill(13).run()
    (script := corpus.folder / "train.py").write_text(SCRIPT)
    in_two_processes(monkeypatch, script, corpus.out)
    ranks = [json.loads((corpus.folder / f"rank{rank}.json").read_text()) for rank in range(2)]
    for case in "None", "fork", "spawn", "as advised":
        first, second = (found[case] for found in ranks)
        assert len(first) == len(second), case
        assert {number for batch in first + second for number in batch} == set(range(13)), case
        assert sum(map(len, first + second)) <= (16 if case == "as advised" else 14)
    for case in "no group", "accelerate":
        assert all("rank= and world_size=" in found[case] for found in ranks)


@pytest.mark.parametrize("world_size", [1, 2, 3, 7])
def test_given_ranks(corpus, inline, world_size):
    corpus.fill(5).run()
    dataset = melmill.open(corpus.out)
    for is_even in True, False:
        streams = [
            dataset.to_torch(rank=r, world_size=world_size, even_ranks=is_even) for r in range(world_size)
        ]
        shares = [[item["id"] for item in stream] for stream in streams]
        assert list(map(len, shares)) == list(map(len, streams))
        assert set(sum(shares, [])) == set(dataset)
        assert len(set(map(len, shares))) == 1 if is_even else len(sum(shares, [])) == 5
