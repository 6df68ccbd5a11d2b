import json
import os

import shapes

from pcclass.models import registry


def test_every_named_model_is_listed_without_torch(run_process):
    result = run_process("models", "--json", env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})
    records = json.loads(result.out)
    assert [record["name"] for record in records] == [entry.name for entry in registry.catalogue()]
    assert all(record["terms"] for record in records)
    imported = {line.rpartition("|")[2].strip() for line in result.err.splitlines()}
    assert "typer" in imported
    assert not {"torch", "numba", "scipy"} & imported


def test_the_table_gives_size_and_terms(run):
    default = registry.find(None)
    output = run("models").out
    assert f"{default.path.stat().st_size / 1e6:.1f} MB" in output
    assert "academic research only" in output


def test_a_model_file_is_described_with_its_classes(run, pointformer):
    assert ", ".join(shapes.CLASSES) in run("models", pointformer).out
    (record,) = json.loads(run("models", pointformer, "--json").out)
    assert (record["bytes"], record["accuracy"]) == (pointformer.stat().st_size, None)
