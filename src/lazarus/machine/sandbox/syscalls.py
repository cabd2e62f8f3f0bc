"""The system calls of the sandbox that bubblewrap does not make.

Each needs a process of its own, so this file is also a script, and imports nothing of Lazarus:

    restrict LANDLOCK_VERSION WRITABLE... -- COMMAND...
    cover PID (ACCESS PATH)...
"""

import ctypes
import fcntl
import os
import signal
import struct
import sys

PATH_SOCKETS = 9
"""The first version of Landlock that can refuse a socket with a path."""

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_WRITE_FILE, _REFER, _RESOLVE_UNIX = 1 << 1, 1 << 13, 1 << 16
_SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS = 0b11

_OPEN_TREE, _MOVE_MOUNT, _FSOPEN, _FSCONFIG, _FSMOUNT, _MOUNT_SETATTR = 428, 429, 430, 431, 432, 442
_GET_OWNING_USER_NAMESPACE = 0xB701
_CLONE, _CREATE, _FROM_DESCRIPTOR, _NO_FOLLOW, _EMPTY_PATH, _CWD = 1, 6, 4, 0x100, 0x1000, -100
_READ_ONLY_AND_NO_DEVICES = 0b101


def landlock_version() -> int:
    """0 if the kernel has no Landlock."""
    try:
        return _call(_CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0


def _restrict(abi: int, writable: list[str]) -> None:
    """A read-only mount still lets a process use the sockets and FIFOs in it. Landlock does not.

    Sockets that are made from here on stay usable.
    """
    if abi < 2:  # Version 1 forbids moving any file to another folder.
        return
    handled = _WRITE_FILE | _REFER | (_RESOLVE_UNIX if abi >= PATH_SOCKETS else 0)
    attributes = struct.pack("QQQ", handled, 0, _SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS if abi >= 6 else 0)
    ruleset = _call(_CREATE_RULESET, attributes, len(attributes), 0)
    for path in writable:
        _call(_ADD_RULE, ruleset, 1, struct.pack("=Qi", _WRITE_FILE | _REFER, os.open(path, os.O_RDONLY)), 0)
    _call(_RESTRICT_SELF, ruleset, 0)


def _cover(pid: str, rules: list[str]) -> None:
    """Add read-only or hiding mounts to a running sandbox, from outside it."""
    mounts = os.open(f"/proc/{pid}/ns/mnt", os.O_RDONLY)
    for namespace in (fcntl.ioctl(mounts, _GET_OWNING_USER_NAMESPACE), mounts):
        _call(namespace, 0, function="setns")
    for access, path in zip(rules[::2], map(os.fsencode, rules[1::2]), strict=True):
        if access == "hidden" and os.path.isdir(path):
            empty = _call(_FSOPEN, b"tmpfs", 0)
            _call(_FSCONFIG, empty, _CREATE, None, None, 0)
            mount = _call(_FSMOUNT, empty, 0, 0)
        else:
            source = b"/dev/null" if access == "hidden" else path
            mount = _call(_OPEN_TREE, _CWD, source, _CLONE | _NO_FOLLOW)
        attributes = struct.pack("QQQQ", _READ_ONLY_AND_NO_DEVICES, 0, 0, 0)
        _call(_MOUNT_SETATTR, mount, b"", _EMPTY_PATH, attributes, len(attributes))
        _call(_MOVE_MOUNT, mount, b"", _CWD, path, _FROM_DESCRIPTOR)


def _call(*arguments: int | bytes | None, function: str = "syscall") -> int:
    words = (ctypes.c_long(value) if isinstance(value, int) else value for value in arguments)
    if (result := ctypes.CDLL(None, use_errno=True)[function](*words)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _main(action: str, subject: str, *rest: str) -> None:
    if action == "cover":
        _cover(subject, list(rest))
        return
    split = rest.index("--")
    _restrict(int(subject), list(rest[:split]))
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and `exec` would pass that on.
        signal.signal(number, signal.SIG_DFL)
    os.execv(rest[split + 1], rest[split + 1 :])


if __name__ == "__main__":
    try:
        _main(*sys.argv[1:])
    except OSError as error:
        sys.exit(f"the sandbox cannot {sys.argv[1]} this process: {error}")
