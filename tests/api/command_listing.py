"""Lists the command's subcommands and flags from its help, and its MCP tools from its server."""

import json
import re
import subprocess
from collections.abc import Iterator

from rust_listing import Json

FLAG = re.compile(r"^ {2}(?:(-\w), | {4})(--[\w-]+)( <)?", re.MULTILINE)
SUBCOMMAND = re.compile(r"^ {2}([\w-]+)", re.MULTILINE)


def list_command(program: str) -> set[str]:
    lines = set(list_flags(program, []))
    for tool in fetch_tools(program):
        lines.update(list_tool(tool))
    return lines


def list_flags(program: str, words: list[str]) -> Iterator[str]:
    text = subprocess.check_output([program, *words, "-h"], text=True)
    command = " ".join(["command plimsoll", *words])
    yield command
    for short, long, value in FLAG.findall(text):
        for flag in filter(None, [short, long]):
            yield f"{command} {flag} VALUE" if value else f"{command} {flag}"
    subcommands = text.partition("\nCommands:\n")[2].partition("\n\n")[0]
    for name in SUBCOMMAND.findall(subcommands):
        if name != "help":
            yield from list_flags(program, [*words, name])


def fetch_tools(program: str) -> list[Json]:
    client = {"name": "check-api", "version": "1"}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
    messages: list[Json] = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/list"},
    ]
    sent = "".join(json.dumps({"jsonrpc": "2.0", **message}) + "\n" for message in messages)
    replies = subprocess.check_output([program, "mcp"], input=sent, text=True)
    return list(json.loads(replies.splitlines()[-1])["result"]["tools"])


def list_tool(tool: Json) -> Iterator[str]:
    owner, schema = f"tool {tool['name']}", tool["inputSchema"]
    yield owner
    for name in schema.get("required", []):
        yield f"required {name} of {owner}"
    for name, argument in schema.get("properties", {}).items():
        types = argument["type"] if isinstance(argument["type"], list) else [argument["type"]]
        for accepted in [*types, *map(json.dumps, argument.get("enum", []))]:
            yield f"{owner} takes {name}: {accepted}"
