"""The providers that queue work. A job runs for as long as `running` is true, and then gives `output`."""

import json
from datetime import UTC, datetime
from urllib.parse import urlencode

from tests.adapters.mocks.blocking import FileServer
from tests.adapters.mocks.server import KEY, Reply, route


class QueueMock(FileServer):
    def __init__(self):
        super().__init__()
        self.running = False
        self.cancelled = set()
        self.uploads = {}
        self.schema = None
        """The JSON Schema of every model's input. Without one, the routes that publish it are not found."""
        self.gives("out.png")

    def document(self, path, name):
        """As both providers publish it: the request's body is a reference, and so is each of `$defs`."""
        schemas = {name: self.schema, **self.schema.get("$defs", {})}
        body = {"content": {"application/json": {"schema": {"$ref": f"#/components/schemas/{name}"}}}}
        document = {"paths": {path: {"post": {"requestBody": body}}}, "components": {"schemas": schemas}}
        return json.loads(json.dumps(document).replace("#/$defs/", "#/components/schemas/"))

    def new_id(self):
        return f"job-{len(self.seen('order'))}"


def now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def is_since(time, start):
    return datetime.fromisoformat(time) >= datetime.fromisoformat(start)


def fal_outcome(status, detail):
    return Reply({"detail": detail}, status, {"x-fal-request-id": "job-1"})


class FalMock(QueueMock):
    auth = "authorization", f"Key {KEY}"
    bad_key = Reply({"detail": "No user found for Key ID and Secret"}, 401)
    no_credit = Reply({"detail": "User is locked. Reason: Exhausted balance."}, 403)
    unknown_model = Reply({"detail": "Application 'nope' not found"}, 404)
    busy = Reply({"detail": "Too many requests"}, 429)
    invalid_input = fal_outcome(422, [{"loc": ["body", "prompt"], "msg": "too long", "type": "string_too_long"}])
    refused = fal_outcome(422, [{"loc": ["body", "prompt"], "msg": "flagged", "type": "content_policy_violation"}])
    failed = fal_outcome(500, "The runner crashed")
    empty = Reply({"images": []})
    outcome_stage = "result"

    def gives(self, name):
        file = {"url": self.link(name)}
        self.output = {"out.wav": {"audio": file}, "out.mp4": {"video": file}}.get(name, {"images": [file]})

    @route("POST", r"/(?!storage/|bucket/)([^/]+/[^/]+)(?:/.+)?", "order")
    def submit(self, request, app):
        url = f"{self.origin}/{app}/requests/{self.new_id()}"
        urls = {"response_url": url, "status_url": f"{url}/status", "cancel_url": f"{url}/cancel"}
        listed = {"endpoint_id": request.path[1:], "sent_at": now(), "json_input": request.json}
        self.accepted.append({"request_id": self.new_id(), **listed})
        return Reply({"request_id": self.new_id(), "status": "IN_QUEUE", "queue_position": 0, **urls})

    @route("GET", "/v1/models/requests/by-endpoint", "list")
    def listing(self, request):
        query = request.query
        ended = [] if self.running else self.accepted
        items = [
            it for it in ended if it["endpoint_id"] == query["endpoint_id"] and is_since(it["sent_at"], query["start"])
        ]
        items, cursor = self.page(items, query.get("cursor"))
        items = [it if query.get("expand") == "payloads" else it | {"json_input": None} for it in items]
        return Reply({"items": items, "next_cursor": cursor, "has_more": bool(cursor)})

    @route("GET", r"/[^/]+/[^/]+/requests/([^/]+)/status", "poll")
    def status(self, request, id):
        if self.running and id not in self.cancelled:
            return Reply({"status": "IN_PROGRESS", "logs": None}, 202)
        return Reply({"status": "COMPLETED", "logs": None, "metrics": {"inference_time": 1.0}})

    @route("GET", r"/[^/]+/[^/]+/requests/([^/]+)", "result")
    def result(self, request, id):
        return fal_outcome(400, "Request was cancelled") if id in self.cancelled else Reply(self.output)

    @route("PUT", r"/[^/]+/[^/]+/requests/([^/]+)/cancel", "cancel")
    def cancel(self, request, id):
        self.cancelled.add(id)
        return Reply({"status": "CANCELLATION_REQUESTED"}, 202)

    @route("GET", "/api/openapi/queue/openapi.json", "schema")
    def openapi(self, request):
        return Reply(self.document(f"/{request.query['endpoint_id']}", "DrawInput")) if self.schema else Reply(b"", 404)

    @route("GET", "/v1/models/pricing", "price")
    def pricing(self, request):
        price = {"endpoint_id": request.query["endpoint_id"], "unit_price": 0.025, "unit": "image", "currency": "USD"}
        return Reply({"prices": [price], "next_cursor": None, "has_more": False})

    @route("POST", "/bucket/.+/complete", "complete", public=True)
    def complete(self, request):
        return Reply()

    @route("POST", "/storage/upload/initiate(?:-multipart)?", "upload")
    def initiate(self, request):
        url = f"{self.origin}/bucket/{request.json['file_name']}"
        return Reply({"upload_url": f"{url}?signature=1", "file_url": url})

    @route("PUT", "/bucket/(.+)", "put", public=True)
    def put(self, request, name):
        self.uploads[f"{self.origin}/bucket/{name}"] = request.body
        return Reply({"etag": f"tag of {name}"})


def problem(status, title, detail):
    return Reply({"title": title, "detail": detail, "status": status}, status)


def prediction(status, id="job-1", code=200, **fields):
    unset = dict.fromkeys(("input", "output", "logs", "error", "metrics", "created_at", "started_at", "completed_at"))
    return Reply({"id": id, "model": "acme/draw", "version": "v1", "status": status, "urls": {}} | unset | fields, code)


class ReplicateMock(QueueMock):
    prefix = "/v1"
    bad_key = problem(401, "Unauthenticated", "You did not pass a valid authentication token")
    no_credit = problem(402, "Insufficient credit", "You have insufficient credit to run this model.")
    unknown_model = problem(422, "Invalid version or not permitted", "The specified version does not exist")
    busy = problem(429, "Too many requests", "Request was throttled.")
    invalid_input = problem(422, "Input validation failed", "- input.width: Must be less than or equal to 1440")
    refused = prediction("failed", error="The input or output was flagged as sensitive. (E005)")
    failed = prediction("failed", error="The runner crashed (E1001)")
    empty = prediction("succeeded", output=[])
    outcome_stage = "poll"

    def gives(self, name):
        self.output = [self.link(name)] if name == "out.png" else self.link(name)

    @route("POST", r"/v1/(?:(?:models|deployments)/[^/]+/[^/]+/)?predictions", "order")
    def submit(self, request):
        kind, _, name = request.path.removeprefix("/v1/").removesuffix("/predictions").partition("/")
        listed = {"models": {"model": name}, "deployments": {"deployment": name}}.get(kind, {})
        kept = {key: value for key, value in request.json["input"].items() if "data:" not in json.dumps(value)}
        listed |= {"version": request.json.get("version", "hidden"), "input": kept, "created_at": now()}
        self.accepted.append(prediction("starting", self.new_id(), **listed).body)
        return prediction("starting", self.new_id(), 201)

    @route("GET", "/v1/predictions", "list")
    def listing(self, request):
        query = request.query
        items = [
            it for it in self.accepted if is_since(it["created_at"], query.get("created_after", "2000-01-01T00:00Z"))
        ]
        items, cursor = self.page(items, query.get("cursor"))
        following = cursor and f"{self.url}/predictions?{urlencode(query | {'cursor': cursor})}"
        return Reply({"results": items, "next": following, "previous": None})

    @route("GET", r"/v1/predictions/([^/]+)", "poll")
    def status(self, request, id):
        if id in self.cancelled:
            return prediction("canceled", id)
        return prediction("processing", id) if self.running else prediction("succeeded", id, output=self.output)

    @route("POST", r"/v1/predictions/([^/]+)/cancel", "cancel")
    def cancel(self, request, id):
        self.cancelled.add(id)
        return prediction("canceled", id)

    @route("GET", r"/v1/models/[^/]+/[^/]+(/versions/[^/]+)?", "schema")
    def model(self, request, is_version):
        if not self.schema:
            return problem(404, "Not found", "The requested resource could not be found.")
        version = {"id": "v1", "openapi_schema": self.document("/predictions", "Input")}
        return Reply(version if is_version else {"latest_version": version})

    @route("GET", r"/v1/deployments/[^/]+/[^/]+", "schema")
    def deployment(self, request):
        return Reply({"current_release": {"number": 1, "model": "acme/draw", "version": "v7"}})

    @route("POST", "/v1/files", "upload")
    def upload(self, request):
        (part,) = request.form["content"]
        url = f"{self.url}/files/{part.filename}"
        self.uploads[url] = part.data
        facts = {"name": part.filename, "content_type": part.type, "size": len(part.data), "etag": "e"}
        rest = {"checksums": {}, "metadata": {}, "created_at": "now", "expires_at": None}
        return Reply({"id": "file-1", "urls": {"get": url}, **facts, **rest}, 201)
