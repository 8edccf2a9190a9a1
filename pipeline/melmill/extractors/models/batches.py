"""Batches cuts of different lengths so that each gets the result that it would get alone. Needs only torch.

Padding with zeros is not enough: a normalization over time counts them, and each convolution expects its own
kind of padding right after the cut's end. So the layers that would see the padding are told the lengths.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

# This runs a network on a batch of inputs. Time is the first axis of each input and output.
Run = Callable[[list[Tensor]], list[Tensor]]
LEAST_SHARE = 0.6  # Every input of a batch is at least this share as long as the longest.
# After this many batches in a row have fitted, a budget that a lack of memory had lowered is doubled.
BATCHES_BEFORE_GROWING = 8


class Batcher:
    """Groups inputs of similar length, within a budget that follows the memory that there is."""

    def __init__(self, budget: int, pads: bool, shortest: int = 0) -> None:
        """A batch holds at most `budget` samples, padding included, unless it is one input.

        Without `pads`, and below the length `shortest`, only inputs of equal length share a batch.
        """
        self.full_budget = self.budget = budget
        self.pads = pads
        self.shortest = shortest
        self.fitted = 0

    def run(self, lengths: Sequence[int], attempt: Callable[[list[int]], bool]) -> None:
        """Calls `attempt` with the numbers of each batch's inputs. It returns False if memory ran out.

        Such a batch is tried again at half the size. An input that does not fit alone is left out.
        """
        waiting = sorted(range(len(lengths)), key=lambda number: -lengths[number])
        while waiting:
            batch = self.next_batch(lengths, waiting)
            if attempt(batch):
                self.grow()
            elif len(batch) > 1:
                self.budget = len(batch) // 2 * lengths[batch[0]]
                self.fitted = 0
                continue
            del waiting[: len(batch)]

    def batches(self, lengths: dict[int, int]) -> Iterator[list[int]]:
        """Yields the keys of each batch's inputs, for a caller that deals with a lack of memory itself."""
        waiting = sorted(lengths, key=lambda number: -lengths[number])
        while waiting:
            yield (batch := self.next_batch(lengths, waiting))
            del waiting[: len(batch)]

    def next_batch(self, lengths: Sequence[int] | dict[int, int], waiting: list[int]) -> list[int]:
        longest = lengths[waiting[0]]
        least = min(longest, max(self.shortest, LEAST_SHARE * longest)) if self.pads else longest
        return [number for number in waiting[: max(1, self.budget // longest)] if lengths[number] >= least]

    def grow(self) -> None:
        self.fitted += 1
        if self.fitted >= BATCHES_BEFORE_GROWING:
            self.budget = min(self.full_budget, 2 * self.budget)
            self.fitted = 0


class Lengths:
    """The lengths of the inputs in the current batch, for the layers that must not see its padding."""

    def __init__(self) -> None:
        self.own: list[int] = []
        self.on_device = torch.zeros(0)
        self.padded = 0

    def pad(self, inputs: list[Tensor], multiple: int = 1) -> Tensor:
        self.own = [len(one) for one in inputs]
        self.on_device = torch.tensor(self.own, device=inputs[0].device)
        batch = nn.utils.rnn.pad_sequence(inputs, batch_first=True)
        if self.differ and multiple > 1:
            batch = nn.functional.pad(batch, (0, -batch.shape[1] % multiple))
        self.padded = batch.shape[1]
        return batch

    @property
    def differ(self) -> bool:
        return len(set(self.own)) > 1

    def mask(self) -> Tensor | None:
        if not self.differ:
            return None
        return (torch.arange(self.padded, device=self.on_device.device) < self.on_device[:, None]).long()

    def guard_convolutions(self, convolutions: Iterable[nn.Module]) -> None:
        """Makes each convolution see its own kind of padding after each input's end.

        The strides of the convolutions must divide the padded length exactly.
        """
        for convolution in convolutions:
            convolution.register_forward_pre_hook(self.continue_past_ends)

    def continue_past_ends(self, module: nn.Module, arguments: tuple[Any, ...]) -> tuple[Any, ...] | None:
        if not self.differ:
            return None
        values, *others = arguments
        steps = values.shape[-1]
        ends = -(-self.on_device[:, None, None] // (self.padded // steps))
        places = torch.arange(steps, device=values.device)
        mode = getattr(module, "pad_mode", "constant")
        if mode not in ("reflect", "replicate"):
            return values.masked_fill(places >= ends, 0), *others
        beyond = (2 * ends - 2 - places).clamp(min=0) if mode == "reflect" else ends - 1
        return values.gather(-1, torch.where(places < ends, places, beyond).expand_as(values)), *others

    def guard_group_norm(self, norm: nn.GroupNorm, count_steps: Callable[[int], int]) -> None:
        """Makes a group normalization run on each input alone.

        `count_steps` gives an input's length at that layer.
        """
        on_all = norm.forward

        def on_each(values: Tensor) -> Tensor:
            if not self.differ:
                return on_all(values)
            for row, length in zip(values, map(count_steps, self.own)):
                row[:, :length] = on_all(row[None, :, :length])[0]
            return values

        norm.forward = on_each  # type: ignore[method-assign,assignment]


def is_exact_when_padded(run: Run, inputs: list[Tensor]) -> bool:
    """Returns whether these short inputs, of different lengths, give in one batch what they give alone."""
    for together, one in zip(run(inputs), inputs):
        (alone,) = run([one])
        if together.shape != alone.shape:
            return False
        if not alone.is_floating_point():
            is_same = (together == alone).float().mean(dim=1).min() > 0.7
        else:
            is_same = (together - alone).abs().max() <= 1e-3 * alone.abs().max()
        if not is_same:
            return False
    return True
