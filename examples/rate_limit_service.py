"""Over 100 requests in a minute, refused inside a web service.

The service pushes each request into a job, which answers at once with that client's count for the last minute.
"""

from collections import Counter
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

from panewise import PROCESSING_TIME, Trailing, agg, read

counter = read(time=PROCESSING_TIME).key_by("client").window(Trailing("1m")).aggregate(n=agg.count()).start()


class Service(BaseHTTPRequestHandler):
    def do_GET(self):
        [request] = counter.push(client=self.headers["X-Api-Key"])
        self.send_response_only(429 if request["n"] > 100 else 200)
        self.end_headers()


def call(server, client):
    connection = HTTPConnection(*server.server_address)
    connection.request("GET", "/", headers={"X-Api-Key": client})
    with connection.getresponse() as response:
        return response.status


with ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
    Thread(target=server.serve_forever, daemon=True).start()
    for client, calls in [("greedy", 120), ("modest", 5)]:
        print(client, dict(Counter(call(server, client) for _ in range(calls))))
    server.shutdown()
