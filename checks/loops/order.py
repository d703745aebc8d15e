"""`trainer.order`: each epoch visits every sample once. It also tells the other checks where epochs end."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from backproof.checks.findings import counted
from backproof.checks.loops.ledger import Incident, Ledger
from backproof.theory.formulas.arithmetic import Array

_UNMATCHED = (
    "The model's inputs are not rows of the data that watch was given, as with augmentation. To have the "
    "order checked, give watch the DataLoader, or the data as the model sees them."
)
# A loader counts as restarted for each step once more than this many iterations in a row stop at one batch.
_MOST_ABANDONED = 2


class Epochs:
    """Where a loop stands in its data. `epoch` counts from 0, and is that of the latest step.

    `known` says that the ends of epochs can be seen. `ending` says that the next step should be an epoch's
    last, and `ended` that the latest was. `outside` says why the order is outside the theory, if it is.
    """

    def __init__(self, ledger: Ledger) -> None:
        self.ledger, self.epoch = ledger, 0
        self.known = self.ending = self.ended = False
        self.outside: str | None = None

    def restart(self) -> None:
        """The loop has gone back to a checkpoint, so the epoch in hand may be left unfinished."""

    def finish(self, step: int) -> None:
        """Judge what was left open, now that the `with` block has ended."""

    def summary(self) -> str:
        return f"Every sample is visited once in each epoch, for {counted(self.ledger.passed, 'epoch')}."


class RowEpochs(Epochs):
    """Epochs inferred from the samples that each step used.

    Equal samples cannot be told apart, so `kinds[j]` is the index of the first sample equal to sample j.
    """

    def __init__(self, ledger: Ledger, kinds: Array) -> None:
        super().__init__(ledger)
        self.known, self._kinds = True, kinds
        self._copies = np.bincount(kinds, minlength=len(kinds))
        self._left, self._remaining = self._copies.copy(), len(kinds)
        self._trained, self._evaluated = np.zeros(len(kinds), bool), np.zeros(len(kinds), bool)
        self._largest, self._borrowed, self._restarted = 0, 0, False
        self._short: Incident | None = None
        self._shortfalls, self._dropped = Counter[int](), 0
        self._first: Array | None = None
        self._fixed = True
        ledger.unseen = "No epoch is complete."

    def evaluated(self, rows: Array) -> None:
        """Note an evaluation batch. If none of its samples has been trained on, they may be held out."""
        if not self._trained[rows].any():
            self._evaluated[rows] = True

    def restart(self) -> None:
        self._restarted = True

    def add(self, step: int, rows: Array | None, count: int = 0) -> None:
        """Where the `rows` are not known, epochs are guessed from the `count` of samples."""
        if rows is None:
            self.known, self.ledger.unseen = False, _UNMATCHED
        if rows is None or not self.known:
            if self._remaining <= 0:
                self.epoch, self._remaining = self.epoch + 1, len(self._kinds)
            self._remaining -= count
            self.ending, self.ended = 0 < self._remaining <= count, self._remaining <= 0
            return
        self._largest, self._trained[rows], borrowed = max(self._largest, len(rows)), True, 0
        while len(rows) and self.known:
            if not self._remaining:
                self._begin(rows, borrowed)
            elif self._first is None:
                self._first = rows
            # A batch may hold the end of one epoch and the start of the next, unless short ends are dropped.
            part = rows if 0 < self._dropped < self._largest else rows[: self._remaining]
            if len(part) <= self._remaining and self._takes(part):
                rows, borrowed = rows[len(part) :], len(part)
                if not self._remaining:
                    self.ledger.holds(step)
            elif self._remaining < len(self._kinds):
                self._end_short(step, part)
            else:
                self._replaced(step, part)
        self.ended = self._remaining <= self._dropped
        left = (len(self._kinds) if self.ended else self._remaining) - self._dropped
        self.ending = 0 < left <= self._largest

    def finish(self, step: int) -> None:
        if not (self.known and self._short):
            return
        never, total, shortfalls = (self._copies > 0) & ~self._trained, len(self._kinds), self._shortfalls
        unused, most = int(self._copies[never].sum()), max(shortfalls)
        held_out = unused if self._evaluated[never].all() else 0
        # The same samples are missing each time, and not by chance.
        always = unused == most and len(shortfalls) == 1 and (self._fixed or unused >= self._largest)
        cause = note = None
        if held_out and most - held_out < self._largest:
            note = f"{held_out:,} of the samples are held out, and only evaluated."
        elif always and (self._fixed or shortfalls.total() > 1):
            which = (
                "the last sample is" if most == 1 and never[-1] else f"{most:,} of the {total:,} samples are"
            )
            cause = f"{which} dropped from every epoch, and never trained on"
            cause += "; if they are held out, give watch only the training data" * (most >= self._largest)
        elif most < self._largest:
            note = "Epochs drop a short last batch, after a shuffle."
        elif shortfalls.total() > 1:
            cause = _unfinished(most, total) if len(shortfalls) == 1 else _REPLACEMENT
        elif self.ledger.passed:
            note = "One epoch is cut short."
        if cause:
            self.outside = "an order that is no permutation"
            self.ledger.refute(Incident(self._short.step, cause, evidence=self._short.evidence))
        elif note:
            self.ledger.passed += shortfalls.total()
            self.outside, self.ledger.notes["order"] = "samples that an epoch leaves out", note

    def summary(self) -> str:
        if note := self.ledger.notes.get("order"):
            return (
                f"No sample is visited twice in an epoch, for {counted(self.ledger.passed, 'epoch')}. {note}"
            )
        return super().summary()

    def _takes(self, rows: Array) -> bool:
        np.subtract.at(self._left, rows, 1)
        if fits := bool(self._left[rows].min() >= 0):
            self._remaining -= len(rows)
        else:
            np.add.at(self._left, rows, 1)
        return fits

    def _begin(self, rows: Array, borrowed: int) -> None:
        """Start an epoch with `rows`, the rest of a batch whose first `borrowed` samples ended the last.

        The last epoch may instead have dropped those samples, and this batch begun with them by chance.
        """
        self._borrowed = borrowed
        self._left[:], self._remaining, self._restarted = self._copies, len(self._kinds), False
        self._fixed = self._fixed and self._first is not None and np.array_equal(rows, self._first)
        self.epoch += 1

    def _end_short(self, step: int, rows: Array) -> None:
        """End an epoch that missed samples. `finish` decides from all the epochs whether that is a fault."""
        missing = max(self._remaining - self._borrowed, 1)
        if not self._restarted or missing < self._largest:
            evidence = {"cycle": self.epoch, "sample": int(rows[self._left[rows].argmin()])}
            self._short = self._short or Incident(step, "", evidence=evidence)
            self._shortfalls[missing] += 1
            self._dropped = missing
        self._remaining = 0

    def _replaced(self, step: int, rows: Array) -> None:
        self.known, self.outside = False, "drawing with replacement"
        evidence = {"cycle": self.epoch, "sample": int(np.bincount(rows).argmax())}
        self.ledger.refute(
            Incident(self._short.step if self._short else step, _REPLACEMENT, evidence=evidence)
        )


_REPLACEMENT = (
    "a sample comes up again before the others have been visited, as if drawn with replacement; shuffle "
    "once for each epoch or, if that is meant, give watch a DataLoader whose sampler draws with replacement"
)


def _unfinished(missing: int, total: int) -> str:
    if missing == 1:
        return "the last sample of each epoch is dropped"
    return f"an epoch ends with {missing:,} of the {total:,} samples not visited"


@dataclass(eq=False)
class Iteration:
    """One run through a loader, of which `drawn` batches have been taken.

    `declared` says how its sampler departs from a permutation, and `repeats` that its workers give equal
    batches. `may_stop` says that stopping after one batch is no fault, as when the loader shuffles.
    """

    length: int | None
    declared: str | None
    may_stop: bool
    drawn: int = 0
    repeats: bool = False

    @property
    def complete(self) -> bool:
        return self.length is not None and self.drawn >= self.length


class LoaderEpochs(Epochs):
    """Epochs taken from a DataLoader: each run through it that the loop trains on is one epoch."""

    def __init__(self, ledger: Ledger) -> None:
        super().__init__(ledger)
        self._current: Iteration | None = None
        self._drawn = self._idle = self._abandoned = 0
        ledger.unseen = "The loop drew no whole epoch from a DataLoader over the data that watch was given."

    def add(self, step: int, iteration: Iteration | None) -> None:
        if iteration is None:
            return
        if iteration is not self._current:
            self.finish(step)
            self.epoch += self._current is not None
            self._current, self._drawn = iteration, 0
        stride, self._drawn = iteration.drawn - self._drawn, iteration.drawn
        # Some trainers draw a batch ahead, so one step may follow the last draw. If more do, the loop has
        # stored the batches, and its epochs cannot be seen.
        self._idle = self._idle + 1 if iteration.complete and not stride else 0
        self.known, self.ended = self._idle < 2, iteration.complete
        self.ending = 0 < (iteration.length or 0) - iteration.drawn <= stride
        if iteration.declared:
            self.outside, self.ledger.notes["order"] = "the loader's sampler", iteration.declared
        if iteration.repeats:
            cause = (
                "the loader's workers all yield the same batches; "
                "split the IterableDataset by get_worker_info()"
            )
            self.ledger.refute(Incident(step, cause))

    def finish(self, step: int) -> None:
        if not (last := self._current):
            return
        self._abandoned = self._abandoned + 1 if last.drawn == 1 and not last.may_stop else 0
        if last.complete:
            self.ledger.holds(step)
        elif self._abandoned > _MOST_ABANDONED and not self.ledger.passed:
            cause = "the loader is restarted for each step, so only its first batch is ever trained on"
            self.ledger.refute(Incident(2, cause))

    def summary(self) -> str:
        if note := self.ledger.notes.get("order"):
            epochs = counted(self.ledger.passed, "epoch")
            return f"The loop takes all of the loader's batches, for {epochs}. {note}"
        return super().summary()
