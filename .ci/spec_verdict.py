"""Reads the report of `agent-spec lifecycle`, and fails unless each scenario ran a passing test.

agent-spec alone is satisfied by a selector that matches only ignored tests.
"""

import json
import re
import sys


def main() -> int:
    report = json.load(sys.stdin)
    results = report.get("verification", {}).get("results", [])
    failed = not results or not report["passed"]
    for result in results:
        runs = [evidence for evidence in result["evidence"] if evidence["type"] == "test_output"]
        output = "".join(run["stdout"] for run in runs)
        passed = result["verdict"] == "pass" and re.search(r"test result: ok\. [1-9]\d* passed", output)
        selector = runs[0]["test_name"] if runs else "(no selector)"
        print(f"{'pass' if passed else 'FAIL'} {selector}: {result['scenario_name']}")
        if not passed:
            failed = True
            print(output)
    if not results:
        print(f"FAIL: no scenario was run: {json.dumps(report)}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
