"""The model APIs' bodies as they are on the wire: which requests are model calls, and what is said.

Nothing here does I/O. Messages and tools are read by the importers' reader of dialects.
"""

from evalpyramid._traces.apis.faults import error_reply, with_fault
from evalpyramid._traces.apis.framing import whole_events
from evalpyramid._traces.apis.replies import (
    Reply,
    may_be_cut_short,
    may_call_a_tool,
    may_end,
    read_reply,
    write_reply,
    writes_a_call,
)
from evalpyramid._traces.apis.routes import (
    Route,
    conversation_key,
    may_be_model,
    may_offer_tools,
    messages_of,
    route_of,
    tools_of,
)

__all__ = [
    "Reply",
    "Route",
    "conversation_key",
    "error_reply",
    "may_be_cut_short",
    "may_be_model",
    "may_call_a_tool",
    "may_end",
    "may_offer_tools",
    "messages_of",
    "read_reply",
    "route_of",
    "tools_of",
    "whole_events",
    "with_fault",
    "write_reply",
    "writes_a_call",
]
