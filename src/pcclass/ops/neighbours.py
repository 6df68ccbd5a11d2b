"""Nearest neighbours in 3D."""

import torch
from torch import Tensor

from pcclass.ops.dispatch import is_tracing, with_kernels
from pcclass.ops.sampling import check_count, squared_distances


@with_kernels
def nearest(queries: Tensor, points: Tensor, k: int, ordered: bool = False) -> Tensor:
    """Indices (B, M, k) of the k points (B, N, 3) nearest to each query (B, M, 3).

    Ties go to the lowest index. They come nearest first if `ordered`, and in no set order if not.
    """
    check_count(k, points.shape[1])
    keys = squared_distances(queries.detach().float(), points.detach().float())
    if not is_tracing():  # ONNX's TopK breaks ties by index; PyTorch's does not.
        positions = torch.arange(points.shape[1], device=points.device)
        keys = positions.add(keys.view(torch.int32), alpha=2**32)
    return keys.topk(k, largest=False, sorted=ordered).indices
