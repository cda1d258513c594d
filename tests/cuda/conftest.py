import warnings
from collections import Counter
from contextlib import contextmanager

import pytest
import torch


class RealGpu:
    @contextmanager
    def counting_syncs(self):
        """Give a Counter of the block's syncs, as the emulated GPU does."""
        syncs = Counter()
        with warnings.catch_warnings(record=True, action="always") as caught:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                yield syncs
            finally:
                torch.cuda.set_sync_debug_mode("default")
        waits = (each for each in caught if "synchronizing CUDA" in str(each.message))
        syncs.update(f"{each.filename}:{each.lineno}" for each in waits)


@pytest.fixture
def cuda(request):
    """The machine's GPU, or else an emulated one."""
    return RealGpu() if torch.cuda.is_available() else request.getfixturevalue("gpu")
