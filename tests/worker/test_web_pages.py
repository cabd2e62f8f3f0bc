"""`read(URL)`, against a server on loopback."""

import gzip
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from lazarus.worker.helpers import sources
from lazarus.worker.helpers.reading import read

PAGE = """<nav>Menu</nav><script>run()</script><h1>Guide</h1><p>See <a href="/more">my_page</a>.</p>
<h2>Café</h2><pre>pip install it</pre><h2>Other</h2>"""
HTML = {"Content-Type": "text/html; charset=iso-8859-1"}
ANSWERS = {
    "/page": (200, HTML, PAGE.encode("latin-1")),
    "/moved": (302, {"Location": "/a.py"}, b""),
    "/a.py": (200, {"Content-Encoding": "gzip"}, gzip.compress(b"x = 1\ndef f():\n    return 1\n")),
    "/large": (200, {"Content-Encoding": "gzip"}, gzip.compress(b"x" * (6 << 20))),
    "/cut": (200, {"Content-Length": "100"}, b"start"),
    "/image": (200, {"Content-Type": "image/png"}, b"\x89PNG\0\0\0\rIHDR"),
    "/absent": (404, {}, b""),
}


@pytest.fixture(scope="module")
def site():
    finished = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path == "/slow":
                finished.wait()
                return
            status, headers, body = ANSWERS[self.path]
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        finished.set()
        server.shutdown()


def test_a_cell_reads_a_page_as_markdown_and_can_ask_for_one_section(run, site):
    whole, section = run(f"read('{site}/page')", f"read('{site}/page', match='Café')")
    assert whole.splitlines()[1:4] == ["# Guide", "", "See [my_page](/more)."]
    assert section.splitlines()[1:] == ["## Café", "", "```", "pip install it", "```"]


def test_other_text_is_read_as_a_file_of_its_kind(site, services, capsys):
    read(f"{site}/moved", 2, 2)
    assert capsys.readouterr().out == f"[{site}/moved 2-2 of 3]\ndef f():\n"


@pytest.mark.parametrize(
    ("path", "cause"),
    [("large", "more than 5 MiB"), ("absent", "404"), ("cut", "ended before"), ("image", "not text")],
)
def test_what_cannot_be_read_is_refused_with_the_cause(site, services, path, cause):
    with pytest.raises((OSError, ValueError), match=cause):
        read(f"{site}/{path}")


def test_a_page_that_does_not_come_in_time_is_given_up(site, monkeypatch):
    monkeypatch.setattr(sources, "_PAGE_SECONDS", 0.05)
    with pytest.raises(OSError, match=r"more than 0\.05 s|timed out"):
        read(f"{site}/slow")
