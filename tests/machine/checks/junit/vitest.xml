<?xml version="1.0" encoding="UTF-8" ?>
<testsuites name="vitest tests" tests="3" failures="2" errors="0" time="0.696">
    <testsuite name="a.test.js" timestamp="2026-12-29T11:46:37.691Z" hostname="vm" tests="2" failures="1" errors="0" skipped="0" time="0.009993464">
        <testcase classname="a.test.js" name="s &gt; ok" time="0.00104721">
        </testcase>
        <testcase classname="a.test.js" name="s &gt; bad" time="0.0075825">
            <failure message="expected 1 to be 2 // Object.is equality" type="AssertionError">
AssertionError: expected 1 to be 2 // Object.is equality

- Expected
+ Received

- 2
+ 1

 ❯ a.test.js:1:107
            </failure>
        </testcase>
    </testsuite>
    <testsuite name="b.test.js" timestamp="2026-12-29T11:46:37.700Z" hostname="vm" tests="1" failures="1" errors="0" skipped="0" time="0">
        <testcase classname="b.test.js" name="b.test.js" time="0">
            <failure message="Failed to load url ./missing (resolved id: ./missing) in /project/b.test.js. Does the file exist?" type="Error">
Error: Failed to load url ./missing (resolved id: ./missing) in /project/b.test.js. Does the file exist?
 ❯ loadAndTransform node_modules/vite/dist/node/chunks/dep-BK3b2jBa.js:51969:17
            </failure>
        </testcase>
    </testsuite>
</testsuites>
