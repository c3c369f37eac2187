"""The emulator's screen as the agent sees it: the brighter of two frames, grey and small.

The emulator's own colouring and a whole resize would cost more than half as much as the game.
Little of a screen changes in a step, so it is read as colour codes, and only the changes are
worked on. The pixels are those of OpenCV's `cvtColor` and `resize` on the whole screen.
"""

import math
from typing import Any

import numpy as np

from trueppo.errors import require
from trueppo.system.jit import Array, kernel

_EARLIER, _LAST = 0, 1
_WORD = 8  # codes that are compared at once


class Screen:
    def __init__(self, ale: Any, size: int) -> None:
        self._ale, self._cv2, self._size = ale, require("cv2", "atari"), size
        height, self._width = ale.getScreenDims()
        # Bands of rows that resize independently. Only an exact ratio, such as 5 to 2, allows it.
        bands = math.gcd(height, size)
        bands = bands if size // bands in (1, 2) else 1
        self._frames = np.zeros((2, height, self._width), np.uint8)
        self._codes = self._frames.reshape(2, bands, -1)
        # The emulator does not hand out its palette, so colours are learned as they appear.
        self._palette, self._known = np.zeros((256, 3), np.uint8), np.zeros(256, bool)
        ale.getScreen(self._frames[_LAST])
        self._frames[_EARLIER] = self._frames[_LAST]
        self._learn_colours(_LAST)
        self._seen = self._codes.copy()  # what `_grey` and `_small` show
        self._grey = self._grey_of_pair[tuple(self._seen)]
        self._small = self._resize(self._grey)

    def read_earlier(self) -> None:
        self._read(_EARLIER)

    def read_last(self, pooled: bool) -> None:
        self._read(_LAST)
        if not pooled:
            self._frames[_EARLIER] = self._frames[_LAST]

    def small(self) -> Array:
        """[size, size]. The next call writes over it."""
        changed = _update_grey(self._codes, self._seen, self._grey_of_pair, self._grey)
        if len(changed):
            self._small[changed] = self._resize(self._grey[changed])
        return self._small.reshape(self._size, self._size)

    def in_colour(self) -> Array:
        return np.asarray(self._palette[self._frames].max(axis=0))

    def _read(self, frame: int) -> None:
        self._ale.getScreen(self._frames[frame])
        if _has_new_colour(self._codes[frame], self._seen[frame], self._known):
            self._learn_colours(frame)

    def _learn_colours(self, frame: int) -> None:
        self._palette[self._frames[frame]] = self._ale.getScreenRGB()
        self._known[self._frames[frame]] = True
        brighter = np.maximum(self._palette[:, None], self._palette)
        self._grey_of_pair = self._cv2.cvtColor(brighter, self._cv2.COLOR_RGB2GRAY)

    def _resize(self, bands: Array) -> Array:
        shape = (self._size, self._size * len(bands) // len(self._grey))
        rows = bands.reshape(-1, self._width)
        small: Array = self._cv2.resize(rows, shape, interpolation=self._cv2.INTER_AREA)
        return small.reshape(len(bands), -1)


@kernel
def _has_new_colour(codes: Array, seen: Array, known: Array) -> bool:
    words, seen_words = codes.view(np.uint64), seen.view(np.uint64)
    for band in range(len(codes)):
        for word in range(words.shape[1]):
            if words[band, word] != seen_words[band, word]:
                for i in range(word * _WORD, (word + 1) * _WORD):
                    if not known[codes[band, i]]:
                        return True
    return False


@kernel
def _update_grey(codes: Array, seen: Array, grey_of_pair: Array, grey: Array) -> Array:
    """Brings `seen` and `grey` up to `codes`. Returns the bands whose grey has changed."""
    words, seen_words = codes.view(np.uint64), seen.view(np.uint64)
    changed = np.zeros(len(grey), np.bool_)
    for band in range(len(grey)):
        for word in range(words.shape[2]):
            earlier, last = words[_EARLIER, band, word], words[_LAST, band, word]
            if (
                earlier == seen_words[_EARLIER, band, word]
                and last == seen_words[_LAST, band, word]
            ):
                continue
            seen_words[_EARLIER, band, word], seen_words[_LAST, band, word] = earlier, last
            for i in range(word * _WORD, (word + 1) * _WORD):
                value = grey_of_pair[codes[_EARLIER, band, i], codes[_LAST, band, i]]
                changed[band] |= value != grey[band, i]
                grey[band, i] = value
    return np.flatnonzero(changed)
