"""Runs a real binary, but breaks one promise, to show that the check notices.

Usage: damaged_lake.py DAMAGE BINARY [ARGUMENT]...
"""

import json
import os
import re
import signal
import subprocess
import sys

damage, *command = sys.argv[1:]


def run():
    if damage == "refused_flag":
        command[:] = ["--no-such-flag" if word == "--limit" else word for word in command]
    if damage == "ignored_variable":
        os.environ.pop("LAKE_LANCE_RETAIN_VERSIONS", None)
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    edits = {
        "unlisted_flag": (r"(?m)^ +--jobs .*\n", ""),
        "removed_key": (r'"created_at":', '"made_at":'),
        "retyped_key": (r'"id": (\d+)', r'"id": "\1"'),
    }
    sys.stdout.write(re.sub(*edits[damage], done.stdout) if damage in edits else done.stdout)
    return 1 if damage == "changed_exit_code" and done.returncode == 2 else done.returncode


def serve():
    """Announces a proxy in place of the server."""
    from proxy import Answer, Proxy
    from serving import Server

    def rule(request):
        if damage == "removed_route" and request.target == "/healthz":
            return Answer(404)
        answer = request.forward()
        if damage == "renamed_metric":
            answer.body = answer.body.replace(b"lake_hot_bytes", b"lake_warm_bytes")
        return answer

    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        signal.signal(signal.SIGTERM, lambda *_: process.terminate())
        server = Server(process, token="")
        with Proxy(server.url) as proxy:
            proxy.rule = rule
            print(json.dumps(server.report | {"url": proxy.url}), flush=True)
            return process.wait()


sys.exit(serve() if "--listen" in command else run())
