"""Labelled clouds: the named benchmarks and users' own data."""

from pcclass.datasets.dataset import Dataset, Skipped, Split
from pcclass.datasets.loading import load_dataset
from pcclass.datasets.named.installing import download
from pcclass.datasets.splitting import stratified_split

__all__ = ["Dataset", "Skipped", "Split", "download", "load_dataset", "stratified_split"]
