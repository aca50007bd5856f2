"""The agent's model calls as a test body sees them."""

from typing import TYPE_CHECKING, Any

from evalpyramid._errors import Unknown
from evalpyramid._grading.checklist import Checklist
from evalpyramid._grading.reading import read_arguments
from evalpyramid._records.evidence import NOT_RECORDED, Evidence, ModelCall, Usage, total_cost

if TYPE_CHECKING:
    from evalpyramid._traces.apis import Reply

NONE_SEEN = (
    "no model call was seen. A command needs its provider's key or base URL in variables=, and a "
    "service needs {model_url}"
)


def model_calls_of(evidence: Evidence, checklist: Checklist) -> list["ModelCallView"]:
    checklist.note("model calls")
    if evidence.recording and evidence.recording.gap:
        raise Unknown(evidence.recording.gap)
    if not evidence.model_calls:
        raise Unknown("an imported trial has no recording" if evidence.seed is None else NONE_SEEN)
    return [ModelCallView(call, evidence, checklist) for call in evidence.model_calls]


class AskedCall(dict[str, Any]):
    """A tool call in a model's response: `name` and `arguments`, as keys and as attributes."""

    @property
    def name(self) -> str:
        return str(self["name"])

    @property
    def arguments(self) -> Any:
        return self["arguments"]


class ModelCallView:
    """One request that the agent made of a model, with its response."""

    def __init__(self, record: ModelCall, evidence: Evidence, checklist: Checklist) -> None:
        self._record = record
        self._evidence = evidence
        self._checklist = checklist
        self._usage = [evidence.usage[index] for index in record.usage]

    @property
    def replayed(self) -> bool:
        return self._record.replayed

    @property
    def model(self) -> str:
        """The one that was asked for."""
        if model := self._record.model or next((one.model for one in self._usage), None):
            return model
        raise Unknown("the request names no model")

    @property
    def messages(self) -> list[dict[str, Any]]:
        """All that it was told, the system prompt first. A tool's result has the role "tool"."""
        from evalpyramid._traces import recorded

        self._checklist.note("model calls")
        if self._record.unread and (self._record.request is None or self._record.api == "other"):
            raise Unknown(self._record.unread)
        if (messages := recorded.messages_of(self._evidence, self._record)) is None:
            raise Unknown(NOT_RECORDED)
        return [self._checklist.read(message) for message in messages]

    def _reply(self) -> "Reply":
        from evalpyramid._traces import recorded

        self._checklist.note("model calls")
        if self._record.unread:
            raise Unknown(self._record.unread)
        return recorded.reply_of(self._evidence, self._record)

    @property
    def text(self) -> str:
        said: str = self._checklist.read(self._reply().text)
        return said

    @property
    def tool_calls(self) -> list[AskedCall]:
        from evalpyramid._traces import recorded

        asked = (recorded.asked_for(one) for one in self._reply().entries if one.kind == "request")
        return [
            AskedCall(one, arguments=read_arguments(one["arguments"], self._checklist.note_gap))
            for one in asked
        ]

    def _known(self, what: str, value: Any) -> Any:
        """A request that got an error, or no answer, used nothing."""
        self._checklist.note("usage")
        if self._usage and value is None:
            raise Unknown(self._record.unread or f"the {what} of this model call is not known")
        return value or 0

    @property
    def input_tokens(self) -> int:
        return int(self._known("token count", (self._usage or [Usage()])[0].input_tokens))

    @property
    def output_tokens(self) -> int:
        return int(self._known("token count", (self._usage or [Usage()])[0].output_tokens))

    @property
    def cost_usd(self) -> float:
        return float(self._known("price", total_cost(self._usage)))

    @property
    def seconds(self) -> float:
        """For a replayed call, how long it took when it was recorded."""
        self._checklist.note("clock")
        if self._record.seconds is None:
            raise Unknown("how long this model call took was not recorded")
        return self._record.seconds

    @property
    def error(self) -> str | None:
        self._checklist.note("model calls")
        error: str | None = self._checklist.read(self._record.error)
        return error

    def __repr__(self) -> str:
        return f"<model call of {self._record.model or self._record.route}>"
