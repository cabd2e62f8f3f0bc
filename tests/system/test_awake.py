import os

from lazarus.system import awake
from tests.support.driving import alive, eventually


def test_caffeinate_runs_for_as_long_as_the_work_does(tmp_path, monkeypatch):
    program, record = tmp_path / "caffeinate", tmp_path / "record"
    program.write_text(f'#!/bin/sh\necho $$ "$@" > {record}\nexec /bin/sleep 600\n')
    program.chmod(0o755)
    monkeypatch.setattr(awake, "CAFFEINATE", str(program))
    with awake.kept_awake():
        pid, *arguments = eventually(lambda: record.exists() and record.read_text().split())
        assert arguments == ["-i", "-w", str(os.getpid())]
        assert alive(pid)
    assert not alive(pid)
