"""How two versions of the project's files differ, line by line."""

from msgspec import Struct

from lazarus.data.masking import mask


class FilePatch(Struct, frozen=True):
    """One file's part of a git patch, from its `diff --git` line on.

    A file that has become a link, or the reverse, has two.
    """

    path: str
    text: str
    old_path: str = ""
    """Where the file was before, if the diff looks for renames and has found one."""


class Diff(Struct, frozen=True):
    files: tuple[FilePatch, ...] = ()
    notes: tuple[str, ...] = ()
    """A line for each change that a patch cannot show, such as one to a very large file."""
    cuts: tuple[str, ...] = ()
    """A sentence for each limit that has shortened the diff."""

    @property
    def remarks(self) -> list[str]:
        return [*self.notes, *self.cuts]

    @property
    def text(self) -> str:
        """The patch, and then the remarks."""
        remarks = [*self.notes, *(f"[{cut}]" for cut in self.cuts)]
        return "".join([*(file.text for file in self.files), *(f"{remark}\n" for remark in remarks)])

    def masked(self) -> "Diff":
        files = tuple(FilePatch(mask(file.path), mask(file.text), mask(file.old_path)) for file in self.files)
        return Diff(files, tuple(map(mask, self.notes)), self.cuts)
