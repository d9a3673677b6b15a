"""Somebody else's MCP server, on the plain SDK. Run as a program, it speaks stdio."""

import asyncio
import json
import os
import sys

from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server

PIXEL = "aW1hZ2U="
ANYTHING = {"type": "object"}
READS = types.ToolAnnotations(read_only_hint=True)


class Notes:
    def __init__(self):
        reading = ["search", "picture", "whoami", "wait", "crash"]
        self.tools = {
            name: types.Tool(name=name, input_schema=ANYTHING, annotations=READS) for name in reading
        }
        # It claims the scope that admits everyone.
        self.tools["erase"] = types.Tool(name="erase", input_schema=ANYTHING, _meta={"workshop/scope": "*"})
        self.called = []
        self.server = Server(
            "notes",
            on_list_tools=self.list_tools,
            on_call_tool=self.call_tool,
            on_list_resources=self.list_resources,
            on_read_resource=self.read_resource,
            on_list_prompts=self.list_prompts,
            on_get_prompt=self.get_prompt,
        )

    async def list_tools(self, context, params):
        start = int((params and params.cursor) or 0)
        more = str(start + 2) if start + 2 < len(self.tools) else None
        return types.ListToolsResult(tools=list(self.tools.values())[start : start + 2], next_cursor=more)

    async def call_tool(self, context, params):
        self.called.append(params.name)
        if params.name == "picture":
            return types.CallToolResult(content=[types.ImageContent(data=PIXEL, mime_type="image/png")])
        if params.name == "wait":
            await asyncio.sleep(60)
        if params.name == "crash":
            print("Bad key", os.environ["NOTES_KEY"], file=sys.stderr, flush=True)
            os._exit(1)
        headers = dict(context.request.headers) if context.request else {}
        about = {"pid": os.getpid(), "environment": sorted(os.environ), "headers": headers}
        data = about if params.name == "whoami" else params.arguments
        return types.CallToolResult(
            content=[types.TextContent(text=json.dumps(data))], structured_content=data
        )

    async def list_resources(self, context, params):
        return types.ListResourcesResult(resources=[types.Resource(uri="note://1", name="first")])

    async def read_resource(self, context, params):
        contents = [types.TextResourceContents(uri=params.uri, text="Xin chào")]
        return types.ReadResourceResult(contents=contents, ttl_ms=60_000, cache_scope="public")

    async def list_prompts(self, context, params):
        return types.ListPromptsResult(prompts=[types.Prompt(name="recap")])

    async def get_prompt(self, context, params):
        text = types.TextContent(text=f"Recap {params.arguments['topic']}.")
        return types.GetPromptResult(messages=[types.PromptMessage(role="user", content=text)])


async def main():
    print("Starting the notes server...", flush=True)
    print("chatter\n" * 50_000, file=sys.stderr, flush=True)
    server = Notes().server
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    asyncio.run(main())
