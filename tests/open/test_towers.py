"""The converted towers, against SigLIP put together from PyTorch's own layers."""

import hashlib

import numpy as np
import pytest
import tiny_towers
import torch
from torch import nn

from pcclass.models.image_text import names, siglip
from pcclass.models.image_text.torch_tower import TorchTower
from pcclass.models.image_text.towers import companion, open_tower, unit

WIDTH = tiny_towers.WIDTH
W = {name: torch.tensor(array) for name, array in tiny_towers.weights().items()}


def loaded(layer, prefix):
    layer.load_state_dict({name: W[f"{prefix}.{name}"] for name in layer.state_dict()})
    return layer.eval()


def norm(prefix):
    return loaded(nn.LayerNorm(WIDTH, 1e-6), prefix)


def mlp(prefix, values):
    hidden = loaded(nn.Linear(WIDTH, 2 * WIDTH), f"{prefix}.fc1")(values)
    return loaded(nn.Linear(2 * WIDTH, WIDTH), f"{prefix}.fc2")(nn.GELU("tanh")(hidden))


def encoded(tower, tokens):
    tokens, layer = (
        tokens + W[f"{tower}.embeddings.position_embedding.weight"],
        f"{tower}.encoder.layers.0",
    )
    for kind in ("weight", "bias"):
        parts = [W[f"{layer}.self_attn.{name}_proj.{kind}"] for name in "qkv"]
        W[f"{layer}.self_attn.in_proj_{kind}"] = torch.cat(parts)
    normed = norm(f"{layer}.layer_norm1")(tokens)
    tokens = (
        tokens + loaded(nn.MultiheadAttention(WIDTH, 2), f"{layer}.self_attn")(*[normed] * 3)[0]
    )
    return tokens + mlp(f"{layer}.mlp", norm(f"{layer}.layer_norm2")(tokens))


@torch.no_grad()
def picture_vector(picture):
    patches = loaded(nn.Conv2d(3, WIDTH, 16, 16), "vision_model.embeddings.patch_embedding")
    tokens = patches(torch.tensor(picture).permute(2, 0, 1) / 127.5 - 1).flatten(1).T
    tokens = norm("vision_model.post_layernorm")(encoded("vision_model", tokens))
    attention = loaded(nn.MultiheadAttention(WIDTH, 2), "vision_model.head.attention")
    pooled = attention(W["vision_model.head.probe"][0], tokens, tokens)[0]
    return (pooled + mlp("vision_model.head.mlp", norm("vision_model.head.layernorm")(pooled)))[0]


@torch.no_grad()
def phrase_vector(pieces):
    tokens = W["text_model.embeddings.token_embedding.weight"][pieces + [1] * (64 - len(pieces))]
    last = norm("text_model.final_layer_norm")(encoded("text_model", tokens))[-1]
    return loaded(nn.Linear(WIDTH, WIDTH), "text_model.head")(last)


def check_both_backends(folder, tower, tokens, expected, device="cpu"):
    for run in open_tower(folder, tower), TorchTower(folder, tower, device):
        assert np.linalg.norm(unit(run(tokens)) - unit(expected.numpy())) < 0.03


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_both_backends_compute_the_published_model(tiny_open, device):
    picture = np.random.default_rng(0).integers(0, 256, (224, 224, 3), np.uint8)
    tokens = siglip.picture_tokens(picture)
    check_both_backends(tiny_open, "vision_model", tokens, picture_vector(picture), device)
    tokens = siglip.phrase_tokens([5, 9, 30])
    check_both_backends(tiny_open, "text_model", tokens, phrase_vector([5, 9, 30]), device)


def test_a_token_of_weight_three_counts_as_three_copies(tiny_open):
    patches = np.random.default_rng(0).normal(size=(2, 768)).astype(np.float32)
    copies = np.array([0, 1, 1, 1])
    repeated = siglip.Tokens(patches[copies], copies, np.zeros(4, np.float32))
    weighted = siglip.Tokens(patches, copies[:2], np.log(np.float32([1, 3])))
    expected = torch.tensor(open_tower(tiny_open, "vision_model")(repeated))
    check_both_backends(tiny_open, "vision_model", weighted, expected)


def test_only_white_patches_are_merged_and_none_is_lost():
    picture = np.full((224, 224, 3), 255, np.uint8)
    picture[100, :, 2] = 254  # All of the seventh row of patches.
    tokens = siglip.picture_tokens(picture, companion()["unlikeness"])
    weights = dict(zip(tokens.positions.tolist(), np.exp(tokens.log_weights), strict=True))
    assert len(weights) == 14 + siglip.WHITE_TOKENS and sum(weights.values()) == pytest.approx(196)
    assert [weights[position] for position in range(84, 98)] == [1] * 14


def test_the_vocabulary_is_large_unambiguous_and_has_its_vectors():
    phrases = [phrase for each in names.vocabulary().values() for phrase in each]
    assert len(names.vocabulary()) >= 1500 and phrases == list(names.name_of())
    assert all(phrase == names.as_phrase(phrase) for phrase in phrases)
    digest = hashlib.sha256(ascii((names.PROMPTS, phrases)).encode()).digest()
    assert companion()["phrases.digest"].tolist() == list(digest), "run tools/open_model.py names"
