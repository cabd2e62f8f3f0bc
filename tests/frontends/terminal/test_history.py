import shutil
from pathlib import Path

import pytest

from lazarus.frontends.terminal.input_buffer import InputHistory, Pastes

SAMPLE = Path(__file__).parents[2] / "samples/history-v1.jsonl"


@pytest.fixture
def path(tmp_path):
    return Path(shutil.copy(SAMPLE, tmp_path))


def entries(path, pastes=None):
    return list(InputHistory(path, pastes or Pastes()).load_history_strings())[::-1]


def test_version_1_is_read_and_a_torn_line_loses_only_itself(path):
    path.write_bytes(path.read_bytes() + b'{"version": 1, "te\xff')
    path.chmod(0o644)
    InputHistory(path, Pastes()).add("next")
    assert entries(path) == ["Fix the parser", "two\nlines, 日本語", "next"]
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_newer_version_is_named_and_left_alone(path):
    path.write_text('{"version": 2}\n')
    history = InputHistory(path, Pastes())
    history.add("next")
    assert "format version 2" in history.problem
    assert path.read_text() == '{"version": 2}\n'


def test_a_paste_is_stored_whole_and_comes_back_folded(path):
    before, after, pasted = Pastes(), Pastes(), "line\n" * 5000
    InputHistory(path, before).add(f"see {before.fold(pasted)}")
    recalled = entries(path, after)[-1]
    assert len(recalled) < 40
    assert after.unfold(recalled) == f"see {pasted}"


def test_the_file_is_kept_from_growing_for_ever(path):
    history = InputHistory(path, Pastes())
    for n in range(10):
        history.add(str(n) * 1_000_000)
    history.add("latest")
    assert entries(path)[-1] == "latest"
    assert path.stat().st_size <= 4 << 20
