"""Nearest neighbours in feature space."""

import torch
from torch import Tensor

from pcclass.ops.dispatch import full_precision, with_kernels
from pcclass.ops.sampling import check_count


@with_kernels
def nearest_features(features: Tensor, k: int) -> Tensor:
    """Indices (B, N, k), in no set order, of the k rows of features (B, N, C) nearest to each row.

    Rows whose distances differ only by rounding may be taken either way.
    """
    check_count(k, features.shape[1])
    features = features.detach().float()
    half_squares = 0.5 * (features * features).sum(-1).unsqueeze(1)
    with full_precision(features):
        keys = torch.baddbmm(half_squares, features, features.transpose(1, 2), alpha=-1)
    return keys.topk(k, largest=False, sorted=False).indices
