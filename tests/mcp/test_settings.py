import socket
from pathlib import Path

import pytest

from lazarus.data.settings import McpServer
from lazarus.mcp.servers import expanded
from tests.support import mcp_odd_server, mcp_sdk_server
from tests.support.driving import results


def shown(agent, code):
    return results(agent.execute(code))[0].strip()


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("${COLOUR}", "teal"),
        ("a $COLOUR, b${env:COLOUR}", "a teal, bteal"),
        ("${UNSET:-grey}|${EMPTY:-grey}|${COLOUR:-grey}|${EMPTY}|${UNSET:-}", "grey|grey|teal||"),
        ("${workspaceFolder}/db", "/project/db"),
        ("~/db", "{home}/db"),
        ("${NESTED}", "${COLOUR}"),
        ("$${COLOUR} $$COLOUR", "${COLOUR} $COLOUR"),
        ("pa$SWORD pa$$WORD $2b$12$Abc $ $5 $Mixed", "pa$SWORD pa$$WORD $2b$12$Abc $ $5 $Mixed"),
    ],
)
def test_variables_are_expanded_and_other_dollar_signs_stay(written, meant, home, monkeypatch):
    for name, value in {"COLOUR": "teal", "EMPTY": "", "NESTED": "${COLOUR}"}.items():
        monkeypatch.setenv(name, value)

    def server(text):
        return McpServer(text, (text, "-c", "echo ${x}"), {"A": text}, text, {"B": text})

    assert expanded("s", server(written), Path("/project")) == server(meant.replace("{home}", str(home)))


def test_a_variable_reaches_its_server_masked_and_a_missing_one_stops_only_its_own(start, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "from-the-environment-0123")
    odd = mcp_odd_server.SETTINGS
    agent = start(mcp={"odd": odd | {"env": {"A": "${MY_TOKEN}"}}, "bad": odd | {"env": {"A": "$UNSET"}}})
    assert "'bad' needs the variable UNSET" in shown(agent, "dir(mcp.bad)")
    assert shown(agent, "a = mcp.odd.about()['env']['A']\nprint(a, a[:8])") == "[masked] from-the"
    assert "from-the" not in repr(agent.settings)


def test_a_server_on_loopback_is_never_reached_through_a_proxy(start, monkeypatch):
    with socket.socket() as closed, mcp_sdk_server.over_http() as url:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setenv("ALL_PROXY", f"socks5://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setenv("WEB_TOKEN", mcp_sdk_server.TOKEN)
        agent = start(mcp={"web": {"url": url, "headers": {"Authorization": "Bearer ${WEB_TOKEN}"}}})
        assert shown(agent, "mcp.web.add(1)") == "2"
