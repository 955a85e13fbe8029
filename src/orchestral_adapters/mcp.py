"""An MCP server's tools as an agent's host tools. Needs the `mcp` extra."""

import base64
import hashlib
import json
import re
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

from pydantic import RootModel, field_validator

from orchestral_core import Asset, CallOutcomeUnknown, HostTool, InputError, ToolContext, needs_extra

with needs_extra("mcp"):
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match
    from jsonschema.validators import validator_for
    from mcp import Client, ConnectionClosedError, MCPError, RequestTimeoutError, SessionNotFoundError, types
    from referencing import Registry

__all__ = ["mcp_tools"]

MAX_TOOLS = 1000
_MAX_NAME_LENGTH = 64


class McpToolError(Exception):
    """The server ran a tool, and reported that it failed."""


async def mcp_tools(
    client: Client, *, prefix: str = "", only: Collection[str] | None = None, idempotent: Collection[str] = ()
) -> list[HostTool[..., Any]]:
    """List the tools of a connected MCP server, for `AgentLoop(tools=...)`.

    ```python
    async with Client(StdioServerParameters(command="stock-photos")) as client:
        loop = AgentLoop(system="You find photos.", tools=await mcp_tools(client, prefix="stock_"))
    ```

    Results are treated as external text, and media in them is stored and given handles. The client must stay open,
    on the runtime's event loop, for as long as the agent can run.

    Args:
        client: The official SDK's client, over any transport.
        prefix: Added to each name, to keep two servers' tools apart.
        only: The server's names for the tools to offer. By default, all are offered.
        idempotent: The server's names for the tools that are safe and free to call twice. If a call to any other is
            interrupted, the job fails with `CALL_OUTCOME_UNKNOWN`. The server's own hints are not used, because a
            read-only tool can still be billed.
    """
    if isinstance(only, str) or isinstance(idempotent, str):
        raise InputError("only and idempotent take a list of tool names, not one string.")
    listed = await _list_tools(client)
    if unknown := sorted({*(only or ()), *idempotent} - listed.keys()):
        raise InputError(f"the MCP server has no tool {unknown[0]!r}. Its tools are: {', '.join(listed):.2000}.")
    names = _portable_names([name for name in listed if only is None or name in only], prefix)
    return [_host_tool(client, listed[name], shown, name in idempotent) for name, shown in names.items()]


async def _list_tools(client: Client) -> dict[str, types.Tool]:
    tools: dict[str, types.Tool] = {}
    cursor = None
    for _ in range(MAX_TOOLS):  # a server may send empty pages forever
        page = await client.list_tools(cursor=cursor)
        tools |= {tool.name: tool for tool in page.tools}
        if len(tools) > MAX_TOOLS:
            break
        if (cursor := page.next_cursor) is None:
            return tools
    message = f"the MCP server lists more than {MAX_TOOLS:,} tools or pages of tools. Configure it to offer fewer."
    raise InputError(message, code="MCP_TOO_MANY_TOOLS")


def _portable_names(names: Collection[str], prefix: str) -> dict[str, str]:
    """MCP allows dots and 128 characters in a name, and model providers do not."""
    plain = {name: re.sub(r"^(?![A-Za-z_])|[^A-Za-z0-9_-]", "_", prefix + name) for name in names}
    uses = Counter(plain.values())
    for name, shown in plain.items():
        if len(shown) > _MAX_NAME_LENGTH or (uses[shown] > 1 and shown != prefix + name):
            plain[name] = f"{shown[: _MAX_NAME_LENGTH - 9]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    return plain


def _host_tool(client: Client, tool: types.Tool, name: str, is_idempotent: bool) -> HostTool[..., Any]:
    async def call(root: dict[str, Any], ctx: ToolContext) -> Any:
        _ = client.session  # raises if the client is closed, in which case nothing was sent
        try:
            result = await client.call_tool(tool.name, root)
            output = await _read_result(result, ctx)
        except Exception as error:
            if _is_refusal(error):
                raise
            raise CallOutcomeUnknown(f"the MCP server sent no usable reply ({error!s:.300})") from error
        if result.is_error:
            raise McpToolError(output if isinstance(output, str) else output["text"])
        return output

    return HostTool(
        name=name,
        original_name=tool.name,
        description=tool.description or tool.title or tool.name,
        function=call,
        inputs=_arguments_model(tool.input_schema),
        input_schema=tool.input_schema,
        supplied={"ctx": ToolContext},
        external=True,
        idempotent=is_idempotent,
    )


def _is_refusal(error: Exception) -> bool:
    """Whether the server turned the call away, so that it had no effect."""
    if not isinstance(error, MCPError) or isinstance(error, ConnectionClosedError | RequestTimeoutError):
        return False
    # The SDK uses these codes for a reply that it cannot read, such as a gateway's 504.
    unreadable = (types.INTERNAL_ERROR, types.INVALID_REQUEST, types.PARSE_ERROR)
    return isinstance(error, SessionNotFoundError) or error.code not in unreadable


def _arguments_model(schema: Mapping[str, Any]) -> type[RootModel[dict[str, Any]]]:
    class McpArguments(RootModel[dict[str, Any]]):
        @field_validator("root")
        @classmethod
        def _matches_schema(cls, arguments: dict[str, Any]) -> dict[str, Any]:
            try:
                # With an empty registry, a `$ref` to a URL is never fetched.
                validator = validator_for(schema, Draft202012Validator)(schema, registry=Registry())
                error = best_match(validator.iter_errors(arguments))
            except Exception:  # a schema that Python cannot evaluate, such as a regex with \p, is left to the server
                return arguments
            if error is not None:
                raise ValueError(f"{error.json_path}: {error.message:.500}")
            return arguments

    return McpArguments


async def _read_result(result: types.CallToolResult, ctx: ToolContext) -> str | dict[str, Any]:
    """Return the text, or `text` and `assets` if there is media."""
    texts: list[str] = []
    assets: list[Asset] = []
    for block in result.content:
        part = block.resource if isinstance(block, types.EmbeddedResource) else block
        if isinstance(part, types.TextContent | types.TextResourceContents):
            texts.append(part.text)
        elif isinstance(part, types.ResourceLink):
            texts.append(f"{part.name}: {part.uri}")
        else:
            try:
                data = base64.b64decode(part.blob if isinstance(part, types.BlobResourceContents) else part.data)
                assets.append(await ctx.media.put(data))
            except (ValueError, InputError) as error:
                texts.append(f"[a file could not be stored: {error}]")
    # Servers should repeat structured content as text, but not all do.
    if result.structured_content is not None and not any(block.type == "text" for block in result.content):
        texts.append(json.dumps(result.structured_content, ensure_ascii=False))
    text = "\n".join(texts)
    return {"text": text, "assets": assets} if assets else text
