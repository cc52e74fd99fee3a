"""An S3 store on loopback, which is moto in a process of its own, with faults to order."""

import json
import os
import re
import secrets
import subprocess
import sys
import threading
from collections import defaultdict
from contextlib import contextmanager
from http.client import HTTPConnection

_ERROR = b"<Error><Code>%s</Code><Message>an injected fault</Message></Error>"
_REFUSALS = {
    "error": ("500 Internal Server Error", b"InternalError"),
    "busy": ("503 Service Unavailable", b"SlowDown"),
    "denied": ("403 Forbidden", b"AccessDenied"),
}


def point_at(port):
    """Have this process, and those that it starts, use the store and no real credentials."""
    import fsspec.config

    endpoint = f"http://127.0.0.1:{port}"
    for name in ("AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_SESSION_TOKEN"):
        os.environ.pop(name, None)
    os.environ.update(
        AWS_ENDPOINT_URL=endpoint,
        AWS_ENDPOINT_URL_S3=endpoint,
        FSSPEC_S3_ENDPOINT_URL=endpoint,
        AWS_ACCESS_KEY_ID="dummy",
        AWS_SECRET_ACCESS_KEY="dummy",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        AWS_MAX_ATTEMPTS="1",  # so that botocore's own pauses don't hide or slow down ours
    )
    fsspec.config.conf["s3"] = {"endpoint_url": endpoint, "key": "dummy", "secret": "dummy"}


class Bucket:
    """A new, empty bucket. `bucket / "a.mdp"` is a URL, as text.

    Making or unpickling one points the process at the store, so a test's ranks can take it.
    """

    def __init__(self, port, name=None):
        self.port, self.name = port, name or f"b{secrets.token_hex(6)}"
        point_at(port)
        if name is None:
            self._ask("PUT", f"/{self.name}")

    def __reduce__(self):
        return Bucket, (self.port, self.name)

    def __str__(self):
        return f"s3://{self.name}"

    def __truediv__(self, key):
        return f"{self}/{key}"

    def _ask(self, method, path, body=None):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=120)
        connection.request(method, path, body)
        answer = connection.getresponse().read()
        connection.close()
        return answer

    def upload(self, source, key):
        """Copy a local file or folder into the bucket, and return its URL."""
        from meshdp.core.files import concurrently, located

        target = located(self / key)
        files = [x for x in source.rglob("*") if x.is_file()] if source.is_dir() else [source]
        puts = (lambda x=x: (target / x.relative_to(source)).copy_from(x) for x in files)
        concurrently(target, puts)
        return self / key

    def keys(self):
        from meshdp.core.files import located

        return located(str(self)).files()

    def fail(self, how=None, method="GET", key="", times=1, after=0):
        """Spoil the requests for each object whose key has a match of `key`; None stops that.

        `after` requests pass, and then `times` fail for each object and range. `how` is "error",
        "busy" or "denied"; "lost", an error for a request that took effect; "cut", a connection
        that closes early; or "short", a well-formed answer with half of the bytes.
        """
        fault = how and {"how": how, "method": method, "key": key, "times": times, "after": after}
        self._ask("POST", f"/-/{self.name}", json.dumps(fault))

    def requests(self):
        """Those since the last call, each as [method, key, bytes answered, fault or None]."""
        return json.loads(self._ask("GET", f"/-/{self.name}"))


@contextmanager
def running_store():
    """Yield the store's port. The server ends with this process, however that ends."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    environment = os.environ | {"AWS_EC2_METADATA_DISABLED": "true"}
    with subprocess.Popen([sys.executable, "-P", __file__], env=environment, **pipes) as server:
        try:
            yield int(server.stdout.readline())
        finally:
            server.kill()


class _Faulty:
    """moto's S3 as a WSGI application, one request at a time, as moto isn't thread-safe."""

    def __init__(self):
        from moto.moto_server.werkzeug_app import create_backend_app

        self.store, self.lock = create_backend_app("s3"), threading.Lock()
        self.faults, self.logs = {}, defaultdict(list)

    def __call__(self, environ, start_response):
        from werkzeug import Request, Response

        request = Request(environ)
        bucket, _, key = request.path[1:].partition("/")
        with self.lock:
            if bucket != "-":
                response = self._answer(request, bucket, key)
            elif request.method == "POST":
                self.faults[key], response = json.loads(request.get_data()), Response()
            else:
                response = Response(json.dumps(self.logs.pop(key, [])))
        return response(environ, start_response)

    def _fault(self, request, bucket, key):
        fault = self.faults.get(bucket)
        if not (fault and key and request.method == fault["method"]):
            return None
        if not re.search(fault["key"], key):
            return None
        fault["after"] -= 1
        if fault["after"] >= 0:
            return None
        counts = fault.setdefault("counts", defaultdict(int))
        counts[which := (key, request.query_string, request.headers.get("Range"))] += 1
        return fault["how"] if counts[which] <= fault["times"] else None

    def _answer(self, request, bucket, key):
        from werkzeug import Response

        how, body = self._fault(request, bucket, key), b""
        if how not in _REFUSALS:
            response = Response.from_app(self.store, request.environ, buffered=True)
            body = response.get_data()
        if how in (*_REFUSALS, "lost"):
            request.get_data() if how != "lost" else None
            status, code = _REFUSALS.get(how, _REFUSALS["error"])
            response = Response(_ERROR % code, status)
        elif how:
            response.set_data(body[: len(body) // 2])
            for name in [name for name, _ in response.headers if "checksum" in name.lower()]:
                del response.headers[name]
            if how == "cut":
                response.headers["Content-Length"] = len(body)
        self.logs[bucket].append([request.method, key, len(body) * bool(key), how])
        return response


def _serve():
    import logging

    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.CRITICAL)
    server = make_server("127.0.0.1", 0, _Faulty(), threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    _serve()
