"""A record of the objects that a model learnt from, so that it is never tested on them."""

import hashlib

import numpy as np

# A cloud's digest depends on its point count, so a record has the digests in hex for each count.
Record = dict[str, str]


def cloud_digests(clouds: np.ndarray) -> np.ndarray:
    """Return one uint64 for each of clouds (n, P, 3), whatever its file was called."""
    digests = b"".join(
        hashlib.sha256(np.ascontiguousarray(cloud, dtype="<f4").tobytes()).digest()[:8]
        for cloud in clouds
    )
    return np.frombuffer(digests, dtype="<u8")


def seen_record(clouds: np.ndarray) -> Record:
    """Describe clouds (n, P, 3), as their dataset gave them, for a model's `training["seen"]`."""
    return {str(clouds.shape[1]): cloud_digests(clouds).tobytes().hex()}


def joined(first: Record, second: Record) -> Record:
    """The record of the objects that either holds."""
    return {
        points: np.union1d(_digests(first, points), _digests(second, points)).tobytes().hex()
        for points in first | second
    }


def were_seen(record: Record, clouds: np.ndarray) -> np.ndarray:
    """Return (n,) booleans: which of clouds (n, P, 3) the record holds at P points."""
    return np.isin(cloud_digests(clouds), _digests(record, str(clouds.shape[1])))


def _digests(record: Record, points: str) -> np.ndarray:
    return np.frombuffer(bytes.fromhex(record.get(points, "")), "<u8")
