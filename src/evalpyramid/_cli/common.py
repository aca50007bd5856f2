"""What the commands share: the store, and writing to the terminal."""

import json
import os
import shutil
import sys
from contextlib import suppress
from typing import Annotated

from cyclopts import Parameter

from evalpyramid._records.describe import json_without_ci_commands, printable
from evalpyramid._records.values import Json
from evalpyramid._reports.narrow_streams import fitted
from evalpyramid._reports.text import Page
from evalpyramid._settings import find_root, store_folder
from evalpyramid._store.store import Store

# An option that can be repeated, whose values stay text even if they look like JSON.
Several = Annotated[list[str] | None, Parameter(json_list=False)]


def open_store(*, create: bool = False) -> Store:
    return Store(store_folder(find_root()), create=create)


def new_page() -> Page:
    return Page(shutil.get_terminal_size((100, 24)).columns)


def has_colour() -> bool:
    wanted = sys.stdout.isatty() or bool(os.environ.get("FORCE_COLOR"))
    return wanted and not os.environ.get("NO_COLOR")


def print_page(page: Page) -> None:
    print_text(page.render(colour=has_colour()))


def print_text(text: str) -> None:
    """For people. Data must not be printed this way, since some characters may be replaced."""
    _write(fitted(text, sys.stdout.encoding))


def print_json(value: Json) -> None:
    _write(json_without_ci_commands(json.dumps(value, indent=2)) + "\n")


def tell(news: str) -> None:
    """On standard error, which leaves the output to a command's result."""
    print(printable(news), file=sys.stderr, flush=True)


def _write(text: str) -> None:
    with suppress(BrokenPipeError):  # the exit code is the decision, whether or not this is read
        sys.stdout.write(text)
