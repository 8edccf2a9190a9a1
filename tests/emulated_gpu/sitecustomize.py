"""Puts the emulated card in the real one's place, once that is imported."""

import sys
from importlib.machinery import ModuleSpec


class Finder:
    def find_spec(self, name, *_):
        return ModuleSpec(name, self) if name == "melmill_kernels.cuda.card" else None

    def create_module(self, _):
        return None

    def exec_module(self, module):
        from tests.emulated_gpu.card import Card

        module.Card = Card


sys.meta_path.insert(0, Finder())
