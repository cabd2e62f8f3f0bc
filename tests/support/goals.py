"""Driving a goal whose score is the content of a file named `value`."""

from lazarus import events
from tests.support.driving import of
from tests.support.model_server import cell, say

DONE = say("Done.")


def value(text, note=None):
    """A cell that sets what the score command prints, and with a note, asks for a measurement."""
    return cell(f"open('value', 'w').write('{text}')" + (f"\nscore({note!r});" if note else ";"))


def pursue(agent, model, *steps, task="Improve it."):
    model.script(*steps)
    model.default = DONE
    return list(agent.run(task))


def scores(stream):
    return [event.score for event in of(events.Measured, stream)]


def verdicts(stream):
    return [event.verdict for event in of(events.Measured, stream)]


def notices(stream):
    return [event.text for event in of(events.Notice, stream)]
