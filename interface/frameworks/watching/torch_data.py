"""The data of a PyTorch loop: which samples a forward pass was given, and what their targets are."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch.utils import data as loading

from backproof.checks.loops.loop import Loop
from backproof.checks.loops.order import Iteration, LoaderEpochs, RowEpochs
from backproof.checks.loops.rows import RowIndex
from backproof.frameworks.watching.torch_replay import ForwardPass
from backproof.frameworks.watching.torch_state import as_array, copied, tensors_in
from backproof.theory.errors import InputError

_TARGET_KEYS = ("labels", "label", "targets", "target", "y")
# Trainers draw a batch ahead, or all of a step's batches at once.
_RECENT_BATCHES = 3
_MOST_KINDS = 1000


class Targets(NamedTuple):
    """Candidates for the targets of a forward pass, the likeliest first.

    `certain` says that the first candidate is known to belong to the pass's samples. `pool` has the targets
    of all the samples that were searched. `ambiguous` says that equal inputs have different targets.
    """

    options: list[Any]
    certain: bool = False
    pool: Any = None
    ambiguous: bool = False


class TorchData:
    """The data given to `watch`: `(inputs, targets)`, `(inputs,)`, `(dataset,)` or `(loader,)`.

    `trainer_decides` says that a trainer's own settings may cut an epoch short.
    """

    def __init__(self, loop: Loop, given: Sequence[Any]) -> None:
        self.loop, self.dataset, self.inputs, self.targets = loop, None, None, None
        first = given[0]
        if len(given) == 1 and not hasattr(first, "shape"):
            if isinstance(first, str | bytes) or not (
                hasattr(first, "__iter__") or hasattr(first, "__getitem__")
            ):
                raise InputError(
                    f"The data is a {type(first).__name__}. Give tensors, a Dataset or a DataLoader."
                )
            self.dataset = first.dataset if isinstance(first, loading.DataLoader) else first
            given = self.dataset.tensors if type(self.dataset) is loading.TensorDataset else ()
        if 1 <= len(given) <= 2:
            self._read(*given)
        self.index = None if self.inputs is None else RowIndex(as_array(self.inputs))
        loop.kinds = self.index.kinds if self.index else None
        self.trainer_decides = False
        self.iteration: Iteration | None = None
        self.recent: deque[Any] = deque(maxlen=_RECENT_BATCHES)
        self._iterations: WeakKeyDictionary[Any, Iteration] = WeakKeyDictionary()
        self._relabelled: dict[int, int] = {}

    def _read(self, inputs: Any, targets: Any = None) -> None:
        several = isinstance(inputs, Mapping | tuple) and bool(list(tensors_in(inputs)))
        self.inputs = next(tensors_in(inputs)) if several else _tensor("inputs", inputs)
        self.targets = None if targets is None else _tensor("targets", targets).clone()
        if self.targets is not None and len(self.targets) != len(self.inputs):
            raise InputError(
                f"There are {len(self.inputs):,} rows of inputs and {len(self.targets):,} of targets. "
                "Give each sample one of each."
            )

    def drawing(self, original: Callable[[Any], Any], iterator: Any) -> Any:
        """Stands in for `next` on the iterator of any DataLoader."""
        dataset = iterator._dataset
        while dataset is not self.dataset and isinstance(dataset, loading.Subset):
            dataset = dataset.dataset
        if self.dataset is None or dataset is not self.dataset:
            return original(iterator)
        if not iterator._num_yielded or iterator not in self._iterations:
            self._iterations[iterator] = _iteration(iterator)
            self._iterations[iterator].may_stop |= self.trainer_decides
        iteration = self._iterations[iterator]
        try:
            batch = original(iterator)
        except StopIteration:
            iteration.length = iteration.drawn
            raise
        iteration.drawn = iterator._num_yielded
        if (
            iteration.drawn == 2
            and iterator._num_workers > 1
            and isinstance(dataset, loading.IterableDataset)
        ):
            iteration.repeats = _are_equal(batch, self.recent[-1])
        self.iteration = iteration
        self.recent.append(batch)
        return batch

    def rows_of(self, tensor: Any) -> Any:
        """The index in the data of each row of `tensor`, or None unless all are found there."""
        if self.index is None or tensor is None or tensor.is_nested:
            return None
        return self.index.find(as_array(tensor))

    def evaluated(self, tensor: Any) -> None:
        epochs = self.loop.epochs
        if isinstance(epochs, RowEpochs) and epochs.known and (rows := self.rows_of(tensor)) is not None:
            epochs.evaluated(rows)

    def stepped(self, passes: Sequence[ForwardPass]) -> None:
        loop, passes = self.loop, [each for each in passes if not each.chained]
        if not isinstance(loop.epochs, RowEpochs | LoaderEpochs):
            by_rows = self.index is not None and self.iteration is None
            loop.epochs = (
                RowEpochs(loop.order, self.index.kinds)
                if self.index and by_rows
                else LoaderEpochs(loop.order)
            )
        alone = len(passes) == 1 == passes[0].samples and passes[0].rows is not None
        loop.sample = int(passes[0].rows[0]) if alone else None
        if isinstance(loop.epochs, LoaderEpochs):
            loop.epochs.add(loop.steps + 1, passes[-1].iteration if passes else self.iteration)
        elif isinstance(loop.epochs, RowEpochs):
            loop.epochs.add(loop.steps + 1, self.visited(passes), sum(each.samples for each in passes))

    def visited(self, passes: Sequence[ForwardPass]) -> Any:
        """A step's samples, or None if unknown. A batch that goes through the model twice counts once."""
        if not passes or any(each.rows is None for each in passes):
            return None
        batches = [each.rows for each in passes]
        if len(batches) > 1 and self.index and len(self.index.kinds) == self.index.distinct:
            batches = list({rows.tobytes(): rows for rows in batches}.values())
        return np.concatenate(batches)

    def targets_of(self, one: ForwardPass) -> Targets:
        assert one.call
        given = next(tensors_in(one.call.arguments), None)
        if given is None:
            return Targets([])
        found = None
        if one.rows is not None and self.index and self.targets is not None:
            found = _looked_up(self.index, one.rows, [self.targets])
        if found is None or (found.ambiguous and one.batches):
            listed = self.dataset if isinstance(self.dataset, list | tuple) else []
            found = _among(given, list(reversed(one.batches)) or listed)
        return found._replace(options=copied(found.options, lambda t: t.to(given.device)))

    def are_mispaired(self, used: Any, own: Targets) -> bool:
        """Whether the targets that were used are other samples'. Renumbering the classes is no fault."""
        if not (
            own.certain and isinstance(own.pool, torch.Tensor) and used.numel() == own.options[0].numel()
        ):
            return False
        due = as_array(own.options[0]).astype(np.float32).reshape(len(own.options[0]), -1)
        used = as_array(used).astype(np.float32).reshape(due.shape)
        if (used != due).any(axis=1).mean() <= 1 / 4:
            return False
        pool = RowIndex(as_array(own.pool))
        theirs, ours = pool.find(used), pool.find(due)
        if theirs is None or ours is None:
            return False
        if (due != due.round()).any():
            return True
        known = self._relabelled if self.targets is own.pool and len(self._relabelled) < _MOST_KINDS else {}
        return any(known.setdefault(a, b) != b for a, b in zip(ours.tolist(), theirs.tolist(), strict=True))


def _tensor(name: str, given: Any) -> Any:
    try:
        given = given.toarray() if hasattr(given, "toarray") else given
        tensor = given.detach() if isinstance(given, torch.Tensor) else torch.tensor(np.asarray(given))
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"The {name} are not an array of numbers: {error}.") from error
    if not (tensor.ndim and tensor.numel() and as_array(tensor[:_MOST_KINDS].isfinite()).any()):
        raise InputError(f"The {name} are empty or not finite. Give a row of finite numbers for each sample.")
    return tensor


def _iteration(iterator: Any) -> Iteration:
    length, batches = None, iterator._index_sampler
    if not isinstance(iterator._dataset, loading.IterableDataset):
        with suppress(TypeError):
            length = len(iterator)
    sampler = getattr(batches, "sampler", batches)
    shuffles = isinstance(sampler, loading.RandomSampler)
    declared = None
    if length is None:
        declared = "The dataset sets its own order, so its samples are not counted."
    elif type(sampler) is not loading.SequentialSampler and not (
        shuffles and not sampler.replacement and len(sampler) == len(iterator._dataset)
    ):
        declared = f"Which samples an epoch has is left to the loader's {type(sampler).__name__}."
    elif getattr(batches, "drop_last", False) and (dropped := len(sampler) % batches.batch_size):
        declared = (
            f"The loader drops a short last batch of {dropped}"
            f"{'' if shuffles else ', the same in each epoch'}."
        )
    fixed = length is not None and type(sampler) is loading.SequentialSampler
    return Iteration(length, declared, may_stop=not fixed)


def _are_equal(batch: Any, other: Any) -> bool:
    ours, theirs = list(tensors_in(batch)), list(tensors_in(other))
    return (
        any(t.unique().numel() > 2 for t in ours)
        and len(ours) == len(theirs)
        and all(map(torch.equal, ours, theirs))
    )


def _looked_up(index: RowIndex, rows: Any, options: Sequence[Any]) -> Targets:
    options = [t for t in options if isinstance(t, torch.Tensor) and t.ndim and len(t) == index.size]
    if not options:
        return Targets([])
    pool, ambiguous = options[0], False
    if np.array_equal(rows, index.kinds):
        rows = np.arange(index.size)
    elif index.distinct < index.size:
        twins = np.flatnonzero(np.isin(index.kinds, rows))
        ambiguous = not torch.equal(pool[twins], pool[index.kinds[twins]])
    return Targets([option[rows] for option in options], not ambiguous, pool, ambiguous)


def _among(given: Any, batches: Sequence[Any]) -> Targets:
    """The targets from the batch that contains the inputs `given`; failing that, from the newest batches."""
    values = as_array(given)
    for batch in batches:
        for tensor in tensors_in(batch):
            if not (tensor.ndim and tensor.numel()):
                continue
            options, theirs = _beside(batch, tensor), as_array(tensor.to(given.dtype))
            if theirs.size == values.size and np.array_equal(theirs.ravel(), values.ravel()):
                return Targets([*options, batch], bool(options), options[0] if options else None)
            if (rows := (index := RowIndex(theirs)).find(values)) is not None:
                return _looked_up(index, rows, options)
    return Targets([option for batch in batches[:_RECENT_BATCHES] for option in _beside(batch, None)])


def _beside(batch: Any, inputs: Any) -> list[Any]:
    """The parts of a batch that are not its inputs, the likeliest targets first."""
    if isinstance(batch, Mapping):
        parts = [batch[key] for key in _TARGET_KEYS if key in batch] + list(batch.values())
    else:
        parts = list(batch[:0:-1]) if isinstance(batch, list | tuple) else []
    return list({id(part): part for part in parts if part is not inputs}.values())
