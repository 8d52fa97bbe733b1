"""An imitation, on loopback, of one bucket behind Google Cloud Storage's JSON API."""

import json
import re
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from urllib.parse import parse_qsl, unquote, urlsplit


class Bucket(ThreadingHTTPServer):
    """It honours `ifGenerationMatch`, and has the service's limits at a smaller scale: listings
    come in pages, and an object cannot be written again within `write_interval` seconds.

    With `caches`, a download that names no generation gives what it gave before, as that of a
    public object may for an hour unless its metadata forbids that. A write of a key in
    `lost_replies` is done, but answered with 503.
    """

    request_queue_size = 256
    daemon_threads = True
    url = "gs://bucket"

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        endpoint = f"http://127.0.0.1:{self.server_port}"
        self.options = {"token": "anon", "project": "invented", "endpoint_url": endpoint}
        self.objects, self.lock, self.generations = {}, threading.Lock(), count(10**15)
        self.uncached = set()
        self.page, self.write_interval, self.written = 50, 0.01, {}
        self.caches, self.cached, self.lost_replies, self.refusals = False, {}, set(), 0

    def describe(self, key):
        data, generation = self.objects[key]
        when = "2024-01-01T00:00:00.000Z"
        about = {"name": key, "size": str(len(data)), "generation": str(generation)}
        return about | {"kind": "storage#object", "timeCreated": when, "updated": when}

    def put(self, key, data, query):
        generation = str(self.objects.get(key, (b"", 0))[1])
        if query.get("ifGenerationMatch", generation) != generation:
            self.refusals += 1
            return 412, {"error": {"code": 412, "message": "A pre-condition did not hold."}}
        if time.time() - self.written.get(key, 0) < self.write_interval:
            return 429, {"error": {"code": 429, "message": "The object is changed too often."}}
        self.objects[key], self.written[key] = (data, next(self.generations)), time.time()
        if key in self.lost_replies:
            self.lost_replies.remove(key)
            return 503, {"error": {"code": 503, "message": "Backend error."}}
        return 200, self.describe(key)

    def listing(self, query):
        prefix, folders = query.get("prefix", ""), "delimiter" in query
        names = set()
        for key in (key for key in self.objects if key.startswith(prefix)):
            head, slash, _ = key.removeprefix(prefix).partition("/")
            names.add(prefix + head + slash if folders else key)
        rest = sorted(name for name in names if name > query.get("pageToken", ""))
        page = rest[: min(self.page, int(query.get("maxResults", self.page)))]
        found = {
            "kind": "storage#objects",
            "items": [self.describe(name) for name in page if name in self.objects],
            "prefixes": [name for name in page if name not in self.objects],
        }
        return 200, found | ({"nextPageToken": page[-1]} if len(rest) > len(page) else {})

    def download(self, key, query, span):
        data, generation = self.objects[key]
        if query.get("generation", str(generation)) != str(generation):
            raise KeyError(key)
        if self.caches and key not in self.uncached and "generation" not in query:
            data = self.cached.setdefault(key, data)
        if not span:
            return 200, data
        first, last = span.removeprefix("bytes=").split("-")
        part = data[int(first) : int(last) + 1 if last else None]
        return (206, part) if part else (416, b"")

    def answer(self, method, path, query, headers, body):
        if path == "/upload/storage/v1/b/bucket/o" and query["uploadType"] == "multipart":
            boundary = re.search(r'boundary="?([^"]+)', headers["Content-Type"])[1].encode()
            about, data = (p.partition(b"\n\n")[2][:-1] for p in body.split(b"--" + boundary)[1:3])
            metadata = json.loads(about)
            if metadata.get("cacheControl") == "no-cache":
                self.uncached.add(metadata["name"])
            return self.put(metadata["name"], data, query)
        if path == "/storage/v1/b/bucket/o":
            return self.listing(query)
        if copy := re.fullmatch(r"/storage/v1/b/bucket/o/(.+)/rewriteTo/b/bucket/o/(.+)", path):
            status, about = self.put(unquote(copy[2]), self.objects[unquote(copy[1])][0], query)
            return status, {"done": True, "resource": about} if status == 200 else about
        key = unquote(path.partition("/storage/v1/b/bucket/o/")[2])
        if method == "DELETE":
            del self.objects[key]
            return 204, b""
        if query.get("alt") == "media":
            return self.download(key, query, headers["Range"])
        return 200, self.describe(key)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        address = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = (self.command, address.path, dict(parse_qsl(address.query)), self.headers, body)
        try:
            with self.server.lock:
                status, reply = self.server.answer(*request)
        except KeyError:
            status, reply = 404, {"error": {"code": 404, "message": "No such object."}}
        reply = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Length", len(reply))
            self.end_headers()
            self.wfile.write(reply)

    do_POST = do_DELETE = do_GET

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass


@contextmanager
def gcs_bucket():
    with Bucket() as bucket:
        threading.Thread(target=bucket.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield bucket
        finally:
            bucket.shutdown()
