"""Where this user's downloads are kept."""

from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    return platformdirs.user_cache_path("gffzarr", appauthor=False)
