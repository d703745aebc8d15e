"""Finding the samples of a batch among the data, by a hash of each row."""

import numpy as np

from backproof.theory.formulas.arithmetic import Array

_NUMBERS_AT_A_TIME, _COLUMNS = 1 << 18, 32


class RowIndex:
    """Looks up rows of the data. Rows equal in float32 share a *kind*: the index of the first of them.

    Only a few columns are hashed, if those tell all the rows apart.
    """

    def __init__(self, data: Array) -> None:
        self.size, self.width = len(data), data[0].size
        length = max(_NUMBERS_AT_A_TIME // self.width, 1)
        for stride in dict.fromkeys((self.width // _COLUMNS | 1, 1)):
            count, self._stride = -(-self.width // stride), stride
            self._multipliers = np.random.default_rng(0).integers(2**63, size=count, dtype=np.uint64) * 2 + 1
            hashes = np.concatenate([self._hashes(data[i : i + length]) for i in range(0, self.size, length)])
            self._keys, self._first, kinds = np.unique(hashes, return_index=True, return_inverse=True)
            if len(self._keys) == self.size:
                break
        self.kinds, self.distinct = self._first[kinds], len(self._keys)

    def find(self, batch: Array) -> Array | None:
        """The kind of each row of a batch or of a single sample, or None unless all are in the data."""
        if not batch.size or batch.size not in (self.width, self.width * (len(batch) if batch.ndim else 1)):
            return None
        hashes = self._hashes(batch)
        places = self._keys.searchsorted(hashes)
        return (
            self._first[places]
            if self._keys.take(places, mode="clip").tobytes() == hashes.tobytes()
            else None
        )

    @np.errstate(over="ignore")
    def _hashes(self, rows: Array) -> Array:
        bits = rows.reshape(-1, self.width)[:, :: self._stride].astype(np.float32, order="C").view(np.uint32)
        return np.asarray(bits.astype(np.uint64) @ self._multipliers)
