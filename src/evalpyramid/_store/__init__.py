"""Runs on disk: one SQLite database, to which evidence is written once."""

import os
import time


def new_run_id() -> str:
    """Here, since an xdist controller needs one before it knows whether there is any task."""
    return f"{time.strftime('%Y%m%d', time.gmtime())}-{os.urandom(3).hex()}"
