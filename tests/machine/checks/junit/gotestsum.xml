<?xml version="1.0" encoding="UTF-8"?>
<testsuites tests="4" failures="3" errors="0" time="0.420802">
	<testsuite tests="0" failures="0" time="0.000000" name="" timestamp="2026-12-29T11:46:50Z">
		<properties>
			<property name="go.version" value="go1.26.3 linux/amd64"></property>
		</properties>
	</testsuite>
	<testsuite tests="4" failures="2" time="0.015000" name="example.com/m/a" timestamp="2026-12-29T11:46:50Z">
		<properties>
			<property name="go.version" value="go1.26.3 linux/amd64"></property>
		</properties>
		<testcase classname="example.com/m/a" name="TestBad/sub" time="0.000000">
			<failure message="Failed" type="">=== RUN   TestBad/sub&#xA;    a_test.go:4: got 3, want 2&#xA;--- FAIL: TestBad/sub (0.00s)&#xA;</failure>
		</testcase>
		<testcase classname="example.com/m/a" name="TestBad" time="0.000000">
			<failure message="Failed" type="">=== RUN   TestBad&#xA;--- FAIL: TestBad (0.00s)&#xA;</failure>
		</testcase>
		<testcase classname="example.com/m/a" name="TestSkip" time="0.000000">
			<skipped message="=== RUN   TestSkip&#xA;    a_test.go:5: later&#xA;--- SKIP: TestSkip (0.00s)&#xA;"></skipped>
		</testcase>
		<testcase classname="example.com/m/a" name="TestOk" time="0.000000"></testcase>
	</testsuite>
	<testsuite tests="0" failures="0" time="0.000000" name="example.com/m/b" timestamp="2026-12-29T11:46:50Z">
		<properties>
			<property name="go.version" value="go1.26.3 linux/amd64"></property>
		</properties>
		<testcase classname="" name="TestMain" time="0.000000">
			<failure message="Failed" type="">FAIL&#x9;example.com/m/b [build failed]&#xA;</failure>
		</testcase>
	</testsuite>
</testsuites>
