"""The loop: ask the model and run its calls, until it has nothing more to do."""

from lazarus.agent import budget, jobs, model, resets, results, tools
from lazarus.agent.context import Context
from lazarus.data.errors import ErrorKind, LazarusError
from lazarus.data.messages import Reply

_MOST_FLAWED_REPLIES = 3
# What the user is told of a reply that is neither an answer nor a step: each time, and when it goes on.
_FLAWS = {
    "length": (
        "The reply was cut off at the model's output limit.",
        "The model's replies keep being cut off at its output limit.",
    ),
    "empty": ("The model's reply was empty.", "The model's replies keep being empty. Try another model."),
    "call_as_text": (
        "The model's call arrived as text, so nothing ran.",
        "The model's calls keep arriving as text, so nothing runs. Switch on tool calls in the server"
        " (llama.cpp: --jinja; vLLM: --tool-call-parser), or change model. `lazarus doctor` tests it.",
    ),
    "malformed_call": (
        "The server could not parse the model's call, so nothing ran.",
        "The server keeps failing to parse the model's calls. Try another model.",
    ),
    "paused": ("", "The model keeps stopping before it has finished. Try another model."),
    "recitation": (
        "The provider stopped the reply for reciting published text.",
        "The provider keeps stopping the replies for reciting published text. Reword the request.",
    ),
}


def run_until_model_stops(context: Context) -> None:
    """Return when the model has made no call, and there is no job or follow-up for it to see."""
    flawed: list[Reply] = []
    while True:
        context.raise_if_stopped()
        if context.turn.stop:
            raise context.turn.stop
        budget.raise_if_spent(context)
        jobs.report_news(context)
        jobs.run_cells_between_steps(context)
        context.inbox.deliver_follow_ups()
        resets.reset_if_full(context)
        budget.remind_model(context, fresh_chat=not resets.has_steps(context))

        reply = _step(context)

        flawed = [*flawed, reply] if reply.flaw or reply.stop != "end" else []
        waits_for_job = reply.flaw in ("empty", "paused") and jobs.unfinished(context)
        if flawed and not waits_for_job:
            _ask_again(context, flawed)
        elif reply.calls:
            continue
        elif unfinished := jobs.unfinished(context):
            flawed = []
            jobs.wait_and_report(context, unfinished.job)
        elif not context.inbox.has_follow_ups:
            return


def run_until_reset(context: Context) -> None:
    """Have the model hand off, because the user asked for it."""
    context.turn.handoff_wanted = True
    while context.turn.handoff_wanted:
        context.raise_if_stopped()
        if unfinished := jobs.unfinished(context):
            jobs.wait_and_report(context, unfinished.job)
        resets.reset_if_full(context)
        if context.turn.handoff_wanted:
            _step(context)


def _step(context: Context) -> Reply:
    """One model call, and the calls in its reply."""
    reply = model.ask(context)
    # These are the calls as the model wrote them. The journal's copies have secrets masked.
    finished = [tools.run(context, call) for call in reply.calls]
    resets.observe(context, finished)
    return reply


def _ask_again(context: Context, flawed: list[Reply]) -> None:
    """Tell the model what was wrong with the last of these replies in a row, or give up."""
    reply = flawed[-1]
    if reply.stop == "refusal" and not reply.flaw:
        raise model.refusal(reply)
    if reply.stop == "length" and resets.shrink_if_window_ended(context, flawed):
        flawed.clear()
        return
    flaw = reply.flaw if reply.flaw in _FLAWS else "length"
    warning, failure = _FLAWS[flaw]
    if len(flawed) > _MOST_FLAWED_REPLIES:
        kind: ErrorKind = "no_progress" if reply.stop == "end" else reply.stop
        raise LazarusError(failure, kind)
    if warning:
        context.warn(warning)
    context.session.note(results.ASK_AGAIN[flaw])
