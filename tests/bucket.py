"""A stand-in for Cloud Storage on loopback: as much of its two APIs as our libraries use.

The libraries keep their defaults. Only their addresses and their token are replaced.
"""

import base64
import contextlib
import email
import http.server
import itertools
import json
import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

import google.auth
import google_crc32c
import grpc
from gcsfs.extended_gcsfs import ExtendedGcsFileSystem
from google.api_core import grpc_helpers, grpc_helpers_async
from google.cloud import storage_control_v2 as control
from google.oauth2.credentials import Credentials
from google.protobuf.empty_pb2 import Empty

NOW, TOKEN = "2025-01-01T00:00:00.000Z", "stand-in"
CALLS = "GetStorageLayout", "GetFolder", "CreateFolder", "DeleteFolder", "ListFolders"


class Storage:
    """With a hierarchical namespace, a folder is made by its first object and outlives its last."""

    def __init__(self, is_hierarchical=False):
        self.objects, self.uploads, self.generations = {}, {}, itertools.count(1)
        self.is_hierarchical, self.folders, self.askers = is_hierarchical, set(), set()
        self.metadata, self.downloads = {}, []

    def make_folders(self, name):
        if self.is_hierarchical:
            self.folders |= {name[: slash.end()] for slash in re.finditer("/", name)}

    def control(self, call, request, context):
        """The Storage Control API, which is gRPC."""
        path = request.parent if call in ("CreateFolder", "ListFolders") else request.name
        _, _, _, bucket, *rest = path.split("/", 5)
        root = f"projects/_/buckets/{bucket}/folders/"
        if bucket != "bucket":
            codes = grpc.StatusCode
            context.abort(codes.PERMISSION_DENIED if bucket == "private" else codes.NOT_FOUND, "")
        if call == "GetStorageLayout":
            self.askers.add("gcsfs" if "gcsfs" in str(context.invocation_metadata()) else "orbax")
            namespace = {"enabled": self.is_hierarchical}
            return control.StorageLayout(location_type="region", hierarchical_namespace=namespace)
        if call == "ListFolders":
            names = sorted(x for x in self.folders if x.startswith(request.prefix))
            return control.ListFoldersResponse(folders=[{"name": root + x} for x in names])
        name = (rest[1] if rest else request.folder_id).rstrip("/") + "/"
        if call == "CreateFolder":
            if name in self.folders:
                context.abort(grpc.StatusCode.ALREADY_EXISTS, name)
            self.make_folders(name)
        elif name not in self.folders:
            context.abort(grpc.StatusCode.NOT_FOUND, name)
        elif call == "DeleteFolder":
            if any(x.startswith(name) for x in [*self.objects, *self.folders - {name}]):
                context.abort(grpc.StatusCode.FAILED_PRECONDITION, "The folder is not empty.")
            self.folders.remove(name)
            return Empty()
        return control.Folder(name=root + name)

    def put(self, name, content, metadata=None):
        self.make_folders(name)
        self.metadata[name] = {"metadata": metadata} if metadata else {}
        self.objects[name] = content, next(self.generations)
        return self.describe(name)

    def describe(self, name):
        content, generation = self.objects[name]
        crc = base64.b64encode(google_crc32c.Checksum(content).digest()).decode()
        facts = {"size": len(content), "generation": generation, "metageneration": 1, "crc32c": crc}
        fixed = {"kind": "storage#object", "bucket": "bucket", "updated": NOW, "timeCreated": NOW}
        fixed |= self.metadata.get(name, {})
        return {"name": name, **fixed, **{key: str(value) for key, value in facts.items()}}

    def answer(self, method, url, headers, body):
        """The status, the content, and any headers."""
        query = dict(parse_qsl(urlsplit(url).query))
        route = re.search(
            r"/b/([^/]+)(/o)?/?([^/]*)(?:/(\w+)To(?:/b/\w+)?/o/(.+))?", urlsplit(url).path
        )
        # Google's own clients send no token to a stand-in.
        if headers["Authorization"] != f"Bearer {TOKEN}" and "gcsfs" in str(headers):
            return 401, {"error": {"code": 401, "message": "Anonymous caller."}}
        if route and route[1] == "private":
            return 403, {"error": {"code": 403, "message": "The caller has no access."}}
        if not route or route[1] != "bucket":
            return 404, {"error": {"code": 404, "message": "The bucket does not exist."}}
        if not route[2]:
            return 200, {"kind": "storage#bucket", "name": "bucket"}
        name, metadata = unquote(route[3]) or query.get("name"), None
        if query.get("uploadType") == "multipart":
            name, metadata, body = unpack(headers, body)
        generation = str(self.objects.get(name, (b"", 0))[1])
        if query.get("ifGenerationMatch", generation) != generation:
            return 412, {"error": {"code": 412, "message": "Precondition failed."}}
        if url.startswith("/upload"):
            return self.upload(name, query, headers, body, metadata)
        if not name:
            return 200, self.list(query)
        if name not in self.objects:
            return 404, {"error": {"code": 404, "message": "No such object."}}
        content = self.objects[name][0]
        if method == "DELETE":
            del self.objects[name]
            return 204, b""
        if route[4] == "move":
            return 200, self.put(unquote(route[5]), self.objects.pop(name)[0])
        if route[4]:
            return 200, {"done": True, "resource": self.put(unquote(route[5]), content)}
        if query.get("ifGenerationNotMatch") == generation:
            return 304, b""
        if query.get("alt") != "media":
            return 200, self.describe(name)
        self.downloads.append(name)
        facts = {"x-goog-generation": generation, "x-goog-stored-content-length": len(content)}
        if not (span := re.fullmatch(r"bytes=(\d*)-(\d*)", headers.get("Range", ""))):
            return 200, content, facts
        first = int(span[1]) if span[1] else max(len(content) - int(span[2]), 0)
        part = content[first : int(span[2]) + 1 if span[1] and span[2] else None]
        facts["Content-Range"] = f"bytes {first}-{first + len(part) - 1}/{len(content)}"
        return 206, part, facts

    def list(self, query):
        prefix, items, folders = query.get("prefix", ""), [], set()
        has_folders = query.get("includeFoldersAsPrefixes", "").lower() == "true"
        for name in sorted([*self.objects, *(self.folders - {prefix} if has_folders else ())]):
            inside = query.get("startOffset", "") <= name < query.get("endOffset", "\uffff")
            if inside and name.startswith(prefix):
                head, slash, _ = name[len(prefix) :].partition("/")
                if slash and query.get("delimiter"):
                    folders.add(f"{prefix}{head}/")
                else:
                    items.append(self.describe(name))
        return {"kind": "storage#objects", "items": items, "prefixes": sorted(folders)}

    def upload(self, name, query, headers, body, metadata):
        if upload := query.get("upload_id"):
            self.uploads[upload][1] += body
            total = headers.get("Content-Range", "/0").rpartition("/")[2]
            if total == "*" or len(self.uploads[upload][1]) < int(total):
                return 308, b"", {"Range": f"bytes=0-{len(self.uploads[upload][1]) - 1}"}
            return 200, self.put(*self.uploads.pop(upload))
        if query["uploadType"] == "resumable":
            upload = str(next(self.generations))
            about = json.loads(body or "{}")
            self.uploads[upload] = [name or about["name"], b"", about.get("metadata")]
            address = f"http://{headers['Host']}/upload/storage/v1/b/bucket/o?upload_id={upload}"
            return 200, {}, {"Location": address}
        return 200, self.put(name, body, metadata)


def unpack(headers, body):
    """The name, the metadata and the content in a multipart upload."""
    message = f"Content-Type: {headers['Content-Type']}\r\n\r\n".encode() + body
    boundary = email.message_from_bytes(message).get_boundary().encode()
    parts = body.split(b"--" + boundary)[1:3]
    about, body = (re.split(rb"\r?\n\r?\n", part, maxsplit=1)[1] for part in parts)
    facts = json.loads(about)
    return facts["name"], facts.get("metadata"), body[: -2 if about.endswith(b"\r\n") else -1]


def redirect(patch):
    """For what no variable moves: the gRPC address, which would be Google's, and the token."""
    address = os.environ["STAND_IN_CONTROL"]

    def async_channel(*_, interceptors=None, options=None, **__):
        return grpc.aio.insecure_channel(address, options, interceptors=interceptors)

    patch(grpc_helpers, "create_channel", lambda *_, **__: grpc.insecure_channel(address))
    patch(grpc_helpers_async, "create_channel", async_channel)
    patch(ExtendedGcsFileSystem, "_serves_control_api", lambda _: True)  # As it takes Google to.
    # Last, since without credentials no library opens a channel. These have no address to renew at.
    patch(google.auth, "default", lambda *_, **__: (Credentials(TOKEN), "project"))


@contextlib.contextmanager
def serving(storage):
    """Gives the environment that points every client here, and none at Google."""
    lock = threading.Lock()

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version, wbufsize = "HTTP/1.1", 2**20

        def respond(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with lock:
                status, content, *more = storage.answer(self.command, self.path, self.headers, body)
            headers = more[0] if more else {}
            if isinstance(content, dict):
                content, headers["Content-Type"] = json.dumps(content).encode(), "application/json"
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(content)}).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content)

        def handle_expect_100(self):
            super().handle_expect_100()
            self.wfile.flush()
            return True

        def log_message(self, *_):
            pass

        do_GET = do_POST = do_PUT = do_DELETE = respond

    class Server(http.server.ThreadingHTTPServer):
        request_queue_size = 256

    def handler(call):
        def respond(request, context):
            with lock:
                return storage.control(call, request, context)

        def serialize(x):
            return b"" if isinstance(x, Empty) else type(x).serialize(x)

        request = getattr(control, f"{call}Request")
        return grpc.unary_unary_rpc_method_handler(respond, request.deserialize, serialize)

    methods, service = (
        {call: handler(call) for call in CALLS},
        "google.storage.control.v2.StorageControl",
    )
    rpc = grpc.server(
        ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler(service, methods)]
    )
    control_port, tests = rpc.add_insecure_port("127.0.0.1:0"), Path(__file__).parent
    rpc.start()
    paths = tests / "bucket_site", tests, *filter(None, [os.environ.get("PYTHONPATH")])
    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"127.0.0.1:{server.server_port}"
        yield {
            "STORAGE_EMULATOR_HOST": f"http://{address}",
            "CLOUD_STORAGE_EMULATOR_ENDPOINT": f"http://{address}",
            "TENSORSTORE_GCS_HTTP_URL": f"http://{address}",
            "STAND_IN_CONTROL": f"127.0.0.1:{control_port}",
            "PYTHONPATH": os.pathsep.join(map(str, paths)),
            "GOOGLE_AUTH_TOKEN_FOR_TESTING": TOKEN,
            "GOOGLE_APPLICATION_CREDENTIALS": "/nonexistent",
            "GCE_METADATA_ROOT": address,
            "GCE_METADATA_HOST": address,
            "GCE_METADATA_IP": address,
        }
        server.shutdown()
    rpc.stop(None)


@contextlib.contextmanager
def for_test(monkeypatch, request):
    """An empty storage, of the kind that the test's parameter names, with its address set."""
    storage = Storage(is_hierarchical=getattr(request, "param", "") == "hierarchical")
    with serving(storage) as environment:
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        yield storage
