"""Components as a user would write them, for configs to name."""

import os
import signal

import torch
from torch import nn

from pflfe.algorithms import Algorithm


class Median:
    def __call__(self, replies):
        return {name: torch.stack([each.tensors[name] for each in replies]).median(0)[0] for name in replies[0].tensors}


class Frozen:
    """A schedule under which nothing is learned."""

    def __call__(self, progress):
        return 0.0


class Constant(nn.Module):
    def forward(self, online, target):
        return 0 * online.sum() + 7


class OwnWorkflow:
    def __init__(self, output_dir):
        self.output_dir = output_dir

    def run(self):
        return {"ran in": self.output_dir}


class Killed(Algorithm):
    """As by the system, when memory runs out."""

    def supervise(self, site):
        os.kill(os.getpid(), signal.SIGKILL)
