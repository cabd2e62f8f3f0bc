"""Whatever records a journal holds, in whatever order, the history is one that every provider accepts."""

import contextlib

from hypothesis import given, settings
from hypothesis import strategies as st

from lazarus.data.messages import Image, Reply, ToolCall, ToolResult, UserMessage
from lazarus.journal import records
from lazarus.journal.replay import replay
from lazarus.journal.session import Session
from tests.providers.test_properties import every_wire, received

texts = st.sampled_from(["", " ", "text", "\ud800\u2028"])
images = st.sampled_from([(), (Image(b"pixels", path="1.png"),)])
ids = st.sampled_from("abc")
messages = st.builds(UserMessage, texts, images)
calls = st.lists(
    st.builds(ToolCall, ids, st.just("python"), st.sampled_from(["{}", "{"])), unique_by=lambda c: c.id
)
any_record = st.one_of(
    st.builds(records.Turn, messages, st.just("s")),
    st.builds(records.Steer, messages),
    st.builds(records.Note, messages),
    st.builds(records.Answer, st.builds(Reply, texts, texts, calls.map(tuple)), st.just("m")),
    st.builds(records.Result, st.builds(ToolResult, ids, texts, st.booleans(), images)),
    st.builds(records.Reset, messages, st.just("forced")),
    st.builds(records.Trim, st.integers(0, 2)),
    st.sampled_from([records.Restart("s"), records.End("done"), records.Undo("s"), records.Redo("s")]),
)


@every_wire
@settings(max_examples=40)
@given(sequence=st.lists(any_record, min_size=4, max_size=25))
def test_any_sequence_of_records_gives_a_valid_request_and_resumes_the_same(
    tmp_path_factory, kind, server, sequence
):
    folder = tmp_path_factory.mktemp("session")
    with contextlib.closing(Session(folder, create=True)) as session:
        for record in [*sequence, records.Turn(UserMessage("Go on."), "s")]:
            session.record(record)
    assert received(kind("kimi", "own", None), server, session.state.history).text.endswith("Go on.")
    assert vars(replay(folder)[0]) == vars(session.state)
