import contextlib
import io
import os
import random
import re
import shutil
import subprocess
import tempfile
import xml.etree.ElementTree as ET
from html.parser import HTMLParser
from pathlib import Path

import PIL.Image
import pytest

from lazarus import Image, cli, commands
from lazarus.data.goal import Goal
from lazarus.data.messages import Reply, ToolCall, ToolResult, Usage, UserMessage
from lazarus.data.results import Edit, Report
from lazarus.journal import records
from lazarus.journal.file import Journal
from lazarus.subcommands.export.report import page
from lazarus.subcommands.export.stored import StoredSession
from tests.support.goals import pursue, value
from tests.support.model_server import call, cell, say

HEADER = records.Header(2, "abc", "/p", "/p", "", {}, time=0)
TRAP = "</noscript></script><img src=x onerror=alert(1)>\"'&lt;\x1b[2J\u202e"


class Tree(HTMLParser):
    """The page as a browser with no scripts reads it. Every tag must be closed in order."""

    def __init__(self, text):
        super().__init__()
        self.builder = ET.TreeBuilder()
        self.feed(text)
        self.root = self.builder.close()

    def handle_starttag(self, name, attributes):
        self.builder.start(name, dict(attributes))
        if name in ("meta", "img", "input"):
            self.builder.end(name)

    def handle_endtag(self, name):
        assert self.builder.end(name).tag == name

    def handle_data(self, text):
        self.builder.data(text)

    def all(self, name):
        return [part for part in self.root.iter() if name in (part.get("id"), *part.get("class", "").split())]

    def texts(self, name):
        return [" ".join(" ".join(part.itertext()).split()) for part in self.all(name)]


@pytest.fixture
def report(capfd):
    def report(folder):
        capfd.readouterr()
        assert cli.main(["export", str(folder), "--format", "html"]) == 0
        return Tree(capfd.readouterr().out)

    return report


def page_of(entries, is_open=False):
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Journal(Path(folder), create=True)) as journal,
    ):
        for entry in entries:
            journal.append(entry)
        journal.sync()
        stored = StoredSession(folder)
        stored.is_open = is_open
        return page(stored)


def of(*entries, is_open=False):
    return Tree(page_of([HEADER, *entries], is_open))


def turn(time=0, text="Do it.", *images):
    return records.Turn(UserMessage(text, images), "s", time=time)


def step(time, cost=None):
    return records.Answer(Reply("Hm.", usage=Usage(1000)), "m", cost, time=time)


def scored(*scores, **goal):
    entries = [turn(), records.GoalSet(Goal(score="s", **goal))]
    for number, score in enumerate(scores):
        measured = records.Measurement(number, "cell", "idea", "", score is not None, score, time=number + 1)
        entries += [step(number + 1), measured]
    return of(*entries)


def test_the_report_of_a_goal_tells_it_all_both_during_the_run_and_after(
    start, model, project, report, monkeypatch
):
    monkeypatch.setenv("KIMI_API_KEY", key := "sk-0123456789abcdef")
    (project / "value").write_text("1\n")
    agent, during = start(score="cat value", patience=1), []
    model.script(
        say("Try **more**.", call("python", code="edit('value', '1', '5')\nscore('more')"), thinking="Hm."),
        say(call("start_new_loop", code="notes = 'five is good'")),
        cell("import PIL.Image\nshow_image(PIL.Image.new('RGB', (3, 2)))\nedit('value', '5', '2')\n1 / 0"),
        lambda _: (during.append(report(agent.status.directory)), say("That is *all*."))[1],
    )
    model.default = say("That is *all*.")
    (project / 'my "clé"').write_text("none\n")
    assert list(agent.run("Raise it."))[-1].outcome == "done"
    model.script(cell(f"open('my \"clé\"', 'w').write({key[:5]!r} + {key[5:]!r});"))
    agent.send(commands.SetGoal())
    list(agent.run("Save the key."))

    assert during[0].texts("status") == ["Still running"]
    assert "-1 +5" in during[0].texts("changes")[0]
    after = report(agent.status.directory)
    assert after.texts("status") == ["Done"]
    assert "its scores no longer apply" in after.texts("outcome")[0]
    assert "That is all" in after.texts("reply")[0]
    assert after.texts("attempt")[1].startswith("1 more kept 400% higher 5")
    assert "-1 +5" in after.texts("attempt")[1]
    assert "-1 +5" in after.texts("changes")[0] and "+[masked]" in after.texts("changes")[0]
    assert "five is good" in after.texts("handoffs")[0] and len(after.all("group")) == 2
    edited, _, failed = after.texts("step")[:3]
    assert "Hm. Try more" in edited and "-1 +5" in edited and "import" in after.texts("k")
    assert "failed" in failed and "ZeroDivisionError" in failed
    assert after.all("step")[2].find(".//img").get("src").startswith("data:image/png;base64,")
    for link in after.root.iter("a"):
        assert after.all(link.get("href")[1:])

    shutil.rmtree(Path.home() / ".local/state/lazarus/checkpoints")
    assert "cannot be shown" in report(agent.status.directory).texts("files")[0]


def test_the_page_the_description_and_the_result_agree_on_every_figure(start, model, project, report, capfd):
    (project / "value").write_text("200")
    noisy = "echo >> ../runs; echo $(( $(cat value) + $(wc -l < ../runs) * 5 % 7 ))"
    agent = start(score=noisy, minimize=True, patience=1)
    result = pursue(agent, model, value(150, "a cache"), value(400, "threads"))[-1]
    gain = result.gain
    size, low, high = (f"{100 * each / gain.start:.0f}" for each in (gain.value, gain.low, gain.high))
    tree = report(agent.status.directory)
    assert cli.main(["export", agent.status.session_id, "--format", "md"]) == 0
    description = capfd.readouterr().out

    assert (
        f"Gain {size}% lower {low} to {high}% Score {result.score:g} from {gain.start:g}"
        in tree.texts("figures")[0]
    )
    for text in (result.goal.summary, tree.texts("outcome")[0], description):
        assert f"{size}% lower ({low} to {high}%) than at the start ({gain.start:g})" in text
        assert f"score {result.score:g}." in text
        assert f"{gain.pairs} fresh pairs" in text
    assert f"Steps {len(model.requests)}" in tree.texts("figures")[0]
    assert f"Steps: {len(model.requests)}" in description
    assert f"{result.totals.usage.total:,} tokens" in description
    assert "Dead ends:\n\n- threads" in description
    assert [change.path for change in result.files] == ["value"]
    assert "1 file" in tree.texts("files")[0]


def test_a_missed_goal_has_what_fails_and_how_to_go_on_at_the_top(start, model, report):
    agent = start(until="echo 3 failed; false", patience=1)
    pursue(agent, model)
    tree = report(agent.status.directory)
    assert tree.texts("status") == ["Missed its goal"]
    assert "still fails 3 failed" in tree.texts("outcome")[0]
    assert f"--resume {agent.status.session_id}" in tree.texts("next")[0]


def test_a_withdrawn_attempt_hides_no_later_gain():
    entries = [turn(), records.GoalSet(Goal(score="s", minimize=True))]
    for number, score in enumerate((100, 90, 5, 70, 60)):
        entries += [records.Disqualified(2, "wrong", "withdrawn")] if score == 70 else []
        entries += [
            step(number + 1),
            records.Measurement(number, "cell", "idea", "", True, score, time=number + 1),
        ]
    dots = sorted((float(dot.get("cx")[:-1]), dot.get("class")) for dot in of(*entries).root.iter("circle"))
    assert [kind for _, kind in dots] == ["same", "better", "fail", "better", "better"]


def test_time_between_turns_is_left_out_and_a_wait_is_marked_for_as_long_as_it_lasted():
    def wait(time, seconds):
        return records.Wait("HTTP 529", "unavailable", seconds, time + seconds, time=time)

    interrupted = [turn(), step(600, 1.5), wait(600, 9000), records.End("interrupted", time=1800)]
    tree = of(*interrupted, turn(90_000), wait(90_000, 600), step(91_800))
    assert "Time 1h 30m of it waiting Cost ≥ $1.50 2,000 tokens Steps 2" in tree.texts("figures")[0]
    bands = [(band.get("x"), band.get("width")) for band in tree.root.iter("rect")]
    assert bands == [("16.67%", "33.33%"), ("50.0%", "16.67%")]
    assert tree.texts("status") == ["Cut off before its end"]
    assert of(*interrupted[:3], is_open=True).texts("status")[0].startswith("Waiting until")


@pytest.mark.parametrize(
    "scores",
    [
        (0, 0),
        (5, 5),
        (-3, None, 2),
        (1e-9, 2e-9),
        (0.001, 900),
        (1e15, 1e15 + 1),
        (-1e307, 1e307),
        (0, 5e-324),
    ],
)
def test_any_scores_are_plotted_within_the_frame(scores):
    tree = scored(*scores)
    heights = [float(dot.get("cy")[:-1]) for dot in tree.root.iter("circle") if dot.get("class") != "fail"]
    assert len(heights) == 2 and all(0 <= height <= 100 for height in heights)
    assert 2 <= len(tree.all("scores")[0].findall("line")) <= 8


def test_of_many_attempts_those_that_gained_come_first_and_a_later_loss_is_told():
    tree = scored(9, *[10] * 20, 4, 4, 6, minimize=True)
    short, whole = (
        [row[0][0].text for row in card if "attempt" in row.get("class", "")]
        for card in tree.all("card")
        if "attempts" in card.get("class")
    )
    assert short == ["0", "21", "22", "23"]
    assert len(whole) == 24
    assert tree.texts("figures")[0].startswith("Latest score 6 from 9; best 4")


def hostile():
    markdown = f"{TRAP}\n\n![](http://127.0.0.1:1/a.png) [a](javascript:alert(1))\n\n```{TRAP}\n```"
    reply = Reply(markdown, TRAP, (ToolCall("c", TRAP, TRAP),), usage=Usage(1))
    edits = (Edit(TRAP, 1, 1, 1, f"--- a\n@@ {TRAP}\n+{TRAP}"),)
    return [
        records.Header(2, TRAP, TRAP, TRAP, "", {"model": TRAP}),
        turn(0, TRAP, Image(b"", TRAP)),
        records.GoalSet(Goal(until=TRAP, score=TRAP, protect=(TRAP,))),
        records.Answer(reply, TRAP, time=1),
        records.Result(ToolResult("c", TRAP), report=Report(1, "done", edits=edits), time=2),
        records.Measurement(0, "cell", TRAP, "", False, 1, TRAP, time=3),
        records.Wait(TRAP, "quota", 1, 1, time=3),
        step(4),
        records.Reset(UserMessage(TRAP), "handoff", TRAP),
        records.End("failed", error=TRAP, time=5),
    ]


def test_text_from_models_and_programs_stays_text_and_nothing_is_fetched():
    text = page_of(hostile())
    tree = Tree(text)
    assert "<img src=x" not in text and not {"\x1b", "\u202e"} & set(text)
    assert len(list(tree.root.iter("script"))) == 1 and "onerror=alert(1)>\"'&lt;" in tree.texts("output")[0]
    assert [image.get("src")[:5] for image in tree.root.iter("img")] == ["data:"]
    assert not [link for link in tree.root.iter("a") if link.get("href").startswith("javascript")]


def test_large_images_and_outputs_are_made_smaller():
    noise = PIL.Image.frombytes("L", (2000, 100), random.Random(0).randbytes(200_000))
    noise.save(png := io.BytesIO(), "PNG")
    flood = records.Note(UserMessage("first" + "x" * 50_000 + "last"))
    tree = of(turn(0, "See.", Image(png.getvalue()), Image(b"?" * 200_000)), flood)
    assert [image.get("src")[:15] for image in tree.root.iter("img")] == ["data:image/webp"]
    assert re.search(r"cannot be read.*firstx{1,5000} .*left out.*xlast", tree.texts("user")[0])


def test_a_released_session_and_an_empty_one_have_reports(report):
    assert report(Path(__file__).parent.parent / "samples/session-1").all("step")
    assert of().root.find(".//h1").text == "A session with no task"


@pytest.mark.skipif(
    not os.environ.get("LAZARUS_TEST_CHROMIUM"), reason="set LAZARUS_TEST_CHROMIUM to its path"
)
def test_a_browser_unfolds_the_step_that_a_link_names_and_runs_nothing_else(tmp_path):
    (tmp_path / "a.html").write_text(page_of(hostile()))
    flags = ["--headless", "--disable-background-networking", "--disable-component-update", "--dump-dom"]
    flags += [f"--user-data-dir={tmp_path}/profile", "--virtual-time-budget=1000"]
    flags += ["--no-sandbox"] if os.geteuid() == 0 else []
    command = [os.environ["LAZARUS_TEST_CHROMIUM"], *flags, f"file://{tmp_path}/a.html#row-2"]
    tree = Tree(subprocess.run(command, capture_output=True, text=True, check=True).stdout)
    assert [tree.all(f"row-{number}")[0][1].tag for number in (1, 2)] == ["noscript", "div"]
    assert not [image for image in tree.root.iter("img") if image.get("onerror")]
