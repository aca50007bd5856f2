"""What the agent gets in the model's place: a recorded response, or a fault."""

from dataclasses import dataclass

from evalpyramid._records.evidence import Break, Usage


@dataclass(frozen=True)
class Answer:
    """With no status, it breaks before any response."""

    status: int | None
    content_type: str = "application/json"
    body: bytes = b""
    broke: Break | None = None
    usage: list[Usage] | None = None  # None: as its body says
    times: tuple[float, float] | None = None  # of a recorded one, in the trial that made it
