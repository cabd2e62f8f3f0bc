import subprocess
import sys

SCRIPT = """
import sys
from lazarus.providers import http, http_library
print(sorted({"httpcore2._async", "socksio", "importlib.metadata"} & set(sys.modules)))
from httpcore2 import AsyncConnectionPool, ConnectionPool, SOCKSProxy
import httpcore2
print(ConnectionPool is http_library.ConnectionPool, hasattr(httpcore2, "no_such_name"))
"""


def test_the_rest_of_the_http_library_is_loaded_only_when_it_is_asked_for():
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], text=True) == "[]\nTrue False\n"
