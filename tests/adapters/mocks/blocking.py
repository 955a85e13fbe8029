"""The providers that answer a paid request with its result. Each lists its own wording of the usual faults."""

import time

from tests.adapters.mocks.media import FILES, MP4, PCM, PNG, WAV, b64
from tests.adapters.mocks.server import KEY, MockServer, Reply, route

NAMED = '{"name": "A fox."}'
_EXTENSIONS = {
    "audio/mpeg": ".mp3",
    "video/mp4": ".mp4",
    "image/png": ".png",
    "image/jpeg": ".jpg",
    "image/webp": ".webp",
    "audio/wav": ".wav",
}


class FileServer(MockServer):
    @route("GET", r"/files/(.+)", "download", public=True)
    def file(self, request, name):
        return Reply(FILES[name])

    def link(self, name):
        return f"{self.origin}/files/{name}"


def openai_error(status, code, message, param=None):
    return Reply({"error": {"message": message, "type": "invalid_request_error", "param": param, "code": code}}, status)


def completion(content, finish="stop", **message):
    choice = {"index": 0, "finish_reason": finish, "message": {"role": "assistant", "content": content, **message}}
    usage = {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10}
    body = {"id": "c1", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice], "usage": usage}
    return Reply(body, headers={"x-request-id": "req-1"})


def message(text, **fields):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content} | fields


def response(*output, status="completed", **fields):
    usage = {"input_tokens": 7, "output_tokens": 3, "total_tokens": 10}
    head = {"id": "resp_1", "object": "response", "created_at": 1, "model": "m", "status": status}
    return Reply(head | {"output": output, "usage": usage} | fields)


class OpenAIMock(FileServer):
    prefix = "/v1"
    bad_key = openai_error(401, "invalid_api_key", "Incorrect API key provided.")
    no_credit = openai_error(429, "insufficient_quota", "You exceeded your current quota.")
    unknown_model = openai_error(400, "invalid_value", "The model 'nope' does not exist.", "model")
    busy = openai_error(429, "rate_limit_exceeded", "Rate limit reached.")
    invalid_input = openai_error(400, "invalid_value", "Invalid size.", "size")
    refused = openai_error(400, "content_policy_violation", "Rejected by the safety system.")
    empty = Reply({"created": 1, "data": []})

    @route("POST", "/v1/chat/completions", "order")
    def chat(self, request):
        return completion(NAMED if "response_format" in request.json else "A fox.")

    @route("POST", "/v1/responses", "order")
    def respond(self, request):
        if request.json.get("background"):
            return response(status="queued")
        return response(message(NAMED if "text" in request.json else "A fox."))

    @route("GET", "/v1/responses/resp_1", "poll")
    def retrieve(self, request):
        return response(message("A fox."))

    @route("POST", "/v1/responses/resp_1/cancel", "cancel")
    def cancel(self, request):
        return response(status="cancelled")

    @route("POST", "/v1/images/generations", "order")
    def generate(self, request):
        return self._images(request.json)

    @route("POST", "/v1/images/edits", "order")
    def edit(self, request):
        return self._bad_upload(request.form, "image", "image[]", "mask") or self._images(request.form)

    @route("POST", "/v1/audio/speech", "order")
    def speech(self, request):
        if "voice" not in request.json:
            return openai_error(400, "missing_required_parameter", "Missing voice.", "voice")
        return Reply(PCM if request.json.get("response_format") == "pcm" else WAV)

    @route("POST", "/v1/audio/transcriptions", "order")
    def transcription(self, request):
        form, body = request.form, {"text": "Fox tea."}
        if form.get("response_format") == ["verbose_json"]:
            if form["model"][0].startswith("gpt-"):
                return openai_error(400, "unsupported_value", "Use json with this model.", "response_format")
            scores = dict.fromkeys(("avg_logprob", "compression_ratio", "no_speech_prob", "temperature"), 0.0)
            segment = {"id": 0, "seek": 0, "start": 0.0, "end": 0.9, "text": " Fox tea.", "tokens": [1], **scores}
            body |= {"language": "english", "duration": 1.0, "segments": [segment]}
            if "word" in form.get("timestamp_granularities[]", []):
                body["words"] = [{"word": "Fox", "start": 0.0, "end": 0.4}, {"word": "tea", "start": 0.5, "end": 0.9}]
        return self._bad_upload(form, "file") or Reply(body)

    def _images(self, fields):
        if "response_format" in fields:
            return openai_error(400, "unknown_parameter", "Unknown parameter: 'response_format'.", "response_format")
        return Reply({"created": 1, "data": [{"b64_json": b64(PNG)}]}, headers={"x-request-id": "req-1"})

    def _bad_upload(self, form, *names):
        for part in (part for name in names for part in form.get(name, [])):
            if part.type not in _EXTENSIONS or not part.filename.endswith(_EXTENSIONS[part.type]):
                return openai_error(400, "unsupported_file_mimetype", f"Unsupported file: {part.type}.", names[0])
        return None


def gemini_error(code, status, message, *details):
    return Reply({"error": {"code": code, "message": message, "status": status, "details": details}}, code)


def candidate(*parts, finish="STOP"):
    usage = {"promptTokenCount": 7, "candidatesTokenCount": 2, "thoughtsTokenCount": 1, "totalTokenCount": 10}
    answer = {"content": {"role": "model", "parts": parts}, "finishReason": finish}
    return Reply({"candidates": [answer], "usageMetadata": usage, "responseId": "req-1"})


def inline(data, mime):
    return {"inlineData": {"mimeType": mime, "data": b64(data)}}


class GeminiMock(MockServer):
    prefix = "/v1beta"
    auth = "x-goog-api-key", KEY
    bad_key = gemini_error(400, "INVALID_ARGUMENT", "API key not valid.", {"reason": "API_KEY_INVALID"})
    no_credit = gemini_error(
        429, "RESOURCE_EXHAUSTED", "Quota exceeded.", {"violations": [{"quotaId": "GenerateRequestsPerDayPerProject"}]}
    )
    unknown_model = gemini_error(404, "NOT_FOUND", "models/nope is not found for API version v1beta.")
    busy = gemini_error(429, "RESOURCE_EXHAUSTED", "You exceeded your current quota, please check your plan.")
    invalid_input = gemini_error(400, "INVALID_ARGUMENT", "Unsupported aspect ratio.")
    refused = Reply({"candidates": [{"finishReason": "IMAGE_SAFETY"}]})
    empty = candidate({"text": "I would rather not."})

    @route("POST", r"/v1beta/models/[^/]+:generateContent", "order")
    def generate(self, request):
        wanted = request.json.get("generationConfig", {}).get("responseModalities")
        if wanted == ["AUDIO"]:
            return candidate(inline(PCM, "audio/L16;codec=pcm;rate=24000"))
        thought = {"text": "Hmm. ", "thought": True}
        text = NAMED if request.json.get("generationConfig", {}).get("responseMimeType") else "A fox."
        return candidate(thought, inline(PNG, "image/png") if wanted == ["IMAGE"] else {"text": text})

    @route("POST", "/v1beta/interactions", "order")
    def interact(self, request):
        return Reply({"id": "job-1", "status": "in_progress"})

    @route("GET", "/v1beta/interactions/job-1", "poll")
    def interaction(self, request):
        clip = {"type": "video", "mime_type": "video/mp4", "uri": f"{self.url}/files/clip-1:download?alt=media"}
        return Reply({"id": "job-1", "status": "completed", "steps": [{"type": "model_output", "content": [clip]}]})

    @route("POST", "/v1beta/interactions/job-1/cancel", "cancel")
    def cancel(self, request):
        return Reply({"id": "job-1", "status": "cancelled"})

    @route("GET", "/v1beta/files/clip-1", "file")
    def file(self, request):
        return Reply({"name": "files/clip-1", "state": "ACTIVE"})

    @route("GET", "/v1beta/files/clip-1:download", "download")
    def download(self, request):
        return Reply(MP4)


def elevenlabs_error(code, status, message):
    return Reply({"detail": {"status": status, "message": message}}, code)


class ElevenLabsMock(MockServer):
    prefix = "/v1"
    auth = "xi-api-key", KEY
    bad_key = elevenlabs_error(401, "invalid_api_key", "Invalid API key.")
    no_credit = elevenlabs_error(401, "quota_exceeded", "This request exceeds your quota.")
    unknown_model = elevenlabs_error(400, "model_not_found", "A model with that ID does not exist.")
    busy = elevenlabs_error(429, "too_many_concurrent_requests", "Too many at once.")
    invalid_input = elevenlabs_error(400, "max_character_limit_exceeded", "The text is too long.")
    refused = elevenlabs_error(403, "content_policy_violation", "Not allowed.")  # a guess: none is documented
    empty = Reply({"audio_base64": "", "alignment": None})

    @route("POST", r"/v1/text-to-speech/[^/]+/with-timestamps", "order")
    def speech(self, request):
        text = request.json["text"]
        alignment = {
            "characters": list(text),
            "character_start_times_seconds": [index / 10 for index in range(len(text))],
            "character_end_times_seconds": [(index + 1) / 10 for index in range(len(text))],
        }
        audio = PCM if request.query.get("output_format", "").startswith(("pcm", "ulaw")) else WAV
        body = {"audio_base64": b64(audio), "alignment": alignment, "normalized_alignment": None}
        number = len(self.seen("order"))
        item = {"history_item_id": f"item-{number}", "request_id": f"req-{number}", "date_unix": int(time.time())}
        item |= {"voice_id": request.path.split("/")[3], "model_id": request.json.get("model_id"), "text": text}
        item |= {"alignments": {"alignment": alignment, "normalized_alignment": alignment}, "state": "created"}
        item |= {"character_count_change_from": 0, "character_count_change_to": len(text), "content_type": "audio/wav"}
        self.accepted.append(item | {"settings": request.json.get("voice_settings")})
        return Reply(body, headers={"request-id": item["request_id"]})

    @route("GET", "/v1/history", "list")
    def history(self, request):
        query = request.query
        items = [it for it in self.accepted if it["voice_id"] == query["voice_id"]]
        ids = [None, *(it["history_item_id"] for it in reversed(items))]
        items, more = self.page(items, ids.index(query.get("start_after_history_item_id")))
        last = items[-1]["history_item_id"] if items else None
        return Reply({"history": items, "last_history_item_id": last, "has_more": bool(more)})

    @route("GET", "/v1/history/([^/]+)(/audio)?", "history")
    def history_item(self, request, id, is_audio):
        (item,) = [it for it in self.accepted if it["history_item_id"] == id]
        return Reply(WAV if is_audio else item)

    @route("POST", "/v1/(?:music|sound-generation)", "order")
    def sound(self, request):
        return Reply(PCM if request.query.get("output_format", "").startswith("pcm") else WAV)

    @route("POST", "/v1/speech-to-text", "order")
    def transcript(self, request):
        texts = ["Fox", " ", "tea.", " ", "Yes"]
        words = [
            {"text": text, "start": at, "end": at + 1, "type": "spacing" if text == " " else "word", "logprob": 0}
            for at, text in enumerate(texts)
        ]
        facts = {"language_code": "eng", "language_probability": 1, "audio_duration_secs": 5}
        return Reply({"text": "".join(texts), "words": words, **facts})
