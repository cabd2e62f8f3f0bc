"""Returning the files to a goal's best attempt, and telling the user what that replaced."""

from lazarus.agent import conflicts, restore, undo
from lazarus.agent.context import Context
from lazarus.agent.goal import wording
from lazarus.agent.goal.measuring import TIMEOUT, Measurer
from lazarus.data.errors import LazarusError
from lazarus.events import Notice
from lazarus.journal import presence, records
from lazarus.journal.attempts import Attempts


class Settler:
    def __init__(self, context: Context, measurer: Measurer) -> None:
        self._measurer = measurer
        self._context = context

    def settle_on_best(self, attempts: Attempts, timeout: float = TIMEOUT) -> records.Measurement:
        """Return the files to the best attempt, and measure them again. The result is what holds now.

        `timeout` is that of the latest measurement. If that one failed, it may have hung, and gets no more.
        """
        present, restored = attempts.measurements[-1], False
        while True:
            best = attempts.best
            assert best is not None
            if best is not present and (best.files != present.files or not best.files):
                restored, remarks = True, self.restore(best)
                self._context.session.note(wording.restored(best, remarks))
                for remark in remarks:
                    self._context.emit(Notice(remark, "warning"))
            again = None
            if best is not present or best.score is not None:
                limit = timeout if best is present and not best.passed else TIMEOUT
                again = self._measurer.measure(attempts, "again", best.note, limit).record
                self._context.session.note(
                    f"[Attempt {best.attempt} was measured again: {wording.result(again)}.]"
                )
            present = again or best
            # If its success was luck, another attempt may be the best now.
            if attempts.best and attempts.best.attempt == best.attempt:
                self._context.emit(Notice(wording.ending(attempts, best, again, restored=restored)))
                self._warn_of_other_writers(present, best)
                return present

    def restore(self, best: records.Measurement) -> list[str]:
        """Returns a sentence for each file that had to be left."""
        if not best.files:
            raise LazarusError(f"The files of attempt {best.attempt}, the best, are in no checkpoint.")
        session, store, folder = (
            self._context.session,
            self._context.machine.checkpoints,
            self._context.session.folder.path,
        )
        not_the_models = restore.plan(session, store, restore.name_of(folder, best)).conflicts
        note = f"before the return to attempt {best.attempt}"
        remarks = undo.restore_files(session, store, best.files, note)
        if not_the_models:
            command = restore.command(folder, restore.checkpoints(folder)[-2].name)
            self._context.emit(Notice(wording.replaced_other_work(not_the_models, command), "warning"))
        return remarks

    def finish_cut_off_restore(self) -> None:
        """After a crash in a restore, the files are a mixture of two attempts, which must not be measured."""
        for record in presence.latest_first(self._context.session.folder.path):
            if isinstance(record, records.Restore) and record.action == "restore":
                undo.finish_restore(self._context.session, self._context.machine.checkpoints, record)
            if isinstance(record, records.Restore | records.Restored | records.Measurement | records.Answer):
                return

    def _warn_of_other_writers(self, final: records.Measurement, best: records.Measurement) -> None:
        """What the model left running is not stopped, since the goal may need it, as it would a server."""
        if final.files and best.files and (running := self._context.machine.subprocesses()):
            store, folder = self._context.machine.checkpoints, self._context.session.folder.path
            if changed := conflicts.changed(store, final.files, store.take(final.files, lasting=False)):
                command = restore.command(folder, restore.name_of(folder, best))
                self._context.emit(
                    Notice(wording.changed_since(sorted(changed), running, command), "warning")
                )
