<?xml version="1.0" encoding="utf-8"?>
<testsuites>
	<testcase name="top" time="0.001932" classname="test"/>
	<testcase name="top" time="0.001622" classname="test" failure="1 == 2">
		<failure type="testCodeFailure" message="1 == 2">
[Error [ERR_TEST_FAILURE]: 1 == 2] {
  code: 'ERR_TEST_FAILURE',
  failureType: 'testCodeFailure',
  cause: AssertionError [ERR_ASSERTION]: 1 == 2
      at TestContext.&lt;anonymous> (/project/a.test.js:2:49)
      at async Test.processPendingSubtests (node:internal/test_runner/test:526:7) {
    generatedMessage: true,
    code: 'ERR_ASSERTION',
    actual: 1,
    expected: 2,
    operator: '=='
  }
}
		</failure>
	</testcase>
	<testsuite name="one" time="0.001471" disabled="0" errors="0" tests="3" failures="1" skipped="2" hostname="vm">
		<testcase name="works" time="0.000421" classname="test"/>
		<testcase name="later" time="0.000189" classname="test">
			<skipped type="skipped" message="true"/>
		</testcase>
		<testcase name="todo" time="0.000197" classname="test" failure="x">
			<skipped type="todo" message="true"/>
			<failure type="testCodeFailure" message="x">
[Error [ERR_TEST_FAILURE]: x] {
  code: 'ERR_TEST_FAILURE',
  failureType: 'testCodeFailure',
  cause: Error: x
      at TestContext.&lt;anonymous> (/project/a.test.js:3:105)
}
			</failure>
		</testcase>
	</testsuite>
	<testsuite name="two" time="0.000792" disabled="0" errors="0" tests="1" failures="0" skipped="0" hostname="vm">
		<testsuite name="inner" time="0.000513" disabled="0" errors="0" tests="1" failures="0" skipped="0" hostname="vm">
			<testcase name="works" time="0.000317" classname="test"/>
		</testsuite>
	</testsuite>
	<testcase name="/project/b.test.js" time="0.142096" classname="test" failure="test failed">
		<failure type="testCodeFailure" message="test failed">
[Error: test failed] { code: 'ERR_TEST_FAILURE', failureType: 'testCodeFailure', cause: 'test failed', exitCode: 1, signal: null }
		</failure>
	</testcase>
	<!-- tests 7 -->
	<!-- suites 3 -->
	<!-- pass 3 -->
	<!-- fail 2 -->
	<!-- cancelled 0 -->
	<!-- skipped 1 -->
	<!-- todo 1 -->
	<!-- duration_ms 339.670037 -->
</testsuites>
