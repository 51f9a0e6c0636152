import ctypes
import mmap

import numpy as np


class BesideForbiddenPages:
    """`count` places that end at, or start after, a page that may not be touched."""

    def __init__(self, count, pages_each=1):
        each = (pages_each + 1) * mmap.PAGESIZE
        memory = np.frombuffer(mmap.mmap(-1, count * each + mmap.PAGESIZE), np.uint8)
        for start in range(0, len(memory), each):
            where = ctypes.c_void_p(memory.ctypes.data + start), ctypes.c_size_t(mmap.PAGESIZE)
            assert ctypes.CDLL(None).mprotect(*where, 0) == 0
        self.places = memory[: -mmap.PAGESIZE].reshape(count, each)[:, mmap.PAGESIZE :]

    def flush_with(self, end):
        usable = iter(self.places)
        return lambda size, itemsize: next(usable)[-size:] if end else next(usable)[:size]
