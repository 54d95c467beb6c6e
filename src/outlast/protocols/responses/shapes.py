"""What requests may hold. These types check bodies, and are their OpenAPI description too.

An unknown field of a request is refused. Items are lenient, as clients send back whatever a server
once gave them.
"""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct

from outlast.core.commands import IfBusy
from outlast.protocols.bodies import Id, Json

Metadata = Annotated[
    dict[Annotated[str, Meta(max_length=64)], Annotated[str, Meta(max_length=512)]],
    Meta(max_length=16),
]
Count = Annotated[int, Meta(ge=1, le=2**31 - 1)]
Penalty = Annotated[float, Meta(ge=-2, le=2)]
Name = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_.-]+$", max_length=128)]
Label = Annotated[str, Meta(max_length=512)]
# None changes a reply: images are listed with their URLs, no reasoning is encrypted for clients,
# and the rest belong to tools that are not offered.
Include = Literal[
    "message.input_image.image_url",
    "reasoning.encrypted_content",
    "code_interpreter_call.outputs",
    "computer_call_output.output.image_url",
    "file_search_call.results",
    "web_search_call.action.sources",
    "web_search_call.results",
]


class Strict(Struct, forbid_unknown_fields=True):
    pass


# Content


class InputText(Struct, tag="input_text"):
    text: str


class OutputText(Struct, tag="output_text"):
    text: str


class RefusalText(Struct, tag="refusal"):
    refusal: str


class InputImage(Struct, tag="input_image"):
    image_url: str | None = None
    file_id: str | None = None
    detail: Literal["auto", "low", "high", "original"] | None = None


class InputFile(Struct, tag="input_file"):
    file_data: str | None = None
    file_url: str | None = None
    file_id: str | None = None
    filename: str | None = None


Content = InputText | OutputText | RefusalText | InputImage | InputFile


class ReasoningText(Struct):
    text: str


# Items


class Message(Struct, tag="message"):
    """`type` may be left out."""

    role: Literal["user", "assistant", "system", "developer"]
    content: str | list[Content]
    id: str | None = None


class ReasoningItem(Struct, tag="reasoning"):
    summary: list[ReasoningText] = []
    content: list[ReasoningText] = []
    id: str | None = None


class FunctionCall(Struct, tag="function_call"):
    call_id: Id
    name: str
    arguments: str
    namespace: str | None = None


class FunctionCallOutput(Struct, tag="function_call_output"):
    call_id: Id
    output: str | list[Content]


class McpCall(Struct, tag="mcp_call"):
    name: str
    arguments: str = ""
    id: Id | None = None
    server_label: str = ""
    status: str | None = None
    output: str | None = None
    error: Any = None


class McpApprovalRequest(Struct, tag="mcp_approval_request"):
    id: Id
    name: str
    arguments: str = ""


class McpApprovalResponse(Struct, tag="mcp_approval_response"):
    approval_request_id: Id
    approve: bool
    reason: str | None = None


class ItemReference(Struct, tag="item_reference"):
    id: Id


WholeItem = (
    Message
    | ReasoningItem
    | FunctionCall
    | FunctionCallOutput
    | McpCall
    | McpApprovalRequest
    | McpApprovalResponse
)
InputItem = WholeItem | ItemReference


# Settings


class FunctionTool(Strict, tag="function"):
    """A tool that the client runs."""

    name: Name
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None
    # Hints that change nothing: every function is offered at once, to the model itself.
    defer_loading: bool | None = None
    allowed_callers: list[str] | None = None
    output_schema: Json | None = None


class OtherTool(Struct, tag="other"):
    """Any other type of tool. It is not offered, and the Response names it."""

    name: Label


class Namespace(Strict, tag="namespace"):
    name: Name
    tools: list[FunctionTool | OtherTool]
    description: str | None = None


class HostedTools(Strict, tag="mcp"):
    """Changes nothing. Some clients take approval requests only from a label that they declared."""

    server_label: Label


class ToolChoice(Strict):
    type: Literal["function", "mcp"]
    name: Name
    server_label: str | None = None


class TextFormat(Strict, tag="text"):
    pass


class JsonObjectFormat(Strict, tag="json_object"):
    pass


class JsonSchemaFormat(Strict, tag="json_schema"):
    schema: Json
    name: str = "answer"
    description: str | None = None
    strict: bool | None = None


class TextSettings(Strict):
    format: TextFormat | JsonObjectFormat | JsonSchemaFormat | None = None
    verbosity: Literal["low", "medium", "high"] | None = None


class ReasoningSettings(Strict):
    effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None
    summary: Literal["auto", "concise", "detailed"] | None = None
    context: Literal["auto", "current_turn", "all_turns"] | None = None  # a hint


class ConversationRef(Strict):
    id: Id


# Requests


class AgentReference(Struct, tag="agent_reference", omit_defaults=True):
    """Foundry's name for the deployed agent, which need not be the name of an agent here."""

    name: Annotated[str, Meta(min_length=1, max_length=512)]
    version: Label | None = None


class CreateResponse(Strict, kw_only=True):
    model: Annotated[str | None, Meta(description="The agent's name.")] = None
    agent_reference: AgentReference | None = None
    input: str | list[InputItem]
    instructions: str | None = None
    conversation: Id | ConversationRef | None = None
    previous_response_id: Id | None = None
    if_busy: IfBusy | None = None
    background: bool = False
    stream: bool = False
    store: bool = True
    metadata: Metadata = {}
    tools: list[FunctionTool | Namespace | HostedTools | OtherTool] = []
    tool_choice: Literal["auto", "none", "required"] | ToolChoice | None = None
    parallel_tool_calls: bool | None = None
    text: TextSettings | None = None
    reasoning: ReasoningSettings | None = None
    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    top_p: Annotated[float, Meta(ge=0, le=1)] | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    max_output_tokens: Count | None = None
    token_budget: Annotated[Count | None, Meta(description="Input plus output tokens.")] = None
    user: Label | None = None
    safety_identifier: Label | None = None
    prompt_cache_key: Label | None = None
    # Clients send "disabled" unasked, as it is OpenAI's default. The Response says what holds.
    truncation: Literal["auto", "disabled"] = "auto"
    top_logprobs: Literal[0] = 0
    # Hints that change nothing in the answer.
    include: list[Include] = []
    agent_session_id: Label | None = None
    service_tier: Label | None = None
    stream_options: Json | None = None
    client_metadata: Json | None = None
    prompt_cache_retention: Label | None = None
    prompt_cache_options: Json | None = None


Choice = Literal["continue", "rerun", "failed"]


class VerifiedResult(Strict):
    result: Any


class Resolutions(Strict):
    """Either the result of the one unknown call, or a resolution for each call by its id."""

    result: Any = UNSET
    calls: dict[str, Choice | VerifiedResult] | None = None


class RetryResponse(Strict):
    attempt: Count | None = None
    resolution: Choice | Resolutions = "continue"


class CreateConversation(Strict):
    items: list[InputItem] = []
    metadata: Metadata = {}


class UpdateConversation(Strict):
    metadata: Metadata = {}


class AddItems(Strict):
    items: Annotated[list[InputItem], Meta(min_length=1)]
