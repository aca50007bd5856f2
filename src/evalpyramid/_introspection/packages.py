"""The installed distributions, read from their `dist-info` folders."""

import contextlib
import json
import os
import re
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote, urlsplit

from evalpyramid._records.values import fingerprint

_TOP_NAME = re.compile(r"\n(\w+)[./]")
_HASHED_FILE = re.compile(r"^(\w[^,\n]*),(sha256=[^,\n]*)", re.MULTILINE)
_HARNESS = ("evalpyramid", "pytest", "pluggy")


@dataclass
class Package:
    """One distribution, by its `dist-info` folder."""

    folder: Path

    @cached_property
    def _record(self) -> str:
        with contextlib.suppress(OSError):
            return (self.folder / "RECORD").read_text("utf-8", "replace")
        return ""

    @cached_property
    def modules(self) -> set[str]:
        """The top-level names that it provides."""
        own = self.folder.name.partition("-")[0].lower()
        return {own, *_TOP_NAME.findall("\n" + self._record)} - {"__pycache__"}

    @cached_property
    def _files(self) -> list[tuple[str, str]]:
        return sorted(one for one in _HASHED_FILE.findall(self._record) if "-info/" not in one[0])

    @cached_property
    def version(self) -> str:
        """With a fingerprint of its files, since a rebuilt package may keep its number."""
        return f"{self.folder.stem.partition('-')[2]} {fingerprint(self._files)[:8]}"

    @property
    def project(self) -> Path | None:
        """The folder that its code is imported from, if it is an editable install."""
        with contextlib.suppress(OSError, ValueError, KeyError):
            origin = json.loads((self.folder / "direct_url.json").read_bytes())
            if origin["dir_info"]["editable"]:
                return Path(unquote(urlsplit(origin["url"]).path)).resolve()
        return None

    def was_edited(self, since: float) -> bool:
        """In place, after it was installed."""
        try:
            since = max(since, (self.folder / "RECORD").stat().st_mtime)
            home = self.folder.parent
            return any(os.stat(f"{home}/{name}").st_mtime > since for name, _ in self._files)
        except OSError:
            return False


def installed() -> dict[str, Package]:
    """By name, the one that an import would find."""
    found: dict[str, Package] = {}
    for entry in sys.path:
        with contextlib.suppress(OSError):
            for name in os.listdir(entry or "."):
                if name.endswith(".dist-info"):
                    found.setdefault(name.partition("-")[0].lower(), Package(Path(entry, name)))
    return {name: package for name, package in found.items() if name not in _HARNESS}
