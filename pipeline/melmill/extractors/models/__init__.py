"""`model:NAME`: codec tokens, hidden states, units and vectors from a transformers model."""

from dataclasses import dataclass

from melmill.extractors.base import Computer, Placement
from melmill.extractors.models.definition import ModelDefinition


@dataclass(frozen=True)
class Model(ModelDefinition):
    def load(self, placement: Placement) -> Computer:
        from melmill.extractors.models.running import ModelComputer  # This imports torch.

        return ModelComputer(self, placement)
