"""The processes that torchrun started, or else this one alone. All of them must make the same calls, in one order."""

import atexit
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar

from hepatree.errors import InputError, Problems, message_for

if TYPE_CHECKING:
    from torch import Tensor

Item = TypeVar("Item")
Result = TypeVar("Result")

# One process may wait out another's whole training run. One that dies closes its sockets, which is noticed at once.
_PATIENCE = timedelta(days=30)
_JOIN_SECONDS = 900
_alone = ContextVar("alone", default=False)


@dataclass(frozen=True)
class Team:
    rank: int = 0
    size: int = 1

    @classmethod
    def join(cls) -> "Team":
        if _alone.get() or "TORCHELASTIC_RUN_ID" not in os.environ or int(os.environ["WORLD_SIZE"]) == 1:
            return cls()
        import torch
        from torch import distributed
        from torch.distributed.rendezvous import rendezvous

        if not distributed.is_initialized():
            if torch.cuda.is_available():
                torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
            has_own_gpu = int(os.environ["LOCAL_WORLD_SIZE"]) <= torch.cuda.device_count()
            store, rank, size = next(rendezvous("env://", timeout=timedelta(seconds=_JOIN_SECONDS)))
            # torchrun's store outlives a restart, with the earlier workers' addresses in it, and each machine
            # has its own count of restarts. So the workers count their arrivals.
            attempt = (store.add("arrivals", 1) - 1) // size
            distributed.init_process_group(
                "cpu:gloo,cuda:nccl" if has_own_gpu and distributed.is_nccl_available() else "gloo",
                store=distributed.PrefixStore(f"attempt{attempt}", store),  # type: ignore[attr-defined]
                rank=rank,
                world_size=size,
                timeout=_PATIENCE,
            )
            atexit.register(_leave)
        return cls(distributed.get_rank(), distributed.get_world_size())

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    def was_restarted(self) -> bool:
        """Whether torchrun has started the workers again after one failed."""
        return any(self.gather(int(os.environ.get("TORCHELASTIC_RESTART_COUNT", 0))))

    def share(self, items: Sequence[Item]) -> Sequence[Item]:
        return items[self.rank :: self.size]

    def gather(self, value: Item) -> list[Item]:
        """Every process's value, by rank."""
        if self.size == 1:
            return [value]
        from torch import distributed

        values: list[Any] = [None] * self.size
        distributed.all_gather_object(values, value)
        return values

    def average(self, tensors: Sequence["Tensor"]) -> None:
        """Replace each by its mean over the processes."""
        if self.size == 1 or not tensors:
            return
        import torch

        flat = torch.cat([each.flatten() for each in tensors])
        torch.distributed.all_reduce(flat)
        for each, total in zip(tensors, flat.split([each.numel() for each in tensors]), strict=True):
            each.copy_(total.view_as(each) / self.size)

    def on_each(self, work: Callable[[], Result]) -> list[Result]:
        """Each process works alone. All get every result, or all raise what went wrong anywhere."""
        if self.size == 1:
            return [work()]
        problems, result = Problems(), None
        with problems.gather(), alone():
            try:
                result = work()
            except (OSError, MemoryError, FloatingPointError) as error:
                raise InputError(message_for(error)) from error
        outcomes = self.gather((problems.messages, result))
        problems.messages = list(dict.fromkeys(message for messages, _ in outcomes for message in messages))
        problems.raise_all()
        results: list[Any] = [result for _, result in outcomes]
        return results

    def on_leader(self, work: Callable[[], Result]) -> Result:
        """The first process works, and all get its result."""
        result: Any = self.on_each(lambda: work() if self.is_leader else None)[0]
        return result  # type: ignore[no-any-return]

    def share_out(self, work: Callable[[Sequence[Item]], list[Result]], items: Sequence[Item]) -> list[Result]:
        """`work` gives one result for each item of a share. All get all the results, in the items' order."""
        shares = self.on_each(lambda: work(self.share(items)))
        return [shares[n % self.size][n // self.size] for n in range(len(items))]


SINGLE_PROCESS = Team()


def _leave() -> None:
    from torch import distributed

    # gloo's threads need Python to free the last call's tensors, and abort the process if it is already shutting down.
    time.sleep(0.3)
    if distributed.is_initialized():
        distributed.destroy_process_group()


@contextmanager
def alone() -> Iterator[None]:
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)
