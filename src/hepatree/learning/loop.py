"""The one training loop."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from hepatree.learning.run import History, Settings
from hepatree.learning.trainer import Trainer
from hepatree.progress import notify, progress_bar

CHECKPOINT_EVERY_SECONDS = 60


def run_loop(trainer: Trainer, settings: Settings, history: History, save: Callable[[], None], quiet: bool) -> None:
    """Train until the budget is spent. On Ctrl-C, finish the step, save, and raise KeyboardInterrupt."""

    def done() -> float:
        return settings.share_done(history.steps, history.seconds)

    stopped = False
    with _deferred_stop() as stop, progress_bar("Training", quiet, done()) as show:
        trainer.team.on_leader(save)
        saved_at = history.seconds
        while done() < 1 and not stopped:
            started = time.perf_counter()
            losses = trainer.step(history.steps, done()).tolist()
            # All processes must keep one clock, and stop after the same step.
            shared = torch.tensor([stop.is_set(), time.perf_counter() - started, *losses], dtype=torch.float64)
            trainer.team.average([shared])
            stopped, seconds, *losses = shared.tolist()
            if not math.isfinite(losses[0]):
                raise FloatingPointError(f"the loss is {losses[0]} at step {history.steps}; the last checkpoint stands")
            history.rows.append([history.seconds + seconds, *losses])
            show(min(done(), 1), f"step {history.steps}, loss {losses[0]:.3f}")
            if history.seconds - saved_at >= CHECKPOINT_EVERY_SECONDS:
                trainer.team.on_leader(save)
                saved_at = history.seconds
        trainer.team.on_leader(save)
    if any(trainer.team.gather(stop.is_set())):
        notify(f"Stopped and saved after step {history.steps}. Run it again to go on; train takes --resume.", quiet)
        raise KeyboardInterrupt


@contextmanager
def _deferred_stop() -> Iterator[threading.Event]:
    """Turn Ctrl-C, and a scheduler's SIGTERM, into a flag: halfway through a step nothing consistent can be saved."""
    stop = threading.Event()
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, lambda *_: stop.set()) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
