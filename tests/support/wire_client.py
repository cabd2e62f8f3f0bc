"""A provider, driven by hand against the scripted server."""

from lazarus.data.messages import Request, Tool, ToolResult, UserMessage
from lazarus.events import Retrying, TextDelta, ThinkingDelta
from lazarus.providers.retry import retrying

TOOLS = (
    Tool(
        "python",
        "Run a cell.",
        {
            "type": "object",
            "properties": {"code": {"type": "string"}, "timeout": {"type": "number"}},
            "required": ["code"],
        },
    ),
    Tool("job", "Look at a job.", {"type": "object", "properties": {"id": {"type": "integer"}}}),
)


def complete(provider, request, emit, cancelled):
    """A reply, with the retries of a watched run."""
    return retrying(lambda: provider.complete(request, emit, cancelled), emit, cancelled)


class Chat:
    """A history that grows by `ask` and `answer`. `events` are those of the last request."""

    def __init__(self, provider, history=(), system="Be brief."):
        self.provider = provider
        self.history = list(history)
        self.system = system
        self.events = []

    def ask(self, text="Go.", images=(), cancelled=lambda: False):
        self.history.append(UserMessage(text, images))
        return self.send(cancelled)

    def answer(self, *texts, images=(), is_error=False):
        calls = self.history[-1].calls
        self.history += [ToolResult(c.id, t, is_error, images) for c, t in zip(calls, texts, strict=True)]
        return self.send()

    def send(self, cancelled=lambda: False):
        self.events = []
        request = Request("conversation-1", self.system, TOOLS, tuple(self.history))
        self.history.append(complete(self.provider, request, self.events.append, cancelled))
        return self.history[-1]

    @property
    def retries(self):
        return [event for event in self.events if isinstance(event, Retrying)]

    def shown(self):
        """The text and the thinking that a front end is left with."""
        shown = {TextDelta: "", ThinkingDelta: ""}
        for event in self.events:
            if isinstance(event, Retrying):
                shown = dict.fromkeys(shown, "")
            elif type(event) in shown:
                shown[type(event)] += event.text
        return shown[TextDelta], shown[ThinkingDelta]
