"""An array that can be appended to in amortised constant time."""

import numpy as np

from netgraph.arrays import Array


class GrowingArray:
    def __init__(self, first: Array) -> None:
        self._buffer, self._length = first, len(first)

    def append(self, values: Array) -> Array:
        """Gives the whole array, which takes the place of those given before."""
        end = self._length + len(values)
        if end > len(self._buffer):
            larger = np.empty(2 * end, self._buffer.dtype)
            larger[: self._length] = self._buffer[: self._length]
            self._buffer = larger
        self._buffer[self._length : end], self._length = values, end
        return self._buffer[:end]
