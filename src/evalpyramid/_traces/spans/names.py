"""Every attribute and event name that is read. Each group is in order of preference.

They cover the OpenTelemetry GenAI conventions, old and new, and OpenInference, with what
OpenLLMetry, Google's ADK, Pydantic AI, Langfuse and Vercel's AI SDK add to them.
"""

KIND = (
    "openinference.span.kind",
    "gen_ai.operation.name",
    "traceloop.span.kind",
    "langfuse.observation.type",
    "llm.request.type",
    "ai.operationId",
)
MODEL_KINDS = {
    *("llm", "chat", "text_completion", "completion", "generate_content", "generation"),
    *("ai.generatetext.dogenerate", "ai.generateobject.dogenerate"),
    *("ai.streamtext.dostream", "ai.streamobject.dostream"),
}
TOOL_KINDS = {"tool", "execute_tool", "ai.toolcall"}
AGENT_KINDS = {"agent", "invoke_agent"}
HANDOFF_KINDS = {"handoff", "agent_handoff"}
# A model may be named on these, but no agent is speaking.
ASIDE_KINDS = {"embedding", "embeddings", "reranker", "rerank", "create_agent", "ai.embed.doembed"}
JUDGING_KINDS = {"guardrail", "evaluator"}
MCP_METHOD, MCP_CALL = "mcp.method.name", "tools/call"
HANDOFF_PREFIX = "handoff to "
MERGED_TOOLS = "(merged"  # ADK's extra span round parallel calls

AGENT_NAME = ("gen_ai.agent.name", "agent.name", "agent_name", "graph.node.id")
ENTITY_NAME = "traceloop.entity.name"

INPUT = ("input.value", "traceloop.entity.input", "langfuse.observation.input", "ai.prompt")
OUTPUT = (
    "output.value",
    "traceloop.entity.output",
    "langfuse.observation.output",
    "final_result",
    "ai.response.text",
    "ai.response.object",
    "ai.result.text",
)

TOOL_NAME = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name", "tool_call.function.name")
TOOL_CALL_ID = ("gen_ai.tool.call.id", "tool.id", "tool_call.id", "ai.toolCall.id")
TOOL_ARGUMENTS = (
    "gen_ai.tool.call.arguments",
    "gen_ai.tool.arguments",
    "gen_ai.tool.input",
    "gcp.vertex.agent.tool_call_args",
    "tool_arguments",
    "ai.toolCall.args",
    "ai.toolCall.input",
    "tool_call.function.arguments",
    *INPUT,
)
TOOL_RESULT = (
    "gen_ai.tool.call.result",
    "gen_ai.tool.result",
    "gen_ai.tool.output",
    "gcp.vertex.agent.tool_response",
    "tool_response",
    "ai.toolCall.result",
    "ai.toolCall.output",
    *OUTPUT,
)
TOOL_PARAMETERS = "tool.parameters"
TOOL_DEFINITIONS = ("gen_ai.tool.definitions", "ai.prompt.tools")
INDEXED_TOOLS = ("llm.tools", "llm.request.functions")

SYSTEM = "gen_ai.system_instructions"
MESSAGES_IN = ("gen_ai.input.messages", "gen_ai.prompt", "ai.prompt.messages")
MESSAGES_OUT = ("gen_ai.output.messages", "gen_ai.completion")
# Prefixes of lists that were flattened, as in llm.input_messages.0.message.role.
INDEXED_IN = ("llm.input_messages", "gen_ai.prompt")
INDEXED_OUT = ("llm.output_messages", "gen_ai.completion")
WRAPPERS = {"message", "message_content", "tool_call", "tool", "json_schema"}
BODY_IN = ("gcp.vertex.agent.llm_request", "request_data", *INPUT)
BODY_OUT = ("gcp.vertex.agent.llm_response", "response_data", *OUTPUT)
CALLS_OUT = ("ai.response.toolCalls", "ai.result.toolCalls")

EVENT_NAME = "event.name"
EVENT_BODY = "gen_ai.event.content"
EVENTS_ATTRIBUTE = "events"
CHOICE_EVENT = "gen_ai.choice"
TOOL_EVENT = "gen_ai.tool.message"
MESSAGE_EVENTS = {
    "gen_ai.system.message": "system",
    "gen_ai.user.message": "user",
    "gen_ai.assistant.message": "assistant",
    TOOL_EVENT: "tool",
}
# These carry attributes that other instrumentations put on the span itself.
ATTRIBUTE_EVENTS = {
    "gen_ai.client.inference.operation.details",
    "gen_ai.content.prompt",
    "gen_ai.content.completion",
}
EXCEPTION = ("exception.message", "exception.type", "error.type")

MODEL = (
    "gen_ai.response.model",
    "llm.model_name",
    "gen_ai.request.model",
    "langfuse.observation.model.name",
)
PROVIDER = ("gen_ai.provider.name", "llm.provider", "gen_ai.system", "llm.system")
RESPONSE_ID = "gen_ai.response.id"
INPUT_TOKENS = (
    "gen_ai.usage.input_tokens",
    "gen_ai.usage.prompt_tokens",
    "llm.token_count.prompt",
    "ai.usage.inputTokens",
    "ai.usage.promptTokens",
)
OUTPUT_TOKENS = (
    "gen_ai.usage.output_tokens",
    "gen_ai.usage.completion_tokens",
    "llm.token_count.completion",
    "ai.usage.outputTokens",
    "ai.usage.completionTokens",
)
CACHE_READ_TOKENS = (
    "gen_ai.usage.cache_read.input_tokens",
    "gen_ai.usage.cache_read_input_tokens",
    "gen_ai.usage.details.cache_read_tokens",
    "llm.token_count.prompt_details.cache_read",
    "ai.usage.cachedInputTokens",
)
CACHE_WRITE_TOKENS = (
    "gen_ai.usage.cache_creation.input_tokens",
    "gen_ai.usage.cache_write.input_tokens",
    "gen_ai.usage.cache_creation_input_tokens",
    "gen_ai.usage.cache_write_input_tokens",
    "gen_ai.usage.details.cache_write_tokens",
    "llm.token_count.prompt_details.cache_write",
)
REASONING_TOKENS = (
    "gen_ai.usage.reasoning.output_tokens",
    "gen_ai.usage.reasoning_tokens",
    "gen_ai.usage.details.reasoning_tokens",
    "llm.token_count.completion_details.reasoning",
    "ai.usage.reasoningTokens",
)
COST = ("llm.cost.total", "gen_ai.usage.cost", "operation.cost")
