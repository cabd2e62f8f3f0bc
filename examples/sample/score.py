"""Prints how many tests pass."""

import unittest

result = unittest.TestResult()
unittest.defaultTestLoader.discover(".").run(result)
print(result.testsRun - len(result.failures) - len(result.errors))
