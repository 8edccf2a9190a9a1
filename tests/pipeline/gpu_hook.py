"""Runs as each Ray worker starts, and puts the emulator in the card's place once that is imported."""

import os
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path


class Finder:
    def find_spec(self, name, *_):
        return ModuleSpec(name, self) if name == "melmill_kernels.cuda.card" else None

    def create_module(self, _):
        return None

    def exec_module(self, module):
        from tests.kernels.emulator import Card

        class Faulty(Card):
            def fetch(self, values):
                return (values * 1.01).numpy

        module.Card = Faulty if Path(os.environ["CARD_FILE"]).read_text() == "faulty" else Card


def emulate():
    sys.meta_path.insert(0, Finder())


def runtime_env(card_file):
    variables = {"CARD_FILE": str(card_file), "PYTHONPATH": str(Path(__file__).parents[2])}
    return {"env_vars": variables, "worker_process_setup_hook": "tests.pipeline.gpu_hook.emulate"}
