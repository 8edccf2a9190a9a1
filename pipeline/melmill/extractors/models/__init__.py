"""`model:NAME`: codec tokens, hidden states, units and vectors from a transformers model."""

from dataclasses import dataclass

from melmill.extractors.computer import Computer, Placement
from melmill.extractors.models.definition import ModelDefinition


@dataclass(frozen=True)
class Model(ModelDefinition):
    def load(self, placement: Placement) -> Computer:
        from melmill.extractors.models.computer import ModelComputer  # This imports torch.

        return ModelComputer(self, placement)
