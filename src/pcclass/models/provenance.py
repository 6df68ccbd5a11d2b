"""A record of the objects that a model learnt from, so that it is never tested on them."""

import numpy as np

from pcclass.clouds.copies import PACKED_WIDTH, Signatures, cloud_digests, recognise, signatures_of

# A cloud's digest depends on its point count, so a record has the digests in hex for each count.
# Signatures, which know an object in another file, follow under their own key.
Record = dict[str, str]
_SIGNATURES = "signatures"


def seen_record(clouds: np.ndarray) -> Record:
    """Describe clouds (n, P, 3), as their dataset gave them, for a model's `training["seen"]`."""
    return {
        str(clouds.shape[1]): cloud_digests(clouds).tobytes().hex(),
        _SIGNATURES: signatures_of(clouds).packed().tobytes().hex(),
    }


def joined(first: Record, second: Record) -> Record:
    """The record of the objects that either holds."""
    digests = {
        points: np.union1d(_digests(first, points), _digests(second, points)).tobytes().hex()
        for points in map(str, point_counts(first | second))
    }
    signatures = np.unique(np.concatenate([_signatures(first), _signatures(second)]), axis=0)
    return {**digests, _SIGNATURES: signatures.tobytes().hex()}


def point_counts(record: Record) -> list[int]:
    """The point counts at which the record's objects were read."""
    return [int(key) for key in record if key != _SIGNATURES]


def were_seen(record: Record, clouds: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
    """(n,) booleans: which of clouds (n, P, 3) the record holds, or holds a copy of.

    Clouds of equal (n,) `groups` are one object, so if one was seen, all were.
    """
    seen = np.isin(cloud_digests(clouds), _digests(record, str(clouds.shape[1])))
    known = Signatures.unpacked(_signatures(record))
    if seen.sum() < len(known.shapes):
        seen |= recognise(known, signatures_of(clouds)) >= 0
    return seen if groups is None else np.isin(groups, groups[seen])


def _signatures(record: Record) -> np.ndarray:
    values = np.frombuffer(bytes.fromhex(record.get(_SIGNATURES, "")), "<f4")
    return values.reshape(-1, PACKED_WIDTH)


def _digests(record: Record, points: str) -> np.ndarray:
    return np.frombuffer(bytes.fromhex(record.get(points, "")), "<u8")
