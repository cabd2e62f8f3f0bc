"""The terminal without its screen, beside another client of the same agent."""

import threading

import pytest

from lazarus import commands
from lazarus.data.text import plain
from lazarus.frontends.terminal import typed
from lazarus.frontends.terminal.conversation import AgentLink, Conversation
from lazarus.frontends.terminal.dispatcher import Dispatcher
from tests.support.driving import eventually
from tests.support.model_server import cell, say, stall


class Proxy:
    """Lets through only what `AgentLink` names."""

    def __init__(self, agent):
        self._agent = agent

    def __getattr__(self, name):
        assert name in vars(AgentLink)
        return getattr(self._agent, name)


class Headless:
    def __init__(self, agent):
        self.conversation = Conversation(Proxy(agent))
        self.dispatcher = Dispatcher(self.conversation)
        self.text = ""
        self._thread = threading.Thread(target=self.dispatcher.serve, kwargs={"resumed": False})

    def see(self, text):
        def shown():
            self.text += "".join(f"{plain(row)}\n" for row in self.conversation.view.frame().finished)
            return text in self.text

        eventually(shown, repr(text))

    def __enter__(self):
        self._thread.start()
        self.dispatcher.submit("/diff")
        self.see("› /diff")
        assert eventually(lambda: not self.dispatcher.busy)
        return self

    def __exit__(self, *_):
        self.conversation.leave()
        self._thread.join()
        assert self.conversation.crash is None


def test_a_turn_that_another_client_starts_and_approves_is_shown(start, model):
    agent = start(approve=True)
    model.script(cell("6 * 7"), say("Done."))
    with Headless(agent) as terminal:
        agent.send(commands.Task("From elsewhere."))
        assert eventually(lambda: terminal.conversation.question)
        terminal.dispatcher.submit("/vars")
        assert list(terminal.conversation.held) == ["/vars"]
        agent.send(commands.Answer(True))
        terminal.see("Done.\n\n› /vars")
        assert "› From elsewhere.\n\n┃ 6 * 7\n│ 42\n✓" in terminal.text
        assert terminal.conversation.question is None


def test_a_message_does_not_overtake_a_command_and_both_come_back_in_order(agent, model):
    model.script(stall("Half"))
    lines = ["!echo one", "two", "/model other", "three"]
    with Headless(agent) as terminal:
        terminal.dispatcher.submit("Go.")
        model.wait_for(1)
        for line in lines:
            terminal.dispatcher.submit(line)
        terminal.conversation.interrupt()
        assert eventually(lambda: len(terminal.conversation.returned) == len(lines))
        assert list(terminal.conversation.returned) == lines
        assert len(model.requests) == 1


@pytest.mark.parametrize("line", ["hello", "!ls -l", "!cd src\nls", " /tmp is full"])
def test_work_that_comes_back_is_the_line_that_was_typed(line):
    assert typed.from_work(typed.to_work(line)) == line
