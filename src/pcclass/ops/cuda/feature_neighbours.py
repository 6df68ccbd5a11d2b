"""Nearest neighbours in feature space on a card: cuBLAS's products, then a choice with no sort."""

from inspect import unwrap

import torch
import triton.language as tl
from torch import Tensor

from pcclass.ops import feature_neighbours as twins
from pcclass.ops.cuda.launching import blocks, floats, kernel, launch
from pcclass.ops.cuda.selection import MOST_CANDIDATES, selection_tile, store_smallest
from pcclass.ops.cuda.tiles import LAST_KEY, distance_key, program
from pcclass.ops.dispatch import full_precision
from pcclass.ops.sampling import check_count


@kernel
def _search(
    products: tl.tensor,
    squares: tl.tensor,
    found: tl.tensor,
    count: tl.tensor,
    k: tl.tensor,
    QUERIES: tl.constexpr,
    POINTS: tl.constexpr,
) -> None:
    per_cloud = tl.cdiv(count, QUERIES)
    first = program() // per_cloud * count
    own = program() % per_cloud * QUERIES + tl.arange(0, QUERIES)[:, None]
    rows, inside = first + own, own < count
    columns = tl.arange(0, POINTS)[None, :]
    product = tl.load(products + rows * count + columns, inside & (columns < count), 0.0)
    theirs = tl.load(squares + first + columns, columns < count, 0.0)
    keys = distance_key((theirs - product) + (tl.load(squares + rows, inside, 0.0) - product))
    store_smallest(tl.where(columns < count, keys, LAST_KEY), columns, k, found + rows * k, inside)


def nearest_features(features: Tensor, k: int) -> Tensor:
    """See `ops.feature_neighbours.nearest_features`."""
    batch, count, _ = features.shape
    check_count(k, count)
    if count > MOST_CANDIDATES:
        return unwrap(twins.nearest_features)(features, k)
    features = floats(features.detach())
    with full_precision(features):
        products = features @ features.mT
    squares = products.diagonal(0, 1, 2).contiguous()
    found = features.new_empty(batch, count, k, dtype=torch.int64)
    tile = selection_tile(count)
    programs = batch * blocks(count, tile["QUERIES"])
    launch(_search, programs, products, squares, found, count, k, **tile)
    return found
