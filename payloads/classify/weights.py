"""Digests of tensors, to prove that ranks hold the same ones."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable

import torch
from job import Group, PayloadError, say
from torch import nn


def sha256(tensors: Iterable[torch.Tensor]) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        raw = bytearray(tensor.numel() * tensor.element_size())
        torch.frombuffer(raw, dtype=tensor.dtype).copy_(tensor.detach().reshape(-1))
        digest.update(raw)
    return digest.hexdigest()


def verify_equal(group: Group, model: nn.Module) -> str:
    """Return the digest of the model's parameters and buffers, which must be the same on all ranks."""
    mine = sha256(model.state_dict().values())
    say(f"rank {group.rank} weights sha256 {mine}")
    digests = group.gather(mine)
    strays = [rank for rank, digest in enumerate(digests) if digest != digests[0]]
    if strays:
        raise PayloadError(
            f"the weights of ranks {strays} differ from those of rank 0. "
            "Check that all nodes run the same code and torch version on the same kind of processor."
        )
    return mine
