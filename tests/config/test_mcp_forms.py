import json

import pytest

from lazarus import config
from lazarus.data.errors import UsageError
from lazarus.data.settings import McpServer

GIT = McpServer("uvx", ("mcp-server-git", "a b"))
WEB = McpServer(url="${URL}", headers={"X": "y", "Authorization": "Bearer ${TOKEN}"}, timeout=9)
README = json.dumps({"mcpServers": {"s": {"type": "stdio", "command": "uvx", "args": GIT.args}}}, indent=2)


@pytest.fixture
def servers(home):
    def servers(**files):
        (folder := home / ".config/lazarus").mkdir(parents=True)
        for suffix, text in files.items():
            (folder / {"toml": "config.toml", "json": "mcp.json"}[suffix]).write_text(text)
        return config.load({}).mcp

    return servers


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"json": README}, GIT),
        ({"json": "// Mine\n" + README.replace('"uvx",', '"uvx", /* fast */').replace("]", ",],")}, GIT),
        ({"json": '{"servers": {"s": {"url": "http://a//b"}}} // End'}, McpServer(url="http://a//b")),
        ({"json": "\ufeff" + README.replace("mcpServers", "servers").replace("\n", "\r\n")}, GIT),
        ({"json": README, "toml": '[mcp.s]\ncommand = "other"'}, McpServer("other")),
        ({"json": "", "toml": "[mcp.s]\ncommand = \"uvx mcp-server-git 'a b'\""}, GIT),
        ({"toml": '[mcpServers.s]\ncommand = ["uvx", "mcp-server-git", "a b"]'}, GIT),
        ({"toml": '[mcp.s]\ncommand = "a"\n[mcp.off]\ncommand = "b"\nenabled = false'}, McpServer("a")),
        (
            {
                "toml": '[mcp_servers.s]\nurl = "${URL}"\nhttp_headers = { X = "y" }\n'
                'bearer_token_env_var = "TOKEN"\ntool_timeout_sec = 9\nstartup_timeout_sec = 20'
            },
            WEB,
        ),
    ],
)
def test_servers_are_accepted_as_readmes_and_other_agents_write_them(servers, files, expected):
    assert servers(**files) == {"s": expected}


def test_a_program_with_a_space_in_its_path_is_not_split(servers, home):
    (home / "my server").touch()
    assert servers(toml='[mcp.s]\ncommand = "~/my server"') == {"s": McpServer(str(home / "my server"))}


@pytest.mark.parametrize(
    ("files", "complaint"),
    [
        ({"toml": README}, "goes in mcp.json"),
        ({"toml": 'model = "a"\n\n"mcpServers": {}'}, r"JSON at line 3.*\[mcp.NAME\]"),
        ({"json": '[mcp.s]\ncommand = "a"'}, "not JSON: line 1.*must have the form"),
        ({"json": README[:-1]}, "Cannot use .*mcp.json"),
        ({"json": '{"s": {"command": "a"}}'}, "must have the form"),
        ({"json": "[1]"}, "must have the form"),
        ({"json": '{"mcpServers": {"s": {"comand": "a"}}}'}, "mcp.json.*Did you mean command"),
        ({"json": '{"mcpServers": {"s": {"type": "sse", "url": "http://a"}}}'}, "legacy SSE"),
        ({"toml": '[mcp.s]\ncommand = "a"\n[mcp_servers.s]\ncommand = "b"'}, "set twice"),
    ],
)
def test_other_forms_are_refused_with_the_right_one(servers, files, complaint):
    with pytest.raises(UsageError, match=complaint):
        servers(**files)
