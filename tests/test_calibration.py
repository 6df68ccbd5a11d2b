import numpy as np
import pytest

from pcclass.models.calibration import expected_calibration_error, fit_calibration
from pcclass.models.scoring import Scores


@pytest.mark.parametrize("sharpness", [0.02, 1, 40])
def test_the_temperature_undoes_any_sharpening(sharpness):
    rng = np.random.default_rng(0)
    honest = 3 * rng.normal(size=(4000, 10))
    labels = (honest + rng.gumbel(size=honest.shape)).argmax(axis=1)
    calibration = fit_calibration(Scores(sharpness * honest, honest.max(axis=1)), labels)
    assert calibration.temperature == pytest.approx(sharpness, rel=0.05)
    confidence = calibration.probabilities(sharpness * honest).max(axis=1)
    assert expected_calibration_error(confidence, honest.argmax(axis=1) == labels) < 0.03


def test_a_few_right_answers_do_not_give_certainty():
    labels = np.arange(8) % 2
    logits = np.eye(2)[labels]
    calibration = fit_calibration(Scores(logits, np.arange(8.0)), labels)
    assert calibration.probabilities(logits).max() == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize("share", [0.02, 0.1, 0.5])
def test_a_threshold_gives_up_that_share_of_familiar_objects(share):
    held_out, fresh = np.random.default_rng(1).gumbel(size=(2, 5000))
    calibration = fit_calibration(Scores(np.zeros((5000, 2)), held_out), np.zeros(5000, int))
    assert (calibration.rank(fresh) < share).mean() == pytest.approx(share, rel=0.1, abs=0.005)
    assert calibration.rank(np.array([-100.0])) == 0


def test_calibration_error_is_the_gap_between_confidence_and_accuracy():
    confidence = np.array([0.9] * 4 + [0.5] * 4)
    correct = np.array([1, 1, 0, 0, 1, 1, 0, 0], bool)
    assert expected_calibration_error(confidence, correct) == pytest.approx(0.2)
