"""The manual's examples run, its links resolve and its command reference is current.

A page's blocks run in order, in one folder, as a reader would try them.
"""

import gzip
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sysconfig
from pathlib import Path
from urllib.parse import unquote, urlsplit

import h5py
import numpy as np
import pytest
import shapes
import trimesh
import typer
from markdown_it import MarkdownIt

import pcclass
from pcclass import training
from pcclass.cli.main import app
from pcclass.datasets.named.catalogue import DATASETS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
COMMANDS = typer.main.get_command(app).commands
# These are only checked: pcclass's options must parse, and a script must exist.
NOT_RUN = {
    "installing": r"\bpip install |^git clone ",
    "these tests": r"\bpytest\b|^\.ci/run",
    "the network": r"https?://|\bpcclass download (?!.*--from)",
    "several processes": r"^torchrun ",
    "a GPU": r"--device cuda",
    "benchmarks and maintainers' tools": r"^pcclass bench\b|^python (benchmarks|tools)/",
}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def tokens(page):
    blocks = MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))
    return [token for block in blocks for token in (block, *(block.children or ()))]


def write_hdf5(path, per_class, seed):
    """Five classes, as few-shot examples need: the shapes, then flattened forms of them."""
    labels = np.arange(5 * per_class) % 5
    clouds = [
        shapes.cloud(shapes.CLASSES[label % 3], seed=seed + row) * (1, 0.3 ** (label // 3), 1)
        for row, label in enumerate(labels)
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file["data"], file["label"] = np.float32(clouds), labels


@pytest.fixture(scope="module")
def mentioned_files(tmp_path_factory):
    """A folder with every input that the examples name."""
    folder = tmp_path_factory.mktemp("examples")
    shutil.copytree(ROOT / "examples", folder / "examples")
    shutil.copy(ROOT / "examples/chair.obj", folder)
    trimesh.Trimesh(*shapes.mesh("table", 99)).export(folder / "new.stl")
    with gzip.open(folder / "scan.xyz.gz", "wt") as file:
        np.savetxt(file, shapes.cloud("chair"))
    for first_seed, name in [(0, "my-parts"), (10, "more-parts"), (20, "new-parts")]:
        for label in shapes.CLASSES:
            for seed in range(first_seed, first_seed + 4):
                shapes.write_obj(folder / name / label / f"{seed}.obj", label, seed)
    for label in shapes.CLASSES:
        shapes.write_obj(folder / "downloads" / f"a {label}.obj", label)

    modelnet = folder / "modelnet40_ply_hdf5_2048"
    write_hdf5(modelnet / "ply_data_train0.h5", per_class=10, seed=0)
    write_hdf5(modelnet / "ply_data_test0.h5", per_class=1, seed=100)
    shutil.make_archive(modelnet, "zip", folder, modelnet.name)
    for seed, name in enumerate(DATASETS["scanobjectnn"].files):
        write_hdf5(folder / "h5_files" / name, per_class=2, seed=100 * seed)
    return folder


@pytest.fixture
def readers_folder(mentioned_files, tmp_path, monkeypatch):
    """Works in a copy of those files, with a small ModelNet40. Training takes one small step."""
    monkeypatch.chdir(shutil.copytree(mentioned_files, tmp_path / "work"))
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    pcclass.download("modelnet40", source="modelnet40_ply_hdf5_2048")
    train, shortened = training.train, {"time_limit": 1e-6, "batch_size": 2}
    monkeypatch.setattr(training, "train", lambda *args, **given: train(*args, **given | shortened))


def shell_commands(script):
    """Each whole command of a script, however many lines it takes."""
    command = ""
    for line in script.replace("\\\n", "").splitlines(keepends=True):
        command += line
        if subprocess.run(["bash", "-n", "-c", command], capture_output=True).returncode == 0:
            yield command.strip()
            command = ""
    assert not command, "the shell cannot parse this"


def check_without_running(command):
    for part in re.split(r"&&|[|;>]", command):
        words = shlex.split(part, comments=True)
        for word in words:
            if re.fullmatch(r"(benchmarks|tools|tests|\.ci)/[\w/.]+", word):
                assert (ROOT / word).exists(), command
        if "pcclass" in words[:-1] and "install" not in words:
            name, *arguments = words[words.index("pcclass") + 1 :]
            COMMANDS[name].make_context(name, arguments)


def run_command(command, run):
    words = shlex.split(command, comments=True)
    if any(re.search(pattern, command) for pattern in NOT_RUN.values()):
        check_without_running(command)
    elif words[:1] == ["pcclass"] and not re.search(r"[|&;<>$*]", " ".join(words)):
        result = run(*words[1:])
        assert result.code == 0, f"{command}\n{result.err}"
    else:
        subprocess.run(["bash", "-e", "-o", "pipefail", "-c", command], check=True, timeout=300)


@each_page
def test_examples_run(page, readers_folder, run, request):
    if re.search(r'--model open|"open"', page.read_text(encoding="utf-8")):
        request.getfixturevalue("tiny_open")
    variables = {"pcclass": pcclass}
    for block in (token for token in tokens(page) if token.type in ("fence", "code_block")):
        if block.info == "python":
            # Padded, so that a traceback gives the line in the page.
            exec(compile("\n" * (block.map[0] + 1) + block.content, page, "exec"), variables)
        elif block.info == "sh":
            for command in shell_commands(block.content):
                run_command(command, run)
        else:
            message = f"fence and mark the block at line {block.map[0] + 1} as sh, python or text"
            assert block.info in ("text", "csv", "json", "bibtex"), message


@each_page
def test_commands_in_sentences_and_tables_are_valid(page):
    with_options = rf"pcclass ({'|'.join(COMMANDS)}) (?!--help).*-|python (benchmarks|tools)/"
    for token in tokens(page):
        if token.type == "code_inline" and re.match(with_options, token.content):
            check_without_running(token.content)


def anchors(page):
    """The anchors that GitHub gives a page's headings."""
    found = tokens(page)
    titles = [found[i + 1].content for i, token in enumerate(found) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@each_page
def test_links_resolve(page):
    links = [token.attrGet("href") or token.attrGet("src") for token in tokens(page)]
    broken = []
    for link in map(urlsplit, filter(None, links)):
        target = page.parent / unquote(link.path or page.name)
        if link.scheme:
            continue
        if not target.exists() or (link.fragment and link.fragment not in anchors(target)):
            broken.append(link.geturl())
    assert not broken


def test_the_command_reference_is_current():
    current = runpy.run_path(ROOT / "tools/command_reference.py")["reference"]()
    written = (ROOT / "docs/commands.md").read_text(encoding="utf-8")
    assert written == current, "run: python tools/command_reference.py > docs/commands.md"
