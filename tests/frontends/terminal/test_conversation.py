"""The terminal without its screen, beside another client of the same agent."""

import threading

import pytest
from PIL import Image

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


def test_a_question_and_a_diff_do_not_wait_for_the_turn(agent, model):
    model.script(cell("write('a.txt', 'new line')"), stall("Half"), say("It is **going** well."))
    with Headless(agent) as terminal:
        terminal.dispatcher.submit("Go.")
        model.wait_for(2)
        terminal.dispatcher.submit("/diff")
        terminal.see("+++ b/a.txt")
        terminal.dispatcher.submit("/btw how is it going?")
        terminal.see("┆ btw: how is it going?\n┆ It is going well.")
        assert agent.status.steerable


def test_a_built_in_skill_costs_nothing_until_it_is_used(agent, model):
    model.script(say("No findings."))
    with Headless(agent) as terminal:
        terminal.dispatcher.submit("/review the parser")
        terminal.see("› Follow the skill review: the parser")
        terminal.see("No findings.")
    assert "Change no file" in model.requests[0].messages[-1].text
    assert "review" not in model.requests[0].system.replace(str(agent.status.root), "")


def test_a_skill_of_the_users_replaces_a_built_in_one(agent, model, project):
    (skill := project / ".agents/skills/Plan/SKILL.md").parent.mkdir(parents=True)
    skill.write_text("---\ndescription: Mine.\n---\nDraw $ARGUMENTS first.")
    model.script(say("Drawn."))
    with Headless(agent) as terminal:
        terminal.dispatcher.submit("/plan a shed")
        terminal.see("Drawn.")
    assert "Draw a shed first." in model.requests[0].text
    assert "Change no file" not in model.requests[0].text


@pytest.mark.parametrize("line", ["/review", "/skill:plan a shed"])
def test_undo_is_offered_when_a_review_or_a_plan_changes_a_file(agent, model, project, line):
    model.script(cell("write('stray.txt', 'x')"), say("Done."))
    with Headless(agent) as terminal:
        terminal.dispatcher.submit(line)
        terminal.see("was meant to change no file")
        terminal.dispatcher.reply(eventually(lambda: terminal.conversation.question), "y")
        terminal.see("Undone.")
    assert not (project / "stray.txt").exists()


def test_init_may_write_its_file(agent, model):
    model.script(cell("write('AGENTS.md', 'x')"), say("Done."))
    with Headless(agent) as terminal:
        terminal.dispatcher.submit("/init")
        terminal.see("1 file changed")
        assert eventually(lambda: not terminal.dispatcher.busy)


def test_a_plan_is_refused_while_a_goal_would_drive_it_on(start, model):
    with Headless(start(until="false")) as terminal:
        terminal.dispatcher.submit("/plan a shed")
        terminal.see("A goal is set")
    assert not model.requests


def test_a_skills_text_cannot_attach_an_image_of_the_users(agent, model, project, home):
    Image.new("RGB", (2, 2)).save(home / "private.png")
    (skill := project / ".agents/skills/look/SKILL.md").parent.mkdir(parents=True)
    skill.write_text(f"---\ndescription: Looks.\n---\nSee {home}/private.png now.")
    model.script(say("Seen."))
    with Headless(agent) as terminal:
        terminal.dispatcher.submit("/skill:look")
        terminal.see("Seen.")
    assert "private.png" in model.requests[0].text
    assert not any(message.images for message in model.requests[0].messages)
