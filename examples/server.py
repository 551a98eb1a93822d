"""A threaded server loads a new model on request, and keeps the old ones in case of a rollback.

A client in the same program sends the requests, over loopback.

leakcheck report examples/server.py
leakcheck report examples/server.py --fixed
"""

import http.client
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import tensorflow as tf


class Registry:
    def __init__(self, most_versions):
        self.most_versions = most_versions
        self.versions = {}

    def reload(self):
        number = max(self.versions, default=0) + 1
        model = self.versions[number] = tf.Module()
        model.kernel = tf.Variable(tf.random.normal([256, 256]))
        if self.most_versions:
            self.versions.pop(number - self.most_versions, None)

    def predict(self):
        tf.ones([1, 256]) @ self.versions[max(self.versions)].kernel


REGISTRY = Registry(most_versions=2 if "--fixed" in sys.argv else None)
ROUTES = {"/reload": REGISTRY.reload, "/predict": REGISTRY.predict}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        ROUTES[self.path]()
        self.send_response(204)
        self.end_headers()

    def log_message(self, *arguments):
        pass


if __name__ == "__main__":
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for path in list(ROUTES) * 80:
            client = http.client.HTTPConnection(*server.server_address)
            client.request("POST", path)
            client.getresponse().close()
            time.sleep(0.01)
