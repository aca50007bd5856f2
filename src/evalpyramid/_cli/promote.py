"""`evalpyramid promote`."""

import shlex
from pathlib import Path

from evalpyramid._cli.common import Several, open_store
from evalpyramid._errors import Error
from evalpyramid._importers.promotion import choose_trial, promote
from evalpyramid._records.describe import printable


def command(
    run: str = "latest",
    /,
    *,
    task: str | None = None,
    trial: int | None = None,
    agent: str | None = None,
    output: Path | None = None,
    scrub: Several = None,
    keep_personal: bool = False,
    recording: bool = False,
) -> int:
    """Turn one trial into a regression test that replays its tools.

    Args:
        run: An id, a name or `latest`.
        task: The task's id, or a part of it that no other task has.
        trial: The trial's number. By default, an attack that succeeded, or the first that failed.
        agent: The agent to test, as module:function.
        output: The .py file to write, or its folder. By default, tests/ if there is one.
        scrub: More text to replace with a stand-in. Repeat it as needed.
        keep_personal: Leave personal details as they are. Secrets are always replaced.
        recording: Keep the trial's model calls beside the test, which then asks no model.
    """
    output = output or Path("tests" if Path("tests").is_dir() else ".")
    if output.suffix not in ("", ".py") and not output.is_dir():
        raise Error(f"--output is {output}, but it must be a .py file or a folder.")
    with open_store() as store:
        record = store.runs.get(run)
        chosen = choose_trial(store, record, task, trial)
        promotion = promote(
            store,
            record,
            chosen,
            output=output,
            agent=agent,
            keep_personal=keep_personal,
            scrub=scrub or [],
            keeps_recording=recording,
        )
    for path in promotion.files:
        if path.exists():
            raise Error(f"{path} exists already. Remove it, or name another file with --output.")
    for path, text in reversed(promotion.files.items()):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    replaced = ", ".join(f"{kind} ({count})" for kind, count in promotion.scrubbed.items())
    written = " and ".join(map(str, promotion.files))
    test = shlex.quote(str(next(iter(promotion.files))))
    lacking = [part for part, has in (("agent", agent), ("check", promotion.has_check)) if not has]
    run_it = f"Fill in the {' and the '.join(lacking)}, then run" if lacking else "Run"
    lines = [
        f"Wrote {written}, from trial {chosen[1].number} of task {chosen[0].id}.",
        f"Replaced: {replaced or 'nothing'}. Read it for other private details before you commit.",
        promotion.warning,
        f"{run_it}: pytest {test}",
    ]
    print(printable("\n".join(lines)))
    return 0
