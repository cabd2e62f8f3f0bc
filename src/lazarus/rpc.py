"""Calling the methods of a `Protocol` in another process, over a socket.

Both the control socket and a machine elsewhere need this, and they set three conditions. The other side may
be hostile, so messages are lines of JSON of bounded size, checked against the method's annotations. One call
may wait for a long time, so each has a number and a thread, and replies come in any order. And a link may
drop at any moment, so a client can send its unanswered requests again on a new one.

No request takes effect twice. A client numbers its requests in the order in which it sends them, so the
server runs one only if its number is higher than all before. It keeps each reply until a later request shows
that the client no longer waits for it.
"""

import contextlib
import functools
import inspect
import json
import os
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any, Literal, Protocol, Self, TypeVar, cast, get_type_hints

import msgspec
from msgspec import Struct

from lazarus.data.errors import DownloadNeededError, ErrorKind, LazarusError, NoCredentialsError, UsageError
from lazarus.data.masking import mask

LONGEST_MESSAGE = 64 << 20
_TOO_LONG = f"A message between processes may be {LONGEST_MESSAGE >> 20} MiB at most."
_LONGEST_ERROR = 10_000
_TICK = 0.05

T = TypeVar("T")


class DisconnectedError(LazarusError):
    """The link ended before the reply came, so the call may or may not have taken effect."""


class _Request(Struct, frozen=True):
    id: int
    method: str
    """Its name, after the names of the properties that lead to it, as in `checkpoints.take`."""
    arguments: dict[str, Any]
    waiting: list[int] = msgspec.field(default_factory=list[int])
    """The earlier requests whose replies the client has not had yet."""


class _Failure(Struct, frozen=True):
    message: str
    kind: ErrorKind = "other"
    is_usage_error: bool = False
    lacks: Literal["credentials", "download"] | None = None
    """With `cause`, it stands for an error that a terminal can offer to mend."""
    cause: str = ""


class _Response(Struct, frozen=True, omit_defaults=True):
    id: int
    """0 if the request could not be read. The server then hangs up."""
    value: Any = None
    error: _Failure | None = None


class Server:
    """Offers one client those methods of `target` that `protocol` declares, and no others."""

    def __init__(self, protocol: type, target: object, censor: Callable[[Any], Any] | None = None) -> None:
        """`censor` may change each result, which it gets as built-in types."""
        self._censor = censor
        self._protocol = protocol
        self._target = target
        self._lock = threading.Lock()
        self._replies: dict[int, Future[bytes]] = {}
        self._highest = 0

    def serve(self, connection: socket.socket) -> None:
        """Answer requests until the link ends. Calls go on after that, and a new link can collect them."""
        writing = threading.Lock()

        def answer(request: _Request, reply: Future[bytes], is_new: bool) -> None:
            if is_new:
                reply.set_result(self._run(request))
            line = reply.result()
            with writing:
                _send(connection, line)

        try:
            for request in _receive(connection, _Request):
                with self._lock:
                    if is_new := request.id > self._highest:
                        self._highest = request.id
                        kept = {id: self._replies[id] for id in request.waiting if id in self._replies}
                        self._replies = kept | {request.id: Future[bytes]()}
                    reply = self._replies.get(request.id)
                if reply:
                    arguments = (request, reply, is_new)
                    threading.Thread(target=answer, args=arguments, name="rpc call", daemon=True).start()
        except UsageError as error:
            with writing:
                _send(connection, _failed(0, error))
        finally:
            _hang_up(connection)

    def _run(self, request: _Request) -> bytes:
        try:
            value = self._call(request.method, request.arguments)
            if self._censor:
                value = self._censor(msgspec.to_builtins(value, builtin_types=(bytes,), enc_hook=os.fspath))
            return _encode(_Response(request.id, value))
        except LazarusError as error:
            return _failed(request.id, error)
        except Exception as error:  # Whatever it was, the caller must not be left waiting.
            return _failed(request.id, LazarusError(f"{request.method} failed: {error!r}", "internal"))

    def _call(self, method: str, given: dict[str, Any]) -> object:
        protocol, target = self._protocol, self._target
        *path, name = method.split(".")
        for part in path:
            if not _is_protocol(inner := _Member.of(protocol, part).result):
                raise UsageError(f"There is no request {method!r:.80}.")
            protocol, target = inner, getattr(target, part)
        member = _Member.of(protocol, name)
        if member.is_property:
            return getattr(target, name)
        arguments = member.checked(given)
        return getattr(target, name)(*arguments.args, **arguments.kwargs)


class Client:
    """The calling end of a link, which it owns. Any number of threads may call at once.

    When the link ends, or is silent for longer than its socket's timeout, `reconnect` is called for another
    link to the same `Server`. If there is no `reconnect`, or it raises `LazarusError`, all calls fail.
    """

    def __init__(
        self, connection: socket.socket, reconnect: Callable[[], socket.socket] | None = None
    ) -> None:
        self._connection = connection
        self._reconnect = reconnect
        self._sending = threading.Lock()
        """Held from numbering a request until it is sent, so that the numbers arrive in order."""
        self._last_id = 0
        self._unanswered: dict[int, tuple[bytes, Future[_Response]]] = {}
        self._end: LazarusError | None = None
        threading.Thread(target=self._read, name="rpc replies", daemon=True).start()

    @property
    def is_closed(self) -> bool:
        return self._end is not None

    def proxy(self, protocol: type[T]) -> T:
        return proxy(protocol, self.call)

    def call(
        self, method: str, arguments: dict[str, Any], result: Any, check: Callable[[], None] | None = None
    ) -> Any:
        """Wait for the value of a method, and check that it has the type `result`.

        `check` is called now and then, and ends the wait by raising. The request is then never sent again.
        """
        reply = Future[_Response]()
        with self._sending:
            if self._end:
                raise self._end
            number = self._last_id = self._last_id + 1
            line = _encode(_Request(number, method, arguments, list(self._unanswered)))
            self._unanswered[number] = line, reply
            _send(self._connection, line)
        try:
            while check and not wait([reply], _TICK).done:
                check()
            response = reply.result()
        finally:
            self._unanswered.pop(number, None)
        if response.error:
            raise _raised(response.error)
        try:
            return _convert(response.value, result)
        except msgspec.ValidationError as error:
            raise LazarusError(f"The reply to {method} is malformed: {error!s:.200}") from None

    def close(self) -> None:
        """Any thread may call this. The calls that are waiting then raise `DisconnectedError`."""
        self._fail(DisconnectedError("The link was closed."))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _read(self) -> None:
        try:
            while True:
                for response in _receive(self._connection, _Response):
                    if response.error and not response.id:
                        raise _raised(response.error)
                    if waiting := self._unanswered.pop(response.id, None):
                        waiting[1].set_result(response)
                self._resume()
        except LazarusError as error:
            self._fail(error)
        finally:
            self._fail(DisconnectedError("The link failed."))
            self._connection.close()

    def _resume(self) -> None:
        _hang_up(self._connection)
        if self._end or self._reconnect is None:
            raise DisconnectedError("The other process ended before it answered.")
        connection = self._reconnect()
        with self._sending:
            self._connection.close()
            self._connection = connection
            if self._end:
                raise self._end
            _send(connection, b"".join(line for line, _ in list(self._unanswered.values())))

    def _fail(self, error: LazarusError) -> None:
        self._end = self._end or error
        _hang_up(self._connection)  # This frees the lock, if its holder is stuck in a write.
        with self._sending:
            for number in list(self._unanswered):
                if waiting := self._unanswered.pop(number, None):
                    waiting[1].set_exception(self._end)


def proxy(protocol: type[T], call: Callable[[str, dict[str, Any], Any], Any]) -> T:
    """An object with the protocol's methods and properties. Using one calls `call`, as for `Client.call`."""
    return cast(T, _Proxy(call, protocol))


class _Proxy:
    def __init__(self, call: Callable[[str, dict[str, Any], Any], Any], protocol: type, path: str = ""):
        self._call = call
        self._protocol = protocol
        self._path = path

    def __getattr__(self, name: str) -> Any:
        getattr(self._protocol, name)  # A name that it lacks is an AttributeError, as on any object.
        member, method = _Member.of(self._protocol, name), self._path + name

        def call(*args: Any, **kwargs: Any) -> Any:
            return self._call(method, member.named(args, kwargs), member.result)

        if _is_protocol(member.result):
            return _Proxy(self._call, member.result, f"{method}.")
        return call() if member.is_property else call


class _Member:
    """A method or a property of a protocol. A property may be a protocol in its turn."""

    def __init__(self, declared: Any) -> None:
        self.is_property = isinstance(declared, property)
        function = declared.fget if self.is_property else declared
        self._types = get_type_hints(function, include_extras=True)
        self.result = self._types["return"]
        parameters = list(inspect.signature(function).parameters.values())
        self._signature = inspect.Signature(parameters[1:])

    @staticmethod
    @functools.cache
    def of(protocol: type, name: str) -> "_Member":
        declared = None if name.startswith("_") else getattr(protocol, name, None)
        if not (isinstance(declared, property) or inspect.isfunction(declared)):
            raise UsageError(f"There is no request {name!r:.80}.")
        return _Member(declared)

    def named(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        return self._signature.bind(*args, **kwargs).arguments

    def checked(self, given: dict[str, Any]) -> inspect.BoundArguments:
        """The arguments that `named` gave, with their declared types."""
        arguments = self._signature.bind_partial()
        try:
            for name, value in given.items():
                parameter, declared = self._signature.parameters[name], self._types[name]
                if parameter.kind == parameter.VAR_POSITIONAL:
                    declared = tuple[declared, ...]
                elif parameter.kind == parameter.VAR_KEYWORD:
                    declared = dict[str, declared]
                arguments.arguments[name] = _convert(value, declared)
            arguments.apply_defaults()
            return self._signature.bind(*arguments.args, **arguments.kwargs)
        except (KeyError, TypeError, msgspec.ValidationError) as error:
            raise UsageError(f"The request is malformed: {error!r:.200}") from None


def _is_protocol(declared: object) -> bool:
    return Protocol in getattr(declared, "__bases__", ())


def _failed(number: int, error: LazarusError) -> bytes:
    failure = _Failure(mask(str(error))[:_LONGEST_ERROR], error.kind, isinstance(error, UsageError))
    if isinstance(error, NoCredentialsError | DownloadNeededError):
        lacks = "credentials" if isinstance(error, NoCredentialsError) else "download"
        failure = msgspec.structs.replace(failure, lacks=lacks, cause=mask(error.cause))
    return _encode(_Response(number, error=failure))


def _raised(failure: _Failure) -> LazarusError:
    if failure.lacks:
        kind = NoCredentialsError if failure.lacks == "credentials" else DownloadNeededError
        return kind(failure.message, failure.cause)
    return (UsageError if failure.is_usage_error else LazarusError)(failure.message, failure.kind)


def _encode(message: _Request | _Response) -> bytes:
    # Unlike msgspec's JSON, the standard library's carries infinity, and file names that are not UTF-8.
    line = json.dumps(msgspec.to_builtins(message, enc_hook=os.fspath), separators=(",", ":")).encode()
    if len(line) >= LONGEST_MESSAGE:
        raise UsageError(_TOO_LONG)
    return line + b"\n"


def _convert(value: object, declared: Any) -> Any:
    return msgspec.convert(value, declared, str_keys=True, dec_hook=_as_path)


def _as_path(declared: type, value: Any) -> object:
    return Path(value) if declared is Path else value


def _receive(connection: socket.socket, kind: type[T]) -> Iterator[T]:
    """The messages that arrive until the link ends. Raises `UsageError` at a line that is no message."""
    with contextlib.suppress(OSError), connection.makefile("rb") as reader:
        while (line := reader.readline(LONGEST_MESSAGE)).endswith(b"\n"):
            try:
                message = msgspec.convert(json.loads(line), kind)
            except (ValueError, RecursionError, msgspec.ValidationError) as error:
                raise UsageError(f"A message between processes is malformed: {error!s:.200}") from None
            yield message
        if len(line) == LONGEST_MESSAGE:
            raise UsageError(_TOO_LONG)


def _send(connection: socket.socket, data: bytes) -> None:
    """A failed write ends the link, and whoever reads from it deals with that."""
    try:
        left = memoryview(data)
        while left:  # `sendall` would apply the socket's timeout to the whole of a long message.
            left = left[connection.send(left) :]
    except OSError:
        _hang_up(connection)
    except BaseException:  # Ctrl-C may have left half a line, which nothing must follow.
        _hang_up(connection)
        raise


def _hang_up(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
