"""SigLIP's two towers (Zhai et al., "Sigmoid Loss for Language Image Pre-Training", ICCV 2023).

They are written once, over a few operations that a backend either records as an ONNX graph or
carries out in PyTorch. Each token has a weight: how many tokens of the published model it stands
for. Most of a rendered picture is white, and is thereby computed only a few times.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np

PATCH = 16
GRID = 14
PICTURE = GRID * PATCH
TEXT_LENGTH = 64
HEAD_WIDTH = 64
NORM_EPSILON = 1e-6
WHITE_TOKENS = 32
_PADDING = 1

Value = Any  # A tensor, or the name of one in a graph.


class Tokens(NamedTuple):
    """One picture or phrase."""

    content: np.ndarray  # (n, 768) float32 pixels of each patch, or (n,) int64 word pieces
    positions: np.ndarray  # (n,) int64
    log_weights: np.ndarray  # (n,) float32


class Operations(Protocol):
    """What the towers are made of. `name` is a layer's name among the published weights."""

    def has(self, name: str) -> bool:
        """Whether there is a layer of this name."""

    def rows(self, name: str, indices: Value | None = None) -> Value:
        """Rows (n, C) of a table; all of them without `indices`."""

    def linear(self, name: str, values: Value) -> Value: ...

    def norm(self, name: str, values: Value) -> Value: ...

    def gelu(self, values: Value) -> Value: ...

    def add(self, first: Value, second: Value) -> Value: ...

    def last(self, values: Value) -> Value:
        """(n, C) -> (1, C)."""

    def attend(self, queries: Value, keys: Value, values: Value, log_weights: Value) -> Value:
        """Attention in heads of `HEAD_WIDTH`, with `log_weights` (n,) added to each key's score."""


def image_tower(ops: Operations, patches: Value, positions: Value, log_weights: Value) -> Value:
    """A picture's `Tokens` to its (1, C) vector."""
    tokens = ops.linear("embeddings.patch_embedding", patches)
    tokens = ops.norm("post_layernorm", _encoder(ops, tokens, positions, log_weights))
    pooled = _attention(ops, "head.attention", ops.rows("head.probe"), tokens, log_weights)
    return ops.add(pooled, _mlp(ops, "head.mlp", ops.norm("head.layernorm", pooled)))


def text_tower(ops: Operations, pieces: Value, positions: Value, log_weights: Value) -> Value:
    """A phrase's `Tokens` to its (1, C) vector."""
    tokens = _encoder(ops, ops.rows("embeddings.token_embedding", pieces), positions, log_weights)
    return ops.linear("head", ops.norm("final_layer_norm", ops.last(tokens)))


TOWERS = {"vision_model": image_tower, "text_model": text_tower}


def _encoder(ops: Operations, tokens: Value, positions: Value, log_weights: Value) -> Value:
    tokens, depth = ops.add(tokens, ops.rows("embeddings.position_embedding", positions)), 0
    while ops.has(f"{(layer := f'encoder.layers.{depth}')}.layer_norm1"):
        normed = ops.norm(f"{layer}.layer_norm1", tokens)
        tokens = ops.add(tokens, _attention(ops, f"{layer}.self_attn", normed, normed, log_weights))
        normed = ops.norm(f"{layer}.layer_norm2", tokens)
        tokens, depth = ops.add(tokens, _mlp(ops, f"{layer}.mlp", normed)), depth + 1
    return tokens


def _attention(ops: Operations, name: str, asking: Value, tokens: Value, weights: Value) -> Value:
    queries = ops.linear(f"{name}.q_proj", asking)
    keys, values = ops.linear(f"{name}.k_proj", tokens), ops.linear(f"{name}.v_proj", tokens)
    return ops.linear(f"{name}.out_proj", ops.attend(queries, keys, values, weights))


def _mlp(ops: Operations, name: str, values: Value) -> Value:
    return ops.linear(f"{name}.fc2", ops.gelu(ops.linear(f"{name}.fc1", values)))


def picture_tokens(picture: np.ndarray, unlikeness: np.ndarray | None = None) -> Tokens:
    """A (224, 224, 3) uint8 picture, in which a few white patches stand for all the others.

    `unlikeness` (196, 196) says how differently the tower treats a white patch at two positions.
    It is far from plain distance: the tower keeps its notes on the whole picture at certain ones.
    Without it, every patch is kept.
    """
    patches = picture.reshape(GRID, PATCH, GRID, PATCH, 3).transpose(0, 2, 4, 1, 3)
    patches = patches.reshape(GRID * GRID, -1)
    weights = np.ones(len(patches), np.float32)
    white = np.flatnonzero(patches.min(axis=1) == 255)
    if unlikeness is not None and len(white) > WHITE_TOKENS:
        among, chosen = unlikeness[np.ix_(white, white)], []
        nearest = np.full(len(white), among.max())
        for _ in range(WHITE_TOKENS):
            chosen.append(np.minimum(nearest, among).sum(axis=1).argmin())
            nearest = np.minimum(nearest, among[chosen[-1]])
        weights[white] = np.bincount(
            np.take(chosen, among[chosen].argmin(axis=0)), None, len(white)
        )
    kept = np.flatnonzero(weights).astype(np.int64)
    return Tokens(patches[kept] / np.float32(127.5) - 1, kept, np.log(weights[kept]))


def phrase_tokens(pieces: list[int]) -> Tokens:
    """A phrase's word pieces, cut or padded to the length that the tower was trained on."""
    padded = np.full(TEXT_LENGTH, _PADDING, np.int64)
    pieces = pieces[: TEXT_LENGTH - 1]
    padded[: len(pieces)] = pieces
    return Tokens(padded, np.arange(TEXT_LENGTH, dtype=np.int64), np.zeros(TEXT_LENGTH, np.float32))
