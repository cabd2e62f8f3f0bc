import asyncio
import base64
import contextlib
import io
import json
import os
import shlex
import signal
import socket
import subprocess
import threading
from pathlib import Path
from types import SimpleNamespace

import PIL.Image
import pytest
from acp import RequestError, schema

from lazarus import events
from lazarus.frontends.acp import serve
from lazarus.frontends.acp.updates import Updates
from lazarus.journal.replay import replay
from lazarus.worker.variables.format import revivable
from tests.support import mcp_odd_server, mcp_sdk_server
from tests.support.acp_client import Editor, texts
from tests.support.driving import LAZARUS, alive, eventually, journal, lazarus
from tests.support.model_server import KEY, cell, fail, say, stall

WAIT = "import os, time\nopen('pid', 'w').write(str(os.getpid()))\nprint('wait' + 'ing')\ntime.sleep(600)"


@pytest.fixture
def connect(model, project, home, monkeypatch):
    monkeypatch.chdir(home)  # Editors start agents anywhere.
    with contextlib.ExitStack() as stack:
        yield lambda **settings: stack.enter_context(contextlib.closing(Editor(**settings)))


@pytest.fixture
def editor(connect):
    return connect()


def python(code):
    return cell(code, yield_after=60)


def picture(size, kind="JPEG"):
    PIL.Image.new("RGB", size, "blue").save(buffer := io.BytesIO(), kind)
    return schema.ImageContentBlock(data=base64.b64encode(buffer.getvalue()).decode(), mime_type="image/jpeg")


def refusal(request, *arguments, **keywords):
    with pytest.raises(RequestError) as caught:
        request(*arguments, **keywords)
    return caught.value.code, str(caught.value)


def test_a_turn_streams_thoughts_text_calls_and_changes_in_the_clients_directory(editor, model, project):
    code = (
        "import os, time\nprint('```', 'ear' + 'ly')\nwhile not os.path.exists('go'): time.sleep(0.01)\n1 / 0"
    )
    finish = threading.Event()
    model.script(say("Looking.", *python(code).calls, thinking="Hmm."), stall("All done.", finish))
    turn = editor.begin(editor.new(project))
    live = editor.wait_for_output("early")
    assert live["status"] == "in_progress" and texts(live)[1] == "````\n``` early\n````"
    (project / "go").touch()
    eventually(lambda: editor.said() == "Looking.All done.", "the text, before the reply is whole")
    finish.set()
    assert turn.result(60).stop_reason == "end_turn"

    assert editor.said("agent_thought_chunk") == "Hmm."
    assert len({chunk["messageId"] for chunk in editor.of("agent_message_chunk")}) == 2
    (call, changes), result = editor.of("tool_call"), editor.of("tool_call_update")[-1]
    assert (call["kind"], call["rawInput"], texts(call)) == (
        "execute",
        {"code": code},
        [f"````python\n{code}\n````"],
    )
    assert (result["toolCallId"], result["status"]) == (call["toolCallId"], "failed")
    assert "ZeroDivisionError" in texts(result)[1]
    assert changes["locations"] == [{"path": str(project / "go")}]
    usage = editor.of("usage_update")[-1]
    assert 0 < usage["used"] < usage["size"] == 150_000


def test_a_cancel_ends_one_sessions_turn_and_keeps_its_variables(editor, model, project, home):
    first, second = editor.new(project), editor.new(home)
    model.script(python(f"kept = 41\n{WAIT}"))
    turn = editor.begin(first)
    editor.wait_for_output("waiting")
    queued = editor.begin(first, "Never asked.")

    model.script(python("import os\nprint(os.getcwd(), 'kept' in dir())"), say("Second."))
    assert editor.ask(second) == "end_turn" and model.requests[-1].news.strip() == f"{home} False"
    assert (
        editor.said(session=second).endswith("Second.") and not editor.said(session=first) and not turn.done()
    )

    editor.cancel(session_id=first)
    assert turn.result(60).stop_reason == queued.result(60).stop_reason == "cancelled"
    model.script(python("print(kept + 1)"), say("Done."))
    assert editor.ask(first) == "end_turn"
    assert "42" in model.requests[-1].news and "Never asked" not in model.requests[-1].text


def test_a_request_that_the_client_gives_up_stops_its_turn(editor, model, project):
    session = editor.new(project)
    model.script(stall("So far"), say("Again."))
    turn = editor.begin(session)
    model.wait_for(1)
    turn.cancel()
    assert editor.ask(session) == "end_turn" and editor.said().endswith("Again.")


def test_cells_wait_for_permission_under_approve(connect, model, project):
    editor = connect(approve=True)
    session = editor.new(project)

    def made(*choices, names):
        editor.choices += choices
        model.script(*(python(f"open({name!r}, 'w').close()  # \u202e") for name in names))
        model.default = say("Done.")
        return editor.ask(session), sorted(path.name for path in project.glob("?"))

    assert made("reject_once", "error", "allow_once", names="abc") == ("end_turn", ["c"])
    assert "the user said no" in model.requests[1].news
    assert texts(editor.questions[0]) == ["```python\nopen('a', 'w').close()  # \\u202e\n```"]
    assert editor.of("tool_call")[0]["status"] == "pending"
    assert made("cancelled", names="d") == ("cancelled", ["c"])

    editor.choices.append(None)
    model.script(python("open('e', 'w').close()"))
    turn = editor.begin(session)
    eventually(lambda: len(editor.questions) == 5)
    editor.cancel(session_id=session)
    assert turn.result(60).stop_reason == "cancelled"
    assert made("allow_always", names="fg") == ("end_turn", ["c", "f", "g"]) and len(editor.questions) == 6


def test_a_session_is_listed_and_loaded_with_its_history_and_variables(connect, model, project, home):
    before = connect()
    session = before.new(project)
    model.script(python("x = 6 * 7\nprint(x)"), say("It is set.", thinking="Easy."))
    before.ask(session, "Set x.")
    editor, where = connect(), {"cwd": str(project), "mcp_servers": []}
    assert "Another process" in refusal(editor.load_session, session_id=session, **where)[1]
    before.close_session(session_id=session)
    assert refusal(before.ask, session)[0] == -32002

    listed = editor.list_sessions(cwd=str(project)).sessions
    assert [(s.session_id, s.cwd, s.title) for s in listed] == [(session, str(project), "Set x.")]
    assert not editor.list_sessions(cwd=str(home)).sessions
    assert refusal(editor.load_session, session_id=session[:4], **where)[0] == -32002
    assert str(project) in refusal(editor.load_session, session_id=session, cwd=str(home), mcp_servers=[])[1]

    editor.load_session(session_id=session, **where)
    kinds = [update["sessionUpdate"] for _, update in editor.updates]
    assert list(dict.fromkeys(kinds)) == [
        "user_message_chunk",
        "tool_call",
        "tool_call_update",
        "agent_thought_chunk",
        "agent_message_chunk",
    ]
    assert (editor.said("user_message_chunk"), editor.said()) == ("Set x.", "It is set.")
    assert texts(editor.of("tool_call_update")[0])[1] == "```\n42\n```"
    editor.resume_session(session_id=session, **where)
    assert len(editor.updates) == len(kinds)
    model.script(python("revive()\nprint(x + 1)"), say("Done."))
    editor.ask(session)
    assert "43" in model.requests[-1].news and "Set x." in model.requests[-1].text


def test_a_long_list_of_sessions_comes_in_pages(editor, model, project, monkeypatch):
    monkeypatch.setattr("lazarus.frontends.acp.methods._PAGE", 1)
    model.default = say("Done.")
    sessions = {editor.new(project) for _ in range(2)}
    for session in sessions:
        editor.ask(session)
    first = editor.list_sessions()
    second = editor.list_sessions(cursor=first.next_cursor)
    assert {s.session_id for s in first.sessions + second.sessions} == sessions and not second.next_cursor
    assert refusal(editor.list_sessions, cursor="-1")[0] == -32602


def test_images_go_both_ways_within_the_limits_and_a_rejected_one_becomes_its_path(editor, model, project):
    session = editor.new(project)
    model.script(python("from PIL import Image\nshow_image(Image.new('RGB', (5, 4)))"), say("Seen."))
    assert editor.ask(session, picture((3000, 30))) == "end_turn"
    sent = PIL.Image.open(io.BytesIO(model.requests[0].images[0]))
    assert (sent.format, sent.size) == ("PNG", (2000, 20))
    shown = editor.of("tool_call_update")[-1]["content"][-1]["content"]
    assert PIL.Image.open(io.BytesIO(base64.b64decode(shown["data"]))).size == (5, 4)

    model.script(fail("image"), say("By path, then."))
    assert editor.ask(session, "And this?", picture((9, 9))) == "end_turn"
    assert model.requests[-1].images == model.requests[1].images  # Those that were accepted stay.
    path = model.requests[-1].news.partition("left out of the request: ")[2].partition("]")[0]
    assert PIL.Image.open(path).size == (9, 9) and "> The provider rejected the images" in editor.said()


def test_links_and_embedded_resources_reach_the_model(editor, model, project):
    def embedded(resource):
        return schema.EmbeddedResourceContentBlock(resource=resource)

    model.script(say("Done."))
    editor.ask(
        editor.new(project),
        "Compare ",
        schema.ResourceContentBlock(name="a b.py", uri="file:///src/a%20b.py"),
        " with",
        embedded(schema.TextResourceContents(uri="file:///src/c.py#L1:2", text="unsaved = 1")),
        embedded(
            schema.BlobResourceContents(uri="x:shot", blob=picture((3, 3)).data, mime_type="image/jpeg")
        ),
        embedded(schema.BlobResourceContents(uri="x:paper.pdf", blob="JVBERg==")),
    )
    text = model.requests[0].text
    assert text.startswith("Compare /src/a b.py with /src/c.py#L1:2 ") and len(model.requests[0].images) == 1
    assert '<attached from="/src/c.py#L1:2">\nunsaved = 1\n</attached>' in text
    copy = Path(text.partition("[a copy: ")[2].partition("]")[0])
    assert (copy.suffix, copy.read_bytes()) == (".pdf", b"%PDF")


def test_a_bad_request_is_explained_and_the_session_goes_on(editor, model, project):
    def image(data):
        return [schema.ImageContentBlock(data=data, mime_type="image/png")]

    session = editor.new(project)
    for blocks, complaint in [
        ([" "], "empty"),
        (image("aGk="), "Image 1 cannot be used"),
        (image(picture((300, 300), "PNG").data[:200]), "Image 1 cannot be used"),
        (image(base64.b64encode(b"P5 6000 6000 255 ").decode()), "25 million pixels"),
        (image("a"), "base64"),
        (image("A" * (28 << 20)), "20 MiB"),
        ([picture((2, 2))] * 9, "8 images"),
        ([schema.AudioContentBlock(data="aGk=", mime_type="audio/wav")], "no audio"),
    ]:
        code, message = refusal(editor.ask, session, *blocks)
        assert code == -32602 and complaint in message
    assert "absolute" in refusal(editor.new, "relative")[1]
    assert "Cannot work in" in refusal(editor.new, project / "gone")[1]
    model.script(say("Done."))
    assert editor.ask(session) == "end_turn" and len(model.requests) == 1


def test_each_ending_has_its_stop_reason_or_error(connect, model, project):
    editor = connect(max_steps=5)
    session = editor.new(project)
    for steps, reason in [
        ([say("And", stop="length")] * 4, "max_tokens"),
        ([python(str(n)) for n in range(5)], "max_turn_requests"),
    ]:
        model.script(*steps)
        assert editor.ask(session) == reason
    assert "> Stopped at the budget of 5 steps." in editor.said()
    model.script(fail("auth"))
    code, message = refusal(editor.ask, session)
    assert code == -32603 and "401" in message


def test_a_refusal_is_an_error_because_the_prompt_stays_in_the_chat(editor, model, project):
    model.script(say("No.", stop="refusal"))
    code, message = refusal(editor.ask, editor.new(project))
    assert (code, message.partition(" (")[0]) == (-32603, "The model refused to go on")


def test_the_cost_is_the_whole_sessions_after_a_resume(connect, model, project):
    priced = {"providers": {"openai-legacy": {"prices": {"input": 1000, "output": 0}}}}
    model.default = say("Done.", input_tokens=1000)
    before, after = connect(**priced), connect(**priced)
    before.ask(session := before.new(project))
    before.close_session(session_id=session)
    after.resume_session(session_id=session, cwd=str(project), mcp_servers=[])
    after.ask(session)
    assert after.of("usage_update")[-1]["cost"]["amount"] == 2


def test_only_a_step_that_lasts_is_shown_as_progress(monkeypatch):
    updates, clock = Updates(agent=None), SimpleNamespace()
    monkeypatch.setattr("lazarus.frontends.acp.updates.time", clock)

    def at(now, text):
        clock.monotonic = lambda: now
        event = events.Progress(text) if text else events.RequestStarted()
        return [(update.session_update, update.title, update.status) for update in updates.live(event)]

    assert at(0, "brief") == at(0.5, "brief") == at(0.6, None) == at(5, "1 GB") == []
    assert at(7, "2 GB") == [("tool_call", "2 GB", "in_progress")] and at(8, "2 GB") == []
    assert at(9, "3 GB") == [("tool_call_update", "3 GB", "in_progress")]
    assert at(10, None) == [("tool_call_update", None, "completed")]


def test_missing_credentials_are_an_authentication_error_that_names_the_way_out(connect, project):
    code, message = refusal(connect(provider="anthropic").new, project)
    assert code == -32000 and "ANTHROPIC_API_KEY" in message


@pytest.mark.slow
def test_the_editors_terminal_stores_a_key_with_which_sessions_then_open(
    connect, model, project, monkeypatch
):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", model.url)
    for name in ("LAZARUS_PROVIDER", "LAZARUS_MODEL"):
        monkeypatch.delenv(name)
    editor = connect()
    methods = {method.id: method for method in editor.greet(terminal=True).auth_methods}
    assert {"chatgpt", "anthropic", "kimi"} <= set(methods) and refusal(editor.new, project)[0] == -32000
    assert lazarus("acp", "--approve", *methods["anthropic"].args, input=f"{KEY}\n").returncode == 0
    model.script(say("Hello."))
    assert editor.ask(editor.new(project)) == "end_turn" and KEY in str(model.requests[0].headers)
    assert [method.id for method in connect(provider="google").greet(terminal=True).auth_methods] == [
        "google"
    ]
    assert "auth login" in refusal(editor.authenticate, method_id="google")[1]


def test_the_model_and_its_effort_are_chosen_from_menus_and_last(connect, model, project):
    def menus(response):
        return {
            o.id: (o.current_value, [choice.value for choice in o.options]) for o in response.config_options
        }

    editor, where = connect(), {"cwd": str(project), "mcp_servers": []}
    assert menus(editor.new_session(**where))["model"] == ("scripted", ["scripted"])  # It has no list.
    model.pages["/v1/models"] = {"data": [{"id": "other"}, {"id": "scripted"}]}
    opened = editor.new_session(**where)
    session = opened.session_id
    assert menus(opened)["model"] == ("scripted", ["scripted", "other"])
    for setting, value in {"model": "other", "thinking_effort": "low"}.items():
        chosen = editor.set_config_option(session_id=session, config_id=setting, value=value)
        assert menus(chosen)[setting][0] == value
    for setting, value in {"thinking_effort": "most", "sandbox": "off", "model": True}.items():
        assert (
            refusal(editor.set_config_option, session_id=session, config_id=setting, value=value)[0] == -32602
        )
    model.script(say("Done."))
    editor.ask(session)
    assert (model.requests[0].body["model"], model.requests[0].body["reasoning_effort"]) == ("other", "low")
    editor.close_session(session_id=session)
    assert menus(editor.load_session(session_id=session, **where))["model"][0] == "other"


def test_edits_come_as_diffs_and_a_goals_attempts_and_waits_as_remarks(connect, model, project):
    (project / "n").write_text("first\n1\n")
    editor = connect(score="cat n", target=5)
    code = "edit('n', '1', '7')\nwrite('new', '--x\\n')\nwrite('long', 'x\\n' * 999)\nscore('*seven*')"
    model.script(python(code), say("Done."))
    assert editor.ask(editor.new(project)) == "end_turn"
    [edited] = [update for update in editor.of("tool_call_update") if "locations" in update]
    assert [item for item in edited["content"] if item["type"] == "diff"] == [
        {"type": "diff", "path": str(project / "n"), "oldText": "first\n1\n", "newText": "first\n7\n"},
        {"type": "diff", "path": str(project / "new"), "newText": "--x\n"},
    ]
    assert texts(edited)[-1].startswith("```diff\n--- long") and edited["locations"][0]["line"] == 2
    assert "> Attempt 1 (` *seven* `): score 7 · better, and the best so far." in editor.said()
    [waiting] = Updates(agent=None).live(events.Waiting("HTTP 529", "unavailable", 5400, 0))
    assert "> Waiting 1h30m, until " in waiting.content.text and "HTTP 529" in waiting.content.text


def test_the_clients_mcp_servers_are_objects_in_the_interpreter(editor, model, project):
    assert editor.capabilities.mcp_capabilities.http
    variable = schema.EnvVariable(name="COLOUR", value="teal")
    header = schema.HttpHeader(name="Authorization", value=f"Bearer {mcp_sdk_server.TOKEN}")
    with mcp_sdk_server.over_http() as url:
        local = schema.McpServerStdio(name="My Tools", env=[variable], **mcp_odd_server.SETTINGS)
        session = editor.new(project, local, schema.HttpMcpServer(name="web", url=url, headers=[header]))
        model.script(python("print(mcp['My Tools'].about()['env']['COLOUR'], mcp.web.add(2))"), say("Done."))
        editor.ask(session)
        editor.close()
    assert model.requests[-1].news.strip() == "teal 3"
    assert not alive((project / "started").read_text())


@pytest.mark.parametrize(("ending", "status"), [("stdin", 0), ("SIGTERM", 143)])
@pytest.mark.slow
def test_the_command_prints_only_protocol_and_closes_its_sessions(model, project, home, ending, status):
    def send(number, method, **params):
        print(
            json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params}), file=host.stdin
        )
        host.stdin.flush()

    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    model.script(python(f"kept = 1\nimport os\nos.system('echo noise')\n{WAIT}"))
    with subprocess.Popen([*LAZARUS, "acp", "--max-steps", "9"], text=True, **pipes) as host:
        print("not JSON", file=host.stdin)
        send(1, "initialize", protocolVersion=1)
        send(2, "session/new", cwd=str(project), mcpServers=[])
        garbled, hello, opened = (json.loads(host.stdout.readline()) for _ in range(3))
        assert garbled["error"]["code"] == -32700 and hello["result"]["agentInfo"]["name"] == "lazarus"
        send(
            3,
            "session/prompt",
            sessionId=opened["result"]["sessionId"],
            prompt=[{"type": "text", "text": "Go"}],
        )
        while "waiting" not in json.dumps(json.loads(host.stdout.readline())):
            pass
        host.stdin.close() if ending == "stdin" else host.send_signal(signal.SIGTERM)
        assert all(json.loads(line)["jsonrpc"] == "2.0" for line in host.stdout)
        assert (host.wait(60), host.stderr.read()) == (status, "")
    assert not alive((project / "pid").read_text())
    [folder] = (home / ".local/state/lazarus/sessions").iterdir()
    assert journal(folder)[-1]["outcome"] == "interrupted" and "kept" in revivable_names(folder)


def test_requests_that_come_just_before_the_end_of_input_are_answered(model, project):
    ours, theirs = socket.socketpair()
    with ours, ours.makefile() as answers:
        for number, (method, params) in enumerate(
            [("initialize", {"protocolVersion": 1}), ("session/new", {"cwd": str(project), "mcpServers": []})]
        ):
            request = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
            ours.sendall(f"{json.dumps(request)}\n".encode())
        ours.shutdown(socket.SHUT_WR)
        asyncio.run(serve({}, theirs))
        hello, opened = (json.loads(line)["result"] for line in answers)
    assert hello["protocolVersion"] == 1 and opened["sessionId"]


def revivable_names(folder):
    return revivable(folder, replay(folder)[0].own_snapshots).sources


@pytest.mark.skipif(not os.environ.get("LAZARUS_TEST_ACPX"), reason="set LAZARUS_TEST_ACPX to acpx's path")
class TestWithAcpx:
    def command(self, *arguments, flags=()):
        agent = shlex.join([*LAZARUS, "acp", *flags])
        return [
            os.environ["LAZARUS_TEST_ACPX"],
            "--agent",
            agent,
            "--format",
            "json",
            "--ttl",
            "1",
            *arguments,
        ]

    def run(self, *arguments, flags=()):
        command = self.command(*arguments, flags=flags)
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=100)

    def stop_reasons(self, output):
        results = (json.loads(line).get("result") or {} for line in output.splitlines())
        return [result["stopReason"] for result in results if "stopReason" in result]

    def test_it_completes_a_task(self, model, project):
        model.script(python("open('made', 'w').write('yes')"), say("Made."))
        done = self.run("--approve-all", "exec", "Make a file.", flags=["--approve"])
        assert (done.returncode, self.stop_reasons(done.stdout)) == (0, ["end_turn"]), done.stderr
        assert (project / "made").read_text() == "yes" and "session/request_permission" in done.stdout

    def test_it_denies_a_permission(self, model, project):
        model.script(python("open('made', 'w').write('yes')"), say("Then not."))
        done = self.run("--deny-all", "exec", "Make a file.", flags=["--approve"])
        assert self.stop_reasons(done.stdout) == ["end_turn"], done.stderr
        assert not (project / "made").exists() and "the user said no" in model.requests[1].news

    def test_it_cancels_a_turn_and_goes_on_later(self, model, project):
        model.script(python(WAIT), say("Back."))
        assert self.run("sessions", "new").returncode == 0
        try:
            pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True}
            with subprocess.Popen(self.command("prompt", "Wait a while."), **pipes) as waiting:
                eventually(lambda: (project / "pid").exists() and (project / "pid").read_text())
                assert self.run("cancel").returncode == 0
                assert self.stop_reasons(waiting.communicate(timeout=60)[0]) == ["cancelled"]
            eventually(lambda: not alive((project / "pid").read_text()), "acpx to let the idle agent go")
            done = self.run("prompt", "Go on.")
            assert self.stop_reasons(done.stdout) == ["end_turn"], done.stdout + done.stderr
            assert "Wait a while." in model.requests[-1].text
        finally:
            self.run("sessions", "close")
