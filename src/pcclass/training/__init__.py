"""Training Point-SimP and PointFormer."""

from pcclass.training.plan import Trained, train

__all__ = ["Trained", "train"]
