"""Unused copies make room for the next one."""

import shutil
from contextlib import ExitStack

from nasq.worker.assets.cache import AssetCache


def test_unused_assets_go_if_the_next_one_would_not_fit_and_one_in_use_stays(tmp_path):
    cache = AssetCache(tmp_path)
    with ExitStack() as in_use:
        used = cache.hold("used", in_use, lambda folder: folder.mkdir(), bool)
        with ExitStack() as briefly:
            unused = cache.hold("unused", briefly, lambda folder: folder.mkdir(), bool)
        cache.evict(needed_bytes=shutil.disk_usage(tmp_path).total)
        assert (used.exists(), unused.exists()) == (True, False)
