"""The parts of a Transformer that several networks use."""

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention


def position_encoding(length: int, width: int) -> Tensor:
    """The Transformer's sinusoidal position encoding. Shape (length, width)."""
    angles = torch.arange(length)[:, None] / 10_000 ** (torch.arange(0, width, 2) / width)
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)[:, :width]


def split_heads(projected: Tensor, parts: int, heads: int) -> list[Tensor]:
    """Split (batch, n, parts * width) into `parts` tensors of (batch, heads, n, width / heads)."""
    split = torch.unflatten(projected, 2, (parts, heads, -1))
    return [part.transpose(1, 2) for part in split.unbind(2)]


def self_attention(projected: Tensor, heads: int, mask: Tensor | None = None) -> Tensor:
    """Attend with queries, keys and values that lie side by side. Shape (batch, n, width)."""
    query, key, value = split_heads(projected, 3, heads)
    return scaled_dot_product_attention(query, key, value, mask).transpose(1, 2).flatten(2)
