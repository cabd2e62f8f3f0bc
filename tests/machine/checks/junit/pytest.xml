<?xml version="1.0" encoding="utf-8"?><testsuites name="pytest tests"><testsuite name="pytest" errors="2" failures="2" skipped="2" tests="8" time="0.079" timestamp="2026-12-29T11:43:45.778397+00:00" hostname="vm"><testcase classname="" name="test_b" time="0.000"><error message="collection failure">ImportError while importing test module '/project/test_b.py'.
Hint: make sure your test modules/packages have valid Python names.
Traceback:
/usr/lib/python3.11/importlib/__init__.py:126: in import_module
    return _bootstrap._gcd_import(name[level:], package, level)
           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
test_b.py:1: in &lt;module&gt;
    import missing
E   ModuleNotFoundError: No module named 'missing'</error></testcase><testcase classname="" name="test_c" time="0.000"><skipped message="collection skipped">('/project/test_c.py', 2, "Skipped: could not import 'missing': No module named 'missing'")</skipped></testcase><testcase classname="test_a" name="test_ok" time="0.001" /><testcase classname="test_a" name="test_bad" time="0.001"><failure message="assert (1 + 1) == 3">E   assert (1 + 1) == 3</failure></testcase><testcase classname="test_a" name="test_skip" time="0.000"><skipped type="pytest.skip" message="later">/project/test_a.py:4: later</skipped></testcase><testcase classname="test_a" name="test_twice" time="0.000"><failure message="assert False">E   assert False</failure></testcase><testcase classname="test_a" name="test_twice" time="0.000"><error message="failed on teardown with &quot;OSError: no clean-up&quot;">E   OSError: no clean-up</error></testcase><testcase classname="test_a.TestK" name="test_ok[\xe9]" time="0.001" /></testsuite></testsuites>
