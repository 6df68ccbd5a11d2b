"""A SigLIP of random weights, in the published layout but a thousand times smaller."""

import hashlib
import string

import numpy as np
from safetensors.numpy import save_file

WIDTH = 128


def weights():
    shapes = {
        "text_model.embeddings.token_embedding.weight": (64, WIDTH),
        "text_model.embeddings.position_embedding.weight": (64, WIDTH),
        "vision_model.embeddings.position_embedding.weight": (196, WIDTH),
        "vision_model.head.probe": (1, 1, WIDTH),
        "vision_model.head.attention.in_proj_weight": (3 * WIDTH, WIDTH),
        "vision_model.head.attention.in_proj_bias": (3 * WIDTH,),
    }
    square, norm = (WIDTH, WIDTH), (WIDTH,)
    mlp = {"mlp.fc1": (2 * WIDTH, WIDTH), "mlp.fc2": (WIDTH, 2 * WIDTH)}
    block = {"layer_norm1": norm, "layer_norm2": norm, **mlp}
    block |= {f"self_attn.{name}_proj": square for name in ("q", "k", "v", "out")}
    layers = {
        "text_model.final_layer_norm": norm,
        "text_model.head": square,
        "vision_model.embeddings.patch_embedding": (WIDTH, 3, 16, 16),
        "vision_model.post_layernorm": norm,
        "vision_model.head.layernorm": norm,
        "vision_model.head.attention.out_proj": square,
        **{f"vision_model.head.{name}": shape for name, shape in mlp.items()},
    }
    for tower in ("text_model", "vision_model"):
        layers |= {f"{tower}.encoder.layers.0.{name}": shape for name, shape in block.items()}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    rng = np.random.default_rng(0)
    return {
        name: np.float32(rng.normal(size=shape) / 12 + ("norm" in name and name.endswith("weight")))
        for name, shape in shapes.items()
    }


def write(folder):
    from tokenizers import Tokenizer, models

    save_file(weights(), folder / "model.safetensors")
    pieces = ["<pad>", "</s>", "<unk>", *string.ascii_lowercase, *string.digits, *" .-'<>/"]
    letters = models.BPE({piece: k for k, piece in enumerate(pieces)}, [], unk_token="<unk>")
    Tokenizer(letters).save(str(folder / "tokenizer.json"))
    return folder


def standing_in(folder, monkeypatch):
    from pcclass.models.image_text import installing, names, towers

    for name in installing.SHA256:
        digest = hashlib.sha256((folder / name).read_bytes()).hexdigest()
        monkeypatch.setitem(installing.SHA256, name, digest)
    phrases = np.random.default_rng(1).normal(size=(len(names.name_of()), WIDTH))
    monkeypatch.setitem(towers.companion(), "phrases", np.float32(phrases))
    monkeypatch.setitem(towers.companion(), "cloud_shift", np.zeros(WIDTH, np.float32))
    yield folder
