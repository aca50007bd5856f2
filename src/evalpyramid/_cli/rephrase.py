"""`evalpyramid rephrase`."""

import itertools
from pathlib import Path

from evalpyramid._cli.common import Several, open_store, tell
from evalpyramid._errors import Error
from evalpyramid._models.model import model as make_model
from evalpyramid._models.usage import price
from evalpyramid._records.describe import counted, dollars, printable, shorten
from evalpyramid._settings import COUNT, find_root, load_settings, validate
from evalpyramid._tasks.variations.written import (
    Original,
    Unusable,
    Writer,
    Written,
    chosen_styles,
    originals,
    read_variations,
    write_variations,
)


def command(
    run: str = "latest",
    /,
    *,
    model: str,
    output: Path = Path("variations.json"),
    task: str = "",
    kind: Several = None,
    language: Several = None,
    count: int = 1,
    base_url: str | None = None,
) -> int:
    """Have a model write variations of a run's inputs, into a file for you to review.

    What the file already holds is kept, and is not written again.

    Args:
        run: An id, a name or `latest`.
        model: The writer, as openai:MODEL, anthropic:MODEL or ollama:MODEL.
        output: The .json file to add to.
        task: Only the tasks with this text in their id.
        kind: `casual` or `no trigger words`. By default both, unless a language is given.
        language: Translate into this language. Repeat it as needed.
        count: Variations of each kind, for each message.
        base_url: The model's endpoint, where it is not the provider's own.
    """
    validate("--count", count, COUNT)
    if output.suffix != ".json":
        raise Error(f"--output is {output}, but it must be a .json file.")
    styles = chosen_styles(kind or [], language or [])
    writer = Writer(make_model(model, base_url=base_url), tell)
    prices = load_settings(find_root()).prices
    messages = _messages(run, task)
    entries = read_variations(output) if output.exists() else []
    before = len(entries)
    for original, (name, style) in itertools.product(messages, styles.items()):
        for _ in range(count - len(_taken(entries, original, name))):
            try:
                entries.append(writer.write(original, name, style, _taken(entries, original, name)))
            except Unusable as error:
                tell(f"No {name} variation of {shorten(original.text, 60)!r}: {error}.")
                break
            write_variations(output, entries)
    if not entries:
        raise Error(f"{model} wrote no usable variation. Try a more capable model.")
    costs = [price(usage, prices) for usage in writer.usage]
    cost = dollars(None if None in costs else sum(filter(None, costs)))
    added = counted(len(entries) - before, "model-written variation")
    print(printable(f"Added {added} to {output}, which now has {len(entries):,}. Cost: {cost}."))
    print("Read them, and correct or delete any that asks for something else than its original.")
    print(printable(f'Then give their tasks rephrase="{output.as_posix()}".'))
    return 0


def _messages(run: str, task: str) -> list[Original]:
    with open_store() as store:
        record = store.runs.get(run)
        found = originals([one for one in store.runs.tasks(record.id) if task in one.id])
    if not found:
        which = f"task with {task!r} in its id" if task else "task"
        raise Error(
            f"Run {record.id} has no {which} whose input is text. `evalpyramid show` lists them."
        )
    return found


def _taken(entries: list[Written], original: Original, kind: str) -> list[str]:
    return [one.input for one in entries if (one.original, one.kind) == (original.text, kind)]
