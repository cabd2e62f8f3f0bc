import io

from PIL import Image

from lazarus import events
from lazarus.agent import model as asking
from tests.machine.test_jobs import GATED, then
from tests.support.driving import journal, of, play, results
from tests.support.model_server import call, cell, fail, say

NEW = "from PIL import Image\n"


def opened(data):
    return Image.open(io.BytesIO(data))


def test_every_kind_of_input_arrives_as_a_png_once(agent, model, project):
    Image.new("RGB", (30, 20), "red").save(project / "really-jpeg.png", "JPEG")
    frames = [Image.new("RGB", (8, 8), colour) for colour in ("blue", "green")]
    frames[0].save(project / "moving.gif", save_all=True, append_images=frames[1:])
    code = NEW + (
        "class Figure:\n    def savefig(self, file, format): Image.new('L', (5, 5)).save(file, format)\n"
        "show_image('really-jpeg.png'); show_image(open('moving.gif', 'rb').read()); show_image(Figure())\n"
        "show_image(Image.new('RGBA', (2048, 100))); show_image(Image.new('I;16', (4, 4), 900))\n"
        "class Axes:\n    figure = Figure()\nshow_image(Axes())"
    )
    stream = play(agent, model, code, say("", call("job", id=1)), "Image.new('L', (1, 1))")
    images = [opened(data) for data in model.requests[-1].images]
    assert [(image.format, image.size) for image in images] == [
        ("PNG", size) for size in [(30, 20), (8, 8), (5, 5), (2000, 98), (4, 4), (5, 5)]
    ]
    assert images[1].getpixel((0, 0)) == (0, 0, 255) and images[3].getpixel((0, 0)) == (255, 255, 255)
    copies = of(events.CallFinished, stream)[0].images
    assert copies[0] == str(agent.status.directory / "jobs/1.images/1.png")
    assert [open(path, "rb").read() for path in copies] == model.requests[-1].images  # noqa: SIM115
    assert any(record.get("result", {}).get("images") for record in journal(agent.status.directory))


def test_what_is_past_a_limit_or_no_image_fails_in_the_cell(run, model, project):
    (project / "page.png").write_text("<html>Not found</html>")
    html, pixels, size, kind, ninth = run(
        "show_image('page.png')",
        NEW + "show_image(Image.new('1', (5001, 5000)))",
        "show_image(bytes(21 << 20))",
        "show_image(3)",
        "for _ in range(9): show_image(Image.new('L', (1, 1)))",
    )
    assert "<html>" in html and "25 million" in pixels and "20 MiB" in size and "not int" in kind
    assert "8 images per cell" in ninth and len(model.requests[-1].images) == 8


def test_an_image_that_does_not_compress_is_shrunk_to_fit(run, model):
    run(NEW + "import os\nshow_image(Image.frombytes('RGB', (1300, 1300), os.urandom(1300 * 1300 * 3)))")
    assert 2 << 20 < len(model.requests[-1].images[0]) <= 4 << 20


def test_a_background_jobs_image_comes_when_it_ends(agent, model, project):
    slow = NEW + "show_image(Image.new('L', (3, 3)))\n" + GATED
    play(agent, model, cell(slow, yield_after=0), then((project / "go").touch, say("Waiting.")))
    assert [len(seen.images) for seen in model.requests] == [0, 0, 1]


def test_old_images_give_way_to_their_paths_at_the_budget(agent, model, monkeypatch):
    monkeypatch.setattr(asking, "IMAGE_COUNT", 4)
    play(agent, model, *[NEW + f"show_image(Image.new('L', ({n}, 1)))" for n in range(1, 6)])
    assert [opened(data).width for data in model.requests[-1].images] == [4, 5]
    assert "image left out of the request" in model.requests[-1].text


def test_a_rejected_image_is_replaced_by_its_path_for_good(start, model):
    agent = start()
    stream = play(agent, model, NEW + "show_image(Image.new('L', (3, 3)))", fail("image"))
    assert "rejected the images" in of(events.Notice, stream)[0].text
    agent.close()
    assert results(play(start(agent.status.directory), model)) == []
    assert not model.requests[-1].images and "1.images/1.png]" in model.requests[-1].text


def test_images_are_kept_when_they_were_not_the_fault(agent, model):
    model.script(cell(NEW + "show_image(Image.new('L', (3, 3)))"), fail("invalid"), fail("invalid"))
    assert list(agent.run("Look."))[-1].outcome == "failed"
    play(agent, model)
    assert len(model.requests[-1].images) == 1
