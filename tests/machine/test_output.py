import contextlib
import re

from hypothesis import given
from hypothesis import strategies as st

from lazarus.data import masking
from lazarus.data.settings import Settings
from lazarus.data.text import plain
from lazarus.machine.interface import Setup
from lazarus.machine.interpreter.output import page, shape
from lazarus.machine.local import LocalMachine
from tests.support.driving import eventually

PIECES = [
    b"\n",
    b"\r",
    b"\r\n",
    b"\x1b[31m",
    b"\x1b]0;t\x07",
    b"\x1b",
    b"\xff",
    b"\0",
    "é€😀\u2028\x9b".encode(),
    b"word ",
]
noise = st.lists(st.tuples(st.sampled_from(PIECES), st.integers(1, 60)), max_size=30).map(
    lambda runs: b"".join(piece * count for piece, count in runs)
)
text = st.text(st.characters(exclude_categories=["C"]) | st.just("\n"), max_size=600)
limits = st.integers(16, 400)


def write(factory, data):
    (path := factory.getbasetemp() / "job.log").write_bytes(data)
    return path


@given(data=noise, limit=limits)
def test_any_output_is_bounded_and_harmless(tmp_path_factory, data, limit):
    path = write(tmp_path_factory, data)
    shaped = shape(path, 0, len(data), limit)
    text = shaped.text + (shaped.cut.tail if shaped.cut else "")
    assert len(text.encode()) <= limit
    assert not re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", text)


@given(content=text, limit=limits)
def test_head_count_and_tail_account_for_every_byte(tmp_path_factory, content, limit):
    data = content.encode()
    path = write(tmp_path_factory, data)
    shaped = shape(path, 0, len(data), limit)
    if len(data) <= limit:
        assert shaped.text == content
        return
    head, count, start, tail = shaped.text, shaped.cut.size, shaped.cut.start, shaped.cut.tail
    assert data[:start].decode().removesuffix("\n") == head
    assert data[start + count :].decode() == tail


@given(content=text, limit=limits)
def test_paging_returns_everything_once(tmp_path_factory, content, limit):
    path = write(tmp_path_factory, data := content.encode())
    pages, at = [], 0
    while at < len(data):
        text, at, _ = page(path, at, len(data), limit)
        pages.append(text)
    assert "".join(pages) == content


@given(content=text, cut=st.integers(0, 600))
def test_a_growing_log_is_never_read_into_the_middle_of_a_character(tmp_path_factory, content, cut):
    path = write(tmp_path_factory, data := content.encode())
    first = shape(path, 0, min(cut, len(data)), 9999, growing=True)
    assert first.text + shape(path, first.end, len(data), 9999).text == content


@given(data=noise)
def test_cleaning_twice_changes_nothing(data):
    once = plain(data.decode(errors="replace"))
    assert plain(once) == once


@given(
    parts=st.lists(st.sampled_from([b"sk-", b"s", b"sk-a-secret-for-streams", b" "]), max_size=12),
    size=st.integers(1, 30),
)
def test_a_secret_is_masked_however_the_stream_is_split(parts, size):
    masking.register("sk-a-secret-for-streams")
    data, masker = b"".join(parts), masking.StreamMasker()
    masked = b"".join(masker.feed(data[at : at + size]) for at in range(0, len(data), size)) + masker.flush()
    assert masked == data.replace(b"sk-a-secret-for-streams", b"[masked]")


@given(content=text, limit=limits, start=st.integers(0, 50))
def test_a_cut_names_the_lines_of_the_log_that_it_touches(tmp_path_factory, content, limit, start):
    path = write(tmp_path_factory, data := b"\n" * start + content.encode())
    if cut := shape(path, start, len(data), limit).cut:
        ends = cut.start, cut.start + cut.size - 1
        assert cut.lines == tuple(data[:at].count(b"\n") + 1 for at in ends) or not cut.size


def test_the_last_lines_of_a_job_reach_the_display_though_another_job_has_begun(project, tmp_path):
    setup = Setup("one", str(project), str(project), str(tmp_path / "session"), Settings())
    with contextlib.closing(LocalMachine(setup)) as machine:
        first, _ = machine.start_command("echo last", str(project), 60, None)
        eventually(lambda: machine.job(first).state != "running")
        assert machine.result(first, 1000).output.strip() == "last"
        machine.start_command("true", str(project), 60, None)
        assert machine.poll(0).output == {first: "last\n"}
