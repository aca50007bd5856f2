"""One trial's recording as a file, which is kept beside a promoted test."""

import json
from pathlib import Path

from evalpyramid._errors import Error
from evalpyramid._importers import files
from evalpyramid._importers.export import FORMAT
from evalpyramid._importers.scrubbing import Scrubber
from evalpyramid._records.evidence import Evidence, Recording
from evalpyramid._records.secrets import redactor
from evalpyramid._records.values import Json, is_missing

SUFFIX = ".recording.json"
_FORMAT_KEY = "evalpyramid recording"
_AGAIN = "Write it again with `evalpyramid promote --recording`."


def recording_text(evidence: Evidence) -> str:
    recording = evidence.recording
    if not (recording and evidence.model_calls) or any(
        call.request is None or is_missing(call.response) for call in recording.calls
    ):
        raise Error(
            "That trial has no whole recording: no model call was seen, record was false, or a "
            "response held a secret. Promote it without --recording."
        )
    kept = {
        "recording": Recording(recording.calls, recording.pieces),
        **{name: getattr(evidence, name) for name in ("usage", "seed", "conversation_ids")},
    }
    return json.dumps({_FORMAT_KEY: FORMAT, **kept}, indent=1, default=vars) + "\n"


def private_details(evidence: Evidence) -> list[str]:
    """The kinds that scrubbing would replace."""
    from evalpyramid._traces.recorded import reply_of

    recording = evidence.recording or Recording()
    said = [reply_of(evidence, call).whole or call.response for call in recording.calls]
    return [*Scrubber([recording.pieces, said], redactor, personal=True).counts]


def read_recording(path: Path) -> Evidence:
    from evalpyramid._importers.validation import read

    documents: list[Json] = [document for _, document in files.read_documents(path)]
    found = documents[0] if len(documents) == 1 and isinstance(documents[0], dict) else {}
    if type(version := found.pop(_FORMAT_KEY, None)) is not int or not found.get("recording"):
        raise Error(f"{path} is not a recording. {_AGAIN}")
    if version > FORMAT:
        raise Error(f"{path} is in format {version}, which is newer. Upgrade evalpyramid.")
    return read(Evidence, found, str(path), _AGAIN)
