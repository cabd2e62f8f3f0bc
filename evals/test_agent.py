"""The adapter under real Harbor. Each trial installs Lazarus from a package index, so this is opt-in:

LAZARUS_TEST_HARBOR_PYTHON=PYTHON_WITH_HARBOR pytest evals/test_agent.py
"""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import mcp_odd_server, mcp_sdk_server
from tests.support.model_server import KEY, ModelServer, call, cell, fail, say

HARBOR = os.environ.get("LAZARUS_TEST_HARBOR_PYTHON")
ROOT = Path(__file__).resolve().parent.parent
# Set LAZARUS_TEST_SOURCE to try a wheel, a folder of wheels or a git URL in place of this checkout.
SOURCE = ["--ak", f"source={source}"] if (source := os.environ.get("LAZARUS_TEST_SOURCE")) else []

pytestmark = [
    pytest.mark.skipif(not HARBOR, reason="set LAZARUS_TEST_HARBOR_PYTHON to a Python that has Harbor"),
    pytest.mark.timeout(600),
]


@pytest.fixture
def model():
    with ModelServer() as server:
        yield server
    assert not server.refusals


@pytest.fixture
def harbor(model, tmp_path):
    def harbor(*options):
        command = [HARBOR, "-m", "evals", "--jobs-dir", tmp_path, "--job-name", "job", *options]
        variables = os.environ | model.env("anthropic") | {"GOOGLE_API_KEY": "not-for-this-run"}
        return subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)

    return harbor


@pytest.fixture
def trials(harbor, tmp_path):
    def trials(*options):
        done = harbor(*options)
        assert done.returncode == 0, done.stdout + done.stderr
        return {path.parent: json.loads(path.read_text()) for path in tmp_path.glob("job/*/result.json")}

    return trials


@pytest.fixture
def trial(trials):
    """One trial on the test's own model: its result, and its trajectory once Harbor has accepted that."""

    def trial(*options):
        [(folder, result)] = trials(
            *SOURCE, "-i", "exact-text", "-m", "anthropic/claude-opus-5", *options
        ).items()
        path = folder / "agent/trajectory.json"
        subprocess.run([HARBOR, "-m", "harbor.utils.trajectory_validator", path], check=True)
        assert not any(
            KEY.encode() in file.read_bytes() for file in folder.parent.rglob("*") if file.is_file()
        )
        return result, json.loads(path.read_text())

    return trial


@pytest.mark.parametrize(("options", "reward"), [(["-a", "nop"], 0), (["-a", "oracle"], 1), (SOURCE, 1)])
def test_each_verifier_passes_a_solution_and_fails_when_nothing_is_done(trials, options, reward):
    assert [result["verifier_result"]["rewards"]["reward"] for result in trials(*options).values()] == [
        reward
    ] * 3


def test_settings_arrive_and_a_spent_budget_is_a_finished_run(trial, model):
    look = "import PIL.Image, psutil\nshow_image(PIL.Image.new('RGB', (9, 9)))\n"
    look += "[name for name in psutil.Process().parent().environ() if name.endswith('_KEY')]"
    model.script(say(call("python", code=look, yield_after=60), input_tokens=900, cached_tokens=200))
    result, trajectory = trial("--effort", "low", "--ak", "max_steps=1", "--ak", "max_cost=5")
    [request] = model.requests
    task, _, budget = request.text.partition("\n[Left: ")
    assert task == (ROOT / "evals/tasks/exact-text/instruction.md").read_text() and "$5.00, 1 step" in budget
    assert (request.body["model"], request.body["output_config"]["effort"]) == ("claude-opus-5", "low")
    assert "setsid" in request.system
    keys, image = trajectory["steps"][3]["observation"]["results"][0]["content"]
    assert (keys["text"].splitlines()[-1], image["type"]) == ("['ANTHROPIC_API_KEY']", "image")
    counted = result["agent_result"]
    assert result["exception_info"] is None and counted["metadata"]["outcome"] == "budget"
    assert (counted["n_input_tokens"], counted["n_cache_tokens"]) == (900, 200)
    assert 0 < counted["cost_usd"] == pytest.approx(trajectory["final_metrics"]["total_cost_usd"])


def test_harbors_own_options_for_the_address_and_the_key_apply(trial, model, monkeypatch):
    monkeypatch.setenv("GATEWAY_KEY", "the-key-of-the-gateway")
    monkeypatch.setenv("ANTHROPIC_WORKSPACE_ID", "workspace-1")
    model.script(say("Done."))
    trial("--base-url", f"{model.url}/gateway", "--api-key-name", "GATEWAY_KEY")
    [request] = model.requests
    assert request.path == "/gateway/v1/messages"
    assert request.headers["authorization"] == "Bearer the-key-of-the-gateway"
    assert request.headers["anthropic-workspace-id"] == "workspace-1"


def test_a_time_out_stops_lazarus_and_still_reports(trial, model):
    model.script(cell("import time; time.sleep(600)", yield_after=60))
    result, trajectory = trial("--agent-timeout-multiplier", "0.05", "--ak", "max_time=off")
    assert result["exception_info"]["exception_type"] == "AgentTimeoutError"
    assert result["agent_result"]["n_input_tokens"] > 0 and result["agent_result"]["cost_usd"] > 0
    assert result["agent_result"]["metadata"]["outcome"] == trajectory["extra"]["outcome"] == "interrupted"


@pytest.mark.parametrize(
    ("failure", "options", "error"),
    [
        (fail("auth"), [], "AgentAuthenticationError"),
        (fail("server"), [], "ApiOverloadedError"),
        (fail("quota"), [], "ApiUsageLimitError"),
        (fail("server"), ["--ak", "wait=1h", "--ak", "max_time=8s"], "ApiOverloadedError"),
        (say("No.", stop="refusal"), [], "AgentSafetyRefusalError"),
    ],
)
def test_a_providers_failure_is_an_error_that_harbor_can_tell_from_a_wrong_answer(
    trial, model, failure, options, error
):
    model.default = failure
    result, _ = trial(*options)
    assert result["exception_info"]["exception_type"] == error


def test_a_goal_the_time_limit_skills_and_mcp_servers_arrive(trial, model, tmp_path, monkeypatch):
    (skill := tmp_path / "skills/tidy").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: tidy\ndescription: How to tidy up.\n---\n")
    monkeypatch.setenv("WEB_TOKEN", mcp_sdk_server.TOKEN)
    code = "print(mcp.web.add(2), 'pid' in mcp.odd.about())\nwrite('n', '-3')\nscore('low')\nwrite('n', '9')"
    model.script(cell(code, yield_after=60))
    model.default = say("Done.")
    with mcp_sdk_server.over_http() as url:
        web = {"type": "http", "url": url, "headers": {"Authorization": "Bearer ${WEB_TOKEN}"}}
        program = f"__file__ = ''\n{Path(mcp_odd_server.__file__).read_text()}"
        odd = {"command": "python3", "args": ["-c", program]}
        (servers := tmp_path / "servers.json").write_text(
            json.dumps({"mcpServers": {"web": web, "odd": odd}})
        )
        goal = ["score=cat n || echo 5", "minimize=true", "target=-1e9", "patience=1", "protect=note.txt"]
        options = [word for option in goal for word in ("--ak", option)]
        result, trajectory = trial(*options, "--skill", skill, "--mcp-config", servers)
    assert "How to tidy up." in model.requests[0].system and "3 True" in model.requests[1].news
    asked = trajectory["extra"]["goals"][0]["goal"]
    assert (asked["max_time"], asked["target"], asked["protect"]) == (570, -1e9, ["note.txt"])
    ending = result["agent_result"]["metadata"]
    assert result["exception_info"] is None and (ending["outcome"], ending["score"]) == ("check_failed", -3)


@pytest.mark.skipif(not os.path.isdir(source or ""), reason="set LAZARUS_TEST_SOURCE to a folder of wheels")
def test_a_folder_of_wheels_installs_with_no_network(tmp_path):
    (tmp_path / "installed-agent").mkdir()
    mounts = ["--bind", tmp_path, "/", "--ro-bind", source, "/wheels"]
    mounts += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
    for path in ("/usr", "/bin", "/lib", "/lib64"):
        mounts += ["--ro-bind-try", path, path]
    script = ["sh", "-c", (ROOT / "evals/install.sh").read_text(), "install.sh", "/wheels"]
    command = [shutil.which("bwrap"), "--unshare-net", *mounts, *script]
    done = subprocess.run(command, env={"PATH": "/usr/bin:/bin", "HOME": "/"}, capture_output=True, text=True)
    assert done.stdout.startswith("lazarus "), done.stderr


def test_lazarus_is_never_installed_by_name(harbor, tmp_path):
    done = harbor("--ak", "source=lazarus")
    assert done.returncode and "another project" in " ".join((done.stdout + done.stderr).split())
    assert not list(tmp_path.glob("job/*/result.json"))
