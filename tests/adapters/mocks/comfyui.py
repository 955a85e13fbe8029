"""A ComfyUI server that knows the nodes EmptyImage, LoadImage and SaveImage. Prompts wait while `running` is true."""

import io

from PIL import Image

from tests.adapters.mocks.media import picture
from tests.adapters.mocks.server import MockServer, Reply, route


class ComfyUIMock(MockServer):
    auth = "authorization", None

    def __init__(self):
        super().__init__()
        self.running = False
        self.queue, self.history, self.files = {}, {}, {}

    @route("GET", "/prompt", "ping")
    def ping(self, request):
        return Reply({"exec_info": {"queue_remaining": len(self.queue)}})

    @route("POST", "/prompt", "order")
    def submit(self, request):
        id, graph = request.json["prompt_id"], request.json["prompt"]
        for node_id, node in graph.items():
            if node["inputs"].get("width", 1) < 1:
                errors = [{"message": "Value 0 smaller than min of 1", "details": "width"}]
                node_errors = {node_id: {"class_type": node["class_type"], "errors": errors}}
                return Reply(
                    {"error": {"message": "Prompt outputs failed validation"}, "node_errors": node_errors}, 400
                )
        self.queue[id] = graph
        return Reply({"prompt_id": id, "number": 0, "node_errors": {}})

    @route("GET", "/queue", "queue")
    def list_queue(self, request):
        while self.queue and not self.running:
            self._execute(*self.queue.popitem())
        items = [[0, id, graph, {}, []] for id, graph in self.queue.items()]
        return Reply({"queue_running": items[:1], "queue_pending": items[1:]})

    @route("POST", "/queue", "dequeue")
    def dequeue(self, request):
        for id in set(request.json["delete"]) & set(list(self.queue)[1:]):
            del self.queue[id]
        return Reply()

    @route("POST", "/interrupt", "interrupt")
    def interrupt(self, request):
        self.queue.pop(id := request.json["prompt_id"])
        self.history[id] = {
            "outputs": {},
            "status": {"status_str": "error", "messages": [["execution_interrupted", {}]]},
        }
        return Reply()

    @route("GET", "/history/(.+)", "poll")
    def entry(self, request, id):
        return Reply({id: self.history[id]} if id in self.history else {})

    @route("POST", "/upload/image", "upload")
    def upload(self, request):
        (part,) = request.form["image"]
        self.files[f"renamed {part.filename}"] = part.data
        return Reply({"name": f"renamed {part.filename}", "subfolder": "", "type": "input"})

    @route("GET", "/view", "download")
    def view(self, request):
        return Reply(self.files[request.query["filename"]])

    def _execute(self, id, graph):
        outputs = {}
        for node_id, node in graph.items():
            if node["class_type"] == "SaveImage":
                inputs, name = graph[node["inputs"]["images"][0]]["inputs"], f"{id} & {node_id}.png"
                self.files[name] = self.files.get(inputs.get("image")) or picture(
                    size=(inputs["width"], inputs["height"])
                )
                try:
                    Image.open(io.BytesIO(self.files[name]))
                except OSError as error:
                    said = {"node_id": "1", "node_type": "LoadImage", "exception_message": str(error)}
                    status = {"status_str": "error", "messages": [["execution_error", said]]}
                    self.history[id] = {"outputs": {}, "status": status}
                    return
                outputs[node_id] = {"images": [{"filename": name, "subfolder": "", "type": "output"}]}
        self.history[id] = {"outputs": outputs, "status": {"status_str": "success", "messages": []}}
