"""Server-sent events, read over bytes so that only a line feed ends a line."""

from lazarus.providers.failures import AttemptError

EVENT_LIMIT = 16 * 2**20


class EventReader:
    """Turns chunks that are cut anywhere into the data of each event.

    Bare JSON outside any `data:` field counts as an event too: Gemini reports errors that way.
    An event that only its framing marks as an error is wrapped, so that its data says so too.
    """

    def __init__(self) -> None:
        self._unfinished = bytearray()
        self._lines: list[bytes] = []
        self._size = 0
        self._bare = self._is_error = False

    def feed(self, chunk: bytes) -> list[bytes]:
        *lines, rest = chunk.split(b"\n")
        if lines:
            lines[0] = bytes(self._unfinished) + lines[0]
            self._unfinished.clear()
        self._unfinished += rest
        events = [event for line in lines if (event := self._take(line))]
        if self._size + len(self._unfinished) > EVENT_LIMIT:
            raise AttemptError(f"the server sent an event of more than {EVENT_LIMIT >> 20} MiB")
        return events

    def finish(self) -> list[bytes]:
        """The last event, if the stream ended without a blank line."""
        return self.feed(b"\n\n")

    def _take(self, line: bytes) -> bytes:
        line = line.removesuffix(b"\r").removeprefix(b"\xef\xbb\xbf")
        if not line:
            event = b"\n".join(self._lines)
            if self._is_error and event and b'"error"' not in event:
                event = b'{"error": %b}' % event
            self._lines, self._size, self._bare, self._is_error = [], 0, False, False
            return event
        self._is_error |= line.startswith(b"error:") or line in (b"event: error", b"event:error")
        if line.startswith((b"data:", b"error:")):
            self._keep(line.partition(b":")[2].removeprefix(b" "))
        elif self._bare or (line.startswith(b"{") and not self._lines):
            self._bare = True
            self._keep(line)
        return b""

    def _keep(self, line: bytes) -> None:
        self._lines.append(line)
        self._size += len(line) + 32  # An endless run of empty lines takes memory too.
