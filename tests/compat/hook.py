"""A webhook and a dead man's switch on loopback."""

import json

import servers
from proxy import Answer, Proxy


class Hook(Proxy):
    """It answers every request itself. `env` points lake at it."""

    def __init__(self):
        super().__init__(f"http://127.0.0.1:{servers.free_port()}")
        self.messages, self.pings, self.rule = [], 0, self.receive
        self.env = {"LAKE_WEBHOOK_URL": f"{self.url}/hook", "LAKE_PING_URL": f"{self.url}/ping"}

    def receive(self, request):
        if request.target == "/ping":
            self.pings += 1
        else:
            self.messages.append(json.loads(request.body))
        return Answer(200)

    def kinds(self):
        return [event["kind"] for message in self.messages for event in message["events"]]
