import ast
import json
import os
import shutil
import signal
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from tests.support import mcp_odd_server, mcp_sdk_server
from tests.support.driving import LAZARUS, alive, eventually, lazarus, play, results
from tests.support.model_server import cell, say, stall

ODD = mcp_odd_server.SETTINGS
SECRET = "service-secret-0123456789"


def shown(agent, code):
    return results(agent.execute(code))[0].strip()


def started(project):
    return (project / "started").read_text().split() if (project / "started").exists() else []


def received(project):
    return (project / "received").read_text() if (project / "received").exists() else ""


def configure(home):
    (folder := home / ".config/lazarus").mkdir(parents=True)
    (folder / "config.toml").write_text(
        "[mcp.odd]\n" + "\n".join(f"{k} = {json.dumps(v)}" for k, v in ODD.items())
    )


@pytest.mark.slow
def test_tools_of_an_sdk_server_are_documented_functions_that_return_python_values(start, model):
    agent = start(mcp={"sample": {"command": sys.executable, "args": [mcp_sdk_server.__file__]}})
    values = (
        "s.add(a=2, b=3), s.add(2), s.rows(count=2), s.rows(1), s.rows(0), s.record(), s.echo(Path('a/b'))"
    )
    assert shown(agent, f"from pathlib import Path\ns = mcp.sample\nprint([{values}])") == str(
        [5, 3, [{"n": 0}, {"n": 1}], [{"n": 0}], [], {"result": 7}, "a/b"]
    )
    assert "image 12x7" in shown(agent, "show_image(s.picture())")

    signature = "add(a: int, b: int = 1, mode: 'exact' | 'rough' = 'exact')"
    assert shown(agent, "mcp") == "<MCP servers: sample>"
    assert shown(agent, "s") == "<mcp.sample: add, echo, picture, record, refuse, rows>"
    assert shown(agent, "s.add") == f"mcp.sample.{signature}"
    assert shown(agent, "s.add.schema['required']") == "['a']"
    assert "sample" in shown(agent, "help(mcp)")
    overview, details = shown(agent, "help(s)"), shown(agent, "help(s.add)")
    assert f"{signature}  # Add two numbers.\n" in overview and "Sample tools." in overview
    assert "Exactly, as a rule." in details and '"required": ["a"]' in details

    error = shown(agent, "s.refuse()")
    assert "McpError: refuse failed" in error and "not on a Friday" in error and "host.py" not in error
    assert "Field required" in shown(agent, "s.add()")
    assert "mcp.sample has no 'ad'. Did you mean add?" in shown(agent, "s.ad()")
    assert "mcp has no 'other'. It has: sample" in shown(agent, "mcp.other")
    assert "takes JSON values and paths, not set" in shown(agent, "s.add(a={1})")
    assert "UnicodeEncodeError" in shown(agent, "s.echo(chr(0xD800))")
    assert "repeated arguments" in shown(agent, "s.add(1, a=2)")


def test_the_model_is_told_only_names_and_gets_only_what_the_cell_prints(start, model, project):
    agent = start(mcp={"odd": ODD, "unused": {"command": "false"}})
    play(agent, model, "print(dir(mcp))")
    assert "mcp.odd, mcp.unused" in model.requests[0].system and not started(project)
    large = "{'content': [{'type': 'text', 'text': str([n * 7 for n in range(100_000)])}]}"
    assert results(play(agent, model, f"print(max(mcp.odd.reply(result={large})))"))[0].strip() == "699993"
    assert b"699986" not in (agent.status.directory / "journal.jsonl").read_bytes()


def test_odd_names_later_pages_and_new_tools_are_all_reached(start):
    agent = start(mcp={"odd-one": ODD})
    calls = "o['get-thing'](), o.get_thing(), o.import_(), o['_private'](), o.grow(), mcp.odd_one.grown()"
    assert (
        shown(agent, f"o = mcp['odd-one']\nprint({calls})")
        == "get-thing get-thing import _private grow grown"
    )
    assert shown(agent, "len([getattr(o, name) for name in dir(o)])") == "10"


def test_each_kind_of_content_has_its_python_value(start):
    def text(value):
        return {"type": "text", "text": value}

    image = {"type": "image", "data": "aGk=", "mimeType": "image/png"}
    link = {"type": "resource_link", "name": "n", "uri": "file:///n"}
    cases = [
        ({"content": []}, None),
        ({"content": [text("1234e56")]}, "1234e56"),
        ({"content": [text("[main 12ab] a commit")]}, "[main 12ab] a commit"),
        ({"content": [text(' {"a": null}'), text("b")]}, [{"a": None}, "b"]),
        ({"content": [text("a"), image], "structuredContent": {"a": None}}, [{"a": None}, b"hi"]),
        ({"content": [{"type": "resource", "resource": {"uri": "x:y", "text": "t"}}]}, "t"),
        ({"content": [{"type": "resource", "resource": {"uri": "x:y", "blob": "aGk="}}]}, b"hi"),
        ({"content": [link]}, link),
    ]
    code = f"print([mcp.odd.reply(result=result) for result in {[given for given, _ in cases]}])"
    assert ast.literal_eval(shown(start(mcp={"odd": ODD}), code)) == [value for _, value in cases]


def test_a_server_starts_in_the_root_without_provider_keys_and_its_secrets_are_masked(
    start, project, monkeypatch
):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-ant-0123456789abcdef")
    (project / "sub").mkdir()
    env = {"SERVICE_TOKEN": SECRET, "DATA": "an ordinary long value", "DB": "pg://me:database-password@db/x"}
    agent = start(cwd=project / "sub", mcp={"odd": {**ODD, "env": env}})
    code = f"a = mcp.odd.about()\nprint(a['cwd'], *map(a['env'].get, ['ANTHROPIC_API_KEY', *{[*env]}]))"
    assert shown(agent, code) == f"{project} None [masked] an ordinary long value pg://me:[masked]@db/x"
    assert shown(agent, "len(a['env']['SERVICE_TOKEN'])") == str(len(SECRET))


def test_a_server_that_dies_is_an_error_with_its_last_words_and_then_starts_afresh(start, project):
    agent = start(mcp={"odd": {**ODD, "env": {"SERVICE_TOKEN": SECRET}}})
    error = shown(agent, "mcp.odd.crash()")
    assert (
        "McpError: MCP server 'odd' was lost" in error and "crash may or may not have taken effect" in error
    )
    assert "out of cheese [masked]\n[exit status 3]" in error
    assert shown(agent, "mcp.odd.about()['pid']") == started(project)[1]

    os.kill(int(started(project)[1]), signal.SIGKILL)
    eventually(lambda: not alive(started(project)[1]))
    assert "[exit status 137]" in shown(agent, "mcp.odd.about()")
    assert shown(agent, "mcp.odd.about()['pid']") == started(project)[2]


def test_a_server_that_cannot_start_says_why(start, monkeypatch):
    agent = start(
        mcp={
            "missing": {"command": "no-such-program"},
            "broken": {"command": "sh", "args": ["-c", "echo bad flag >&2; exit 2"]},
            "mute": {"command": "sh", "args": ["-c", "cat >/dev/null"], "timeout": 0.2},
        }
    )
    error = shown(agent, "mcp.missing.anything()")
    assert "'missing' did not start" in error and "no-such-program" in error and "not found" in error
    assert "bad flag\n[exit status 2]" in shown(agent, "dir(mcp.broken)")
    monkeypatch.setattr("lazarus.mcp.clients.START_SECONDS", 0)
    assert "'mute' did not start in 0.2 s" in shown(agent, "mcp.mute.anything()")


@pytest.mark.slow
def test_a_slow_server_times_out_and_is_replaced(start, project):
    agent = start(mcp={"odd": {**ODD, "timeout": 2}})
    error = shown(agent, "mcp.odd.hang()")
    assert "gave no answer in 2 s" in error and "thinking hard" in error
    assert not alive(started(project)[0])
    assert shown(agent, "mcp.odd.about()['pid']") == started(project)[1]


def test_interrupting_a_cell_cancels_its_call_and_keeps_the_server(start, project):
    agent = start(mcp={"odd": ODD})
    stream = agent.execute("kept = 1\nmcp.odd.hang()")
    eventually(lambda: '"hang"' in received(project))
    agent.cancel()
    assert list(stream)[-1].outcome == "interrupted"
    eventually(lambda: "notifications/cancelled" in received(project))
    assert shown(agent, "print(kept, mcp.odd.about()['pid'])") == f"1 {started(project)[0]}"


@pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
def test_a_sandboxed_cell_reaches_a_server_that_runs_outside_the_sandbox(start, project):
    agent = start(mcp={"odd": ODD}, sandbox="read-only")
    assert "Error" in shown(agent, "open('started', 'w')") and not started(project)
    assert shown(agent, "mcp.odd.about()['pid']") == started(project)[0]


def test_threads_share_one_server(start, project):
    code = """from concurrent.futures import ThreadPoolExecutor
ask = lambda n: mcp.odd.reply(result={'content': [], 'structuredContent': {'n': n}})['n']
print(list(ThreadPoolExecutor(8).map(ask, range(24))))"""
    assert shown(start(mcp={"odd": ODD}), code) == str(list(range(24)))
    assert len(started(project)) == 1


def test_proxies_are_saved_and_revived_without_starting_a_server(start, project):
    agent = start(mcp={"odd": ODD, "idle": ODD})
    shown(agent, "every, idle, about = mcp, mcp.idle, mcp.odd.about")
    assert "about: Tool" in agent.variables()
    agent.close()
    assert not alive(started(project)[0])
    resumed = start(agent.status.directory, mcp={"odd": ODD})
    assert "Error" not in shown(resumed, "revive()\nassert every and idle and about")
    assert len(started(project)) == 1
    assert shown(resumed, "about()['pid']") == started(project)[1]
    assert "no MCP server 'idle'" in shown(resumed, "idle.about()")


def test_a_server_over_http_gets_its_headers_and_is_reached_again_after_an_outage(start):
    with mcp_sdk_server.over_http() as url:
        headers = {"Authorization": f"Bearer {mcp_sdk_server.TOKEN}"}
        agent = start(mcp={"web": {"url": url, "headers": headers}, "anonymous": {"url": url}})
        assert shown(agent, "len(mcp.web.echo(text='ab', times=1_000_000))") == "2000000"
        assert shown(agent, f"print(mcp.web.echo(text={mcp_sdk_server.TOKEN!r}))") == "[masked]"
        assert "HTTP 401" in shown(agent, "dir(mcp.anonymous)")
    assert "'web' was lost" in shown(agent, "mcp.web.add(1)")
    assert "'web' could not be reached" in shown(agent, "mcp.web.add(1)")
    with mcp_sdk_server.over_http(urlsplit(url).port):
        assert shown(agent, "mcp.web.add(1)") == "2"


@pytest.mark.slow
def test_a_server_is_silent_out_of_the_terminals_reach_and_ends_with_a_killed_host(model, project, home):
    configure(home)
    model.script(cell("print(*mcp.odd.linger())", yield_after=60), stall())
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([*LAZARUS, "--prompt", "Go."], start_new_session=True, **options) as host:
        try:
            server, child = model.wait_for(2).news.split()
            assert os.getsid(int(server)) != host.pid and alive(child)
        finally:
            host.kill()
        output = host.stdout.read().decode()
    assert "chatter" not in output and "banner" not in output and "Traceback" not in output
    eventually(lambda: not alive(server) and not alive(child), "the server's end")


def test_a_run_that_calls_no_server_imports_no_sdk(model, project, home, monkeypatch):
    configure(home)
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    model.script(say("Done."))
    imported = {line.rpartition("|")[2].strip() for line in lazarus("--prompt", "Go.").stderr.splitlines()}
    assert "lazarus.mcp" in imported and not imported & {"mcp", "acp", "pydantic"}


@pytest.mark.skipif(
    not os.environ.get("LAZARUS_TEST_MCP_GIT"), reason="set LAZARUS_TEST_MCP_GIT to mcp-server-git's path"
)
def test_a_large_result_of_the_real_git_server_is_filtered_in_the_cell(start, model, project):
    (project / "data.txt").write_text("".join(f"haystack {n}\n" for n in range(50_000)) + "the needle\n")
    subprocess.run(["git", "add", "data.txt"], check=True)
    agent = start(mcp={"git": {"command": os.environ["LAZARUS_TEST_MCP_GIT"]}})
    filtering = """diff = mcp.git.git_diff_staged(repo_path=".")
print(len(diff), [line for line in diff.splitlines() if "needle" in line])"""
    stream = play(agent, model, 'print(mcp.git.git_status(repo_path="."))', filtering, "help(mcp.git)")
    status, filtered, overview = results(stream)
    assert "new file:   data.txt" in status and "git_log(repo_path: str, max_count: int = 10" in overview
    size, found = filtered.strip().split(" ", 1)
    assert int(size) > 750_000 and found == "['+the needle']"
    assert b"haystack" not in model.requests[-1].raw + (agent.status.directory / "journal.jsonl").read_bytes()
