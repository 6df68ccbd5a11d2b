import json
import shutil

import numpy as np
import pytest

import pcclass
from pcclass.datasets import Dataset, Split
from pcclass.evaluation.few_shot import draw_episodes


def test_episodes_follow_the_protocol():
    train, test = np.repeat(range(5), [9, 9, 9, 9, 2]), np.repeat(range(5), 30)
    labels = np.concatenate([train, test])
    everything = Split(np.zeros((len(labels), 1, 3)), labels, [""] * len(labels))
    parts = everything.subset(slice(len(train))), everything.subset(slice(len(train), None))
    dataset = Dataset("made", tuple("abcde"), *parts, "", "", False, False, everything)

    episodes, notes = draw_episodes(
        dataset, np.arange(len(labels)), 3, 4, 20, np.random.default_rng(0)
    )
    assert len(episodes) == 20
    for examples, queries in episodes:
        classes, counts = np.unique(labels[np.unique(examples)], return_counts=True)
        assert counts.tolist() == [4, 4, 4]
        assert sorted(labels[np.unique(queries)]) == np.repeat(classes, 20).tolist()
        assert examples.max() < len(train) <= queries.min()
    assert {label for examples, _ in episodes for label in labels[examples]} == {0, 1, 2, 3}
    assert "never drawn" in notes[0]


def test_the_command_scores_episodes(run, folders):
    options = "--few-shot", "2x2", "--episodes", 5, "--head", "vote"
    summary = json.loads(run("eval", "--data", folders, *options, "--json").out)
    assert (summary["accuracy"], summary["accuracy_spread"], summary["count"]) == (1, 0, 20)
    assert "2-way 2-shot" in run("eval", "--data", folders, *options).out


def test_turned_queries_are_harder_and_seeded(folders):
    def accuracies(seed):
        options = {"ways": 3, "shots": 1, "episodes": 8, "head": "vote", "rotate": "so3"}
        return pcclass.evaluate_few_shot(data=folders, seed=seed, **options).accuracies.tolist()

    assert accuracies(0) == accuracies(0) != accuracies(1)
    assert np.mean(accuracies(0)) < 1


def test_too_few_objects_are_refused(folders):
    with pytest.raises(pcclass.UsageError, match="3 classes with 5 training objects"):
        pcclass.evaluate_few_shot(data=folders, ways=3, shots=5)


def test_a_copy_of_a_training_object_is_no_query(folders, tmp_path):
    data = shutil.copytree(folders, tmp_path / "data")
    shutil.copy(data / "chair" / "train" / "0.obj", data / "chair" / "test")
    result = pcclass.evaluate_few_shot(data=data, ways=3, shots=1, episodes=2, head="vote")
    assert result.count == 2 * 6
