"""The layers that Point-SimP and PointFormer share. Channels are always the last axis."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pcclass.ops.batch_norm import activate, affine, batch_norm, running, track
from pcclass.ops.edges import edge_moments
from pcclass.ops.linear import linear
from pcclass.ops.sampling import gather

Graph = tuple[Tensor, Tensor, Tensor]  # centre, neighbour and index, as in `ops.edges`.
_WIDTH_STEP = 16  # The kernels work on whole vectors of channels.


class Dense(nn.Module):
    """A linear layer, batch norm and, given a slope, a leaky ReLU (with 0, a ReLU)."""

    def __init__(self, inputs: int, outputs: int, slope: float | None = None) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, outputs, bias=False)
        self.norm = nn.BatchNorm1d(outputs)
        self.slope = slope

    def forward(self, values: Tensor, shortcut: Tensor | None = None) -> Tensor:
        """(..., inputs) -> (..., outputs). A shortcut (rows, outputs) joins before the ReLU."""
        rows = values.flatten(0, -2)
        if self.training:
            rows = batch_norm(self.linear(rows), self.norm, self.slope, shortcut)
        else:
            scale, shift = affine(self.norm, *running(self.norm))
            rows = linear(rows, self.linear.weight * scale[:, None], shift)
            rows = activate(rows, self.slope, shortcut)
        # Changing a view in place would cost autograd a copy, so rows stay as they are.
        return rows if values.dim() == 2 else rows.view(*values.shape[:-1], -1)


class EdgeLayer(Dense):
    """`Dense` on a concatenation of terms for each edge from a centre x_i to a neighbour x_j.

    The terms are "centre" (x_i), "neighbour" (x_j), "difference" (x_i - x_j) and "distance"
    (|x_i - x_j|^2). Arguments are centres (B, M, C), points (B, N, C) and index (B, M, k).
    """

    def __init__(
        self, terms: Sequence[str], inputs: int, outputs: int, slope: float | None = None
    ) -> None:
        widths = [1 if term == "distance" else inputs for term in terms]
        super().__init__(sum(widths), outputs, slope)
        self.terms, self.widths = terms, widths
        # Distances do not split into a product a point. `networks.plain_form` also clears this.
        self.factored = "distance" not in terms

    def edges(self, centres: Tensor, points: Tensor, index: Tensor) -> Tensor:
        """The layer as the papers write it, one product an edge: (B, M, k, outputs)."""
        return self(self.concatenation(centres, points, index))

    def concatenation(self, centres: Tensor, points: Tensor, index: Tensor) -> Tensor:
        """Each edge's terms side by side: (B, M, k, their widths' sum)."""
        terms = {"neighbour": gather(points, index)}
        terms["centre"] = centres.unsqueeze(2).expand_as(terms["neighbour"])
        if {"difference", "distance"} & set(self.terms):
            terms["difference"] = terms["centre"] - terms["neighbour"]
        if "distance" in self.terms:
            terms["distance"] = terms["difference"].square().sum(-1, keepdim=True)
        return torch.cat([terms[term] for term in self.terms], -1)

    def products(self, centres: Tensor, points: Tensor, index: Tensor) -> Graph:
        """The linear layer alone, as one product a point."""
        weights = dict(zip(self.terms, self.linear.weight.split(self.widths, 1), strict=True))
        difference = weights.get("difference", 0)
        centre = linear(centres, weights["centre"] + difference)
        return centre, linear(points, weights.get("neighbour", 0) - difference), index

    def graph(self, centres: Tensor, points: Tensor, index: Tensor) -> Graph:
        """`edges` before the ReLU, as a graph whose edges have the same values."""
        centre, neighbour, _ = self.products(centres, points, index)
        centre, neighbour = centre.float(), neighbour.float()
        if self.training:
            mean, square = edge_moments(centre, neighbour, index).mean(0)
            variance = (square - mean * mean).clamp_min(0)
            track(self.norm, mean, variance, index.numel())
        else:
            mean, variance = running(self.norm)
        scale, shift = affine(self.norm, mean, variance)
        return torch.addcmul(shift, centre, scale), neighbour * scale, index


def check_shape(widths: Sequence[int], neighbours: int, dropout: float) -> None:
    """Raise a ValueError for settings that these layers cannot take."""
    if not widths or any(width % _WIDTH_STEP for width in widths):
        raise ValueError(f"widths must be multiples of {_WIDTH_STEP}, not {list(widths)}")
    if dropout >= 1 or neighbours < 2:
        raise ValueError("dropout must be under 1, and neighbours at least 2")


def classifier_head(
    inputs: int, widths: Sequence[int], class_count: int, dropout: float, slope: float = 0
) -> nn.Sequential:
    """An MLP from features (B, inputs) to logits (B, class_count)."""
    layers: list[nn.Module] = []
    for width in widths:
        product = nn.Linear(inputs, width, bias=False)
        layers += [product, nn.BatchNorm1d(width), nn.LeakyReLU(slope), nn.Dropout(dropout)]
        inputs = width
    return nn.Sequential(*layers, nn.Linear(inputs, class_count))
