"""A mock of the Hub's HTTP API on loopback, with the endpoints that `huggingface_hub` calls."""

import base64
import hashlib
import json
import re
from collections import defaultdict
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKEN = "hf_test"
READ_ONLY_TOKEN = "hf_read_only"
_COMMIT_HASH = "a" * 40


@dataclass
class MockRepository:
    private: bool
    commits: list = field(default_factory=list)  # each maps file names to contents

    @property
    def files(self):
        return {name: content for commit in self.commits for name, content in commit.items()}


class MockHubServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _HubRequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories = {}  # by repository ID
        self.is_quota_exceeded = False  # if set, every commit fails
        self.failures = []  # (path pattern, status, headers): each fails one request; status None drops the connection
        self.lfs_chunk_size = None  # if set, weights go through Git LFS, in parts if they are larger than this
        self.lfs_parts = defaultdict(dict)  # by SHA-256, then by part number
        self.lfs_objects = {}  # by SHA-256, once verified

    def serve_forever(self, poll_interval=0.01):  # `shutdown` blocks for up to one interval
        super().serve_forever(poll_interval)


class _HubRequestHandler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self._inject_failure():
            return
        if self.path.startswith("/lfs/complete/"):  # a presigned URL, which needs no token
            self._complete_multipart_upload(**json.loads(body))
        elif self._reject_without_write_access():
            return
        elif self.path.endswith(".git/info/lfs/objects/batch"):
            objects = [{**entry, "actions": self._get_lfs_actions(**entry)} for entry in json.loads(body)["objects"]]
            self._send_response(200, {"objects": objects})
        elif self.path == "/lfs/verify":
            self._verify_lfs_object(json.loads(body)["oid"])
        elif self.path == "/api/repos/create":
            self._create_repository(json.loads(body))
        elif "/preupload/" in self.path:
            self._send_response(
                200, {"files": [self._get_upload_mode(file["path"]) for file in json.loads(body)["files"]]}
            )
        elif match := re.fullmatch("/api/models/(.+)/commit/main", self.path):
            self._create_commit(match[1], map(json.loads, body.splitlines()))
        else:
            self._send_response(200 if self.path == "/api/validate-yaml" else 404, {})

    def do_PUT(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if not self._inject_failure():
            oid, part_number = self.path.split("/")[-2:]
            self.server.lfs_parts[oid][int(part_number)] = body
            self._send_response(200, {}, ETag=hashlib.sha1(body).hexdigest())

    def do_GET(self):
        if self._inject_failure() or (self.path.endswith("/auth-check/write") and self._reject_without_write_access()):
            return None
        repo_id, subpath = re.match(r"(?:/api/models)?/([^/]+/[^/?]+)([^?]*)", self.path).groups()
        repository = self.server.repositories.get(repo_id)
        is_download = repository and "/resolve/" in subpath
        if is_download and (content := repository.files.get(subpath.split("/", 3)[3])) is not None:
            return self._send_response(200, content, ETag=f'"{hashlib.sha1(content).hexdigest()}"')
        if repository and not subpath.startswith(("/resolve/", "/tree/")):
            siblings = [{"rfilename": path} for path in repository.files]
            return self._send_response(
                200, {"id": repo_id, "private": repository.private, "sha": _COMMIT_HASH, "siblings": siblings}
            )
        if repository and re.fullmatch(r"/tree/\w+", subpath):
            return self._send_response(
                200, [{"type": "file", "path": path, "size": 1, "oid": _COMMIT_HASH} for path in repository.files]
            )
        return self._send_response(404, {}, **{"X-Error-Code": "EntryNotFound" if repository else "RepoNotFound"})

    do_HEAD = do_GET

    def _create_repository(self, request):
        repo_id = f"{request['organization']}/{request['name']}"
        status = 409 if repo_id in self.server.repositories else 200
        is_private = request.get("private") or request.get("visibility") == "private"
        self.server.repositories.setdefault(repo_id, MockRepository(is_private))
        self._send_response(status, {"url": f"{self.server.url}/{repo_id}"})

    def _get_upload_mode(self, path):
        is_lfs = self.server.lfs_chunk_size and path.endswith(".safetensors")
        return {"path": path, "uploadMode": "lfs" if is_lfs else "regular", "shouldIgnore": False}

    def _create_commit(self, repo_id, operations):
        server = self.server
        if server.is_quota_exceeded:
            self._send_response(400, {"error": "The storage quota is exceeded"})
            return
        files = [operation["value"] for operation in operations if operation["key"] in ("file", "lfsFile")]
        contents = {
            file["path"]: server.lfs_objects[file["oid"]] if "oid" in file else base64.b64decode(file["content"])
            for file in files
        }
        server.repositories[repo_id].commits.append(contents)
        self._send_response(
            200, {"commitUrl": f"{server.url}/{repo_id}/commit/{_COMMIT_HASH}", "commitOid": _COMMIT_HASH}
        )

    def _complete_multipart_upload(self, oid, parts):
        expected_parts = [
            {"partNumber": number, "etag": hashlib.sha1(content).hexdigest()}
            for number, content in self.server.lfs_parts[oid].items()
        ]
        self._send_response(200 if parts == expected_parts else 400, {})

    def _verify_lfs_object(self, oid):
        content = b"".join(part for _, part in sorted(self.server.lfs_parts[oid].items()))
        if hashlib.sha256(content).hexdigest() != oid:
            self._send_response(422, {"error": "The object does not match its SHA-256"})
            return
        self.server.lfs_objects[oid] = content
        self._send_response(200, {})

    def _get_lfs_actions(self, oid, size):
        url, chunk_size = f"{self.server.url}/lfs", self.server.lfs_chunk_size
        upload = {"href": f"{url}/parts/{oid}/1"}
        if size > chunk_size:
            part_urls = {str(number): f"{url}/parts/{oid}/{number}" for number in range(1, -(-size // chunk_size) + 1)}
            upload = {"href": f"{url}/complete/{oid}", "header": {"chunk_size": str(chunk_size), **part_urls}}
        return {"upload": upload, "verify": {"href": f"{url}/verify"}}

    def _inject_failure(self):
        failure = next((failure for failure in self.server.failures if re.search(failure[0], self.path)), None)
        if failure:
            self.server.failures.remove(failure)
            _, status, headers = failure
            if status:
                self._send_response(status, {"error": f"Injected failure {status}"}, **headers)
        return bool(failure)

    def _reject_without_write_access(self):
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        if token == READ_ONLY_TOKEN:
            self._send_response(403, {"error": "The token is read-only"})
        elif token != TOKEN:
            self._send_response(401, {"error": "Invalid credentials"})
        return token != TOKEN

    def _send_response(self, status, content, **headers):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        default_headers = {
            "Content-Length": len(content),
            "Content-Type": "application/json",
            "X-Repo-Commit": _COMMIT_HASH,
        }
        for name, value in {**default_headers, **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content * (self.command != "HEAD"))
