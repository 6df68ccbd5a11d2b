"""Sharing one job among the processes that `torchrun` starts. Alone, a process is rank 0 of 1."""

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from pcclass.errors import PcclassError

Value = TypeVar("Value")


def world_size() -> int:
    """How many processes share the job."""
    return int(os.environ.get("WORLD_SIZE", 1)) if "RANK" in os.environ else 1


def rank() -> int:
    """This process's number. Rank 0 alone writes files."""
    return int(os.environ["RANK"]) if world_size() > 1 else 0


@contextmanager
def process_group(device: str) -> Iterator[None]:
    """Join the other processes for the block. On CUDA, "cuda" then means this process's card."""
    if world_size() == 1:
        yield
        return
    import torch
    import torch.distributed.nn  # Imported later, its default arguments would keep the group alive.
    from torch import distributed

    if distributed.is_initialized():  # The caller's own group is the caller's to close.
        yield
        return
    if device == "cuda":
        card, cards = int(os.environ.get("LOCAL_RANK", 0)), torch.cuda.device_count()
        if card >= cards:
            raise PcclassError(f"each process needs its own GPU, and this machine has {cards}")
        torch.cuda.set_device(card)
    has_nccl = device == "cuda" and distributed.is_nccl_available()
    distributed.init_process_group("cpu:gloo,cuda:nccl" if has_nccl else "gloo")
    try:
        yield
    finally:
        # Only with its last reference does the group stop its threads. Left to run into the
        # interpreter's shutdown, they now and then abort a process that has succeeded.
        gc.collect()
        distributed.destroy_process_group()


def shard(count: int) -> slice:
    """This process's contiguous part of `count` items. It may be empty."""
    return slice(count * rank() // world_size(), count * (rank() + 1) // world_size())


def gather(value: Value) -> list[Value]:
    """Every process's `value`, in rank order. All must call it, so it is also a barrier."""
    if world_size() == 1:
        return [value]
    from torch import distributed

    values: list[Any] = [None] * world_size()
    distributed.all_gather_object(values, value)
    return values


def on_first_rank(work: Callable[[], Value]) -> Value:
    """Run `work` on rank 0 alone. Every process gets its result, or its user-facing error."""
    if world_size() == 1:
        return work()
    outcome: Any = None
    try:
        outcome = work() if rank() == 0 else None
    except (PcclassError, OSError) as error:
        outcome = error
    outcome = gather(outcome)[0]
    if isinstance(outcome, Exception):
        raise outcome
    return outcome
