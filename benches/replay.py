"""Runs a whole training step of PyTorch as one CUDA graph."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

# They create the optimiser's state and let cuDNN choose its algorithms, which a capture forbids.
STEPS_BEFORE_CAPTURE = 2


class Replayed:
    """A step whose mini-batches are named tuples of tensors with fixed shapes.

    Each is copied to the addresses that the graph reads. The CPU does the same but has no graph,
    so the form can be checked there. The loss that a call returns holds until the next call.
    """

    def __init__(self, step: Callable[[Any], Tensor], device: str) -> None:
        self.step, self.calls = step, 0
        self.stream = torch.cuda.Stream() if device == "cuda" else None
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, batch: Any) -> Tensor:
        if self.calls == 0:
            self.batch = batch._make(x if x is None else x.clone() for x in batch)
        for fixed, x in zip(self.batch, batch, strict=True):
            if x is not None:
                assert fixed.shape == x.shape, "a graph needs fixed shapes"
                fixed.copy_(x)
        self.calls += 1
        if self.stream is None:
            return self.step(self.batch)
        if self.calls <= STEPS_BEFORE_CAPTURE:
            # Autograd remembers streams, so these steps take the one that will be captured.
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                loss = self.step(self.batch)
            torch.cuda.synchronize()
            return loss
        if self.graph is None:
            # A capture runs nothing, so the replay below is this call's step.
            self.graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self.graph, stream=self.stream):
                self.loss = self.step(self.batch)
        self.graph.replay()
        return self.loss
