"""What the `done` message says of a cell's commands and edits."""

import pytest

from lazarus.worker.protocol import Channel


@pytest.fixture
def done(run, monkeypatch):
    """Runs cells, and returns the `done` message that the host received for each."""
    messages, receive = [], Channel.receive

    def recording_receive(channel, timeout=None):
        message = receive(channel, timeout)
        if message and message.get("type") == "done":
            messages.append(message)
        return message

    monkeypatch.setattr(Channel, "receive", recording_receive)

    def run_cells(*cells):
        run(*cells)
        return messages[: len(cells)]

    return run_cells


def test_each_foreground_command_is_reported_with_its_status(done):
    cell = "sh('exit 3')\n!kill -9 $$\nsh('sleep 100', timeout=0.1)\nsh(':', background=True)"
    first, script, printed = done(cell, "%%bash\ntrue", "print('[exit status 1]')")
    assert first["commands"] == [
        {"command": "exit 3", "status": 3, "timed_out": False},
        {"command": "kill -9 $$", "status": -9, "timed_out": False},
        {"command": "sleep 100", "status": 124, "timed_out": True},
    ]
    assert [command["status"] for command in script["commands"]] == [0]
    assert printed["commands"] == []


def test_past_the_limit_failing_commands_and_the_last_one_are_kept(done):
    [message] = done("sh('exit 1')\nfor n in range(105): sh(f': {n} ' + 'x' * 300)")
    first, *_, last = commands = message["commands"]
    assert len(commands) == 100 and first["status"] == 1
    assert last["command"].startswith(": 104 ") and len(last["command"]) == 200


def test_an_edit_is_reported_even_if_the_cell_then_fails(done, project):
    (project / "a.txt").write_text("".join(f"{n}\n" for n in range(1, 21)))
    [message] = done(r"edit('a.txt', '9\n10\n', '9\n++ten\nmore\n'); 1 / 0")
    [edit] = message["edits"]
    assert edit.pop("diff").splitlines()[2:] == [
        "@@ -8,5 +8,6 @@",
        *[" 8", " 9", "-10", "+++ten", "+more", " 11", " 12"],
    ]
    assert edit == {"path": str(project / "a.txt"), "line": 10, "added": 2, "removed": 1}
