import contextlib
import sys

import pytest
from acp import RequestError

from tests.support.acp_client import Editor
from tests.support.driving import eventually
from tests.support.issuer import fetch
from tests.support.model_server import say


def test_an_editor_with_no_terminal_signs_in_through_the_browser(issuer, plan, project, home, monkeypatch):
    browser, address = home / "browser", home / "address"
    browser.write_text(f"#!{sys.executable}\nimport sys\nopen({str(address)!r}, 'w').write(sys.argv[1])\n")
    browser.chmod(0o700)
    monkeypatch.setenv("BROWSER", str(browser))
    with contextlib.closing(Editor()) as editor:
        with pytest.raises(RequestError, match="no model yet"):
            editor.new(project)
        [method] = editor.greet().auth_methods
        signing_in = editor.begin_request("authenticate", method_id=method.id)
        fetch(issuer.approve(eventually(lambda: address.exists() and address.read_text())))
        signing_in.result(60)
        plan.script(say("Signed in."))
        assert editor.ask(editor.new(project)) == "end_turn"
    with (
        contextlib.closing(Editor(account="no/such label")) as editor,
        pytest.raises(RequestError, match="label"),
    ):
        editor.authenticate(method_id="chatgpt")
