"""Training a network. `run.train` has the whole sequence."""

from pcclass.training.run import Trained, train

__all__ = ["Trained", "train"]
