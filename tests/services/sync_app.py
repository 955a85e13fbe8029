"""A Django site and a Celery app that share one `BlockingRuntime`. Both keep their files in the current folder."""

import os
import sys
import time
from pathlib import Path

from celery import Celery
from celery.signals import worker_process_shutdown
from django.conf import settings
from django.core.management import execute_from_command_line
from django.http import JsonResponse
from django.urls import path

from orchestral_core import JobSpec, model
from orchestral_patterns import atomic_patterns
from orchestral_runtime import BlockingRuntime, InlineRuntime
from orchestral_runtime.sqlite import SqliteJobStore


def note(file, line):
    with open(file, "a") as log:
        print(line, file=log)


@model("acme:write", "text-generation")
def write(input, ctx):
    note("bill", input.prompt)
    time.sleep(0.5)
    note("served", input.prompt)
    return input.prompt.upper()


client = BlockingRuntime(InlineRuntime(models=[write], patterns=atomic_patterns(), store=SqliteJobStore("jobs.db")))
client.list_jobs()  # so that the worker's children are forked from a process that has used it


def spec(prompt):
    return JobSpec(pattern_id="text-generation", input={"prompt": prompt})


urlpatterns = [
    path("start/<prompt>", lambda request, prompt: JsonResponse({"id": client.start_job(spec(prompt)).id})),
    path("jobs/<id>", lambda request, id: JsonResponse({"output": client.wait_job(id).output})),
]

Path("queue").mkdir(exist_ok=True)
app = Celery(broker="filesystem://")
app.conf.broker_transport_options = {"data_folder_in": "queue", "data_folder_out": "queue", "polling_interval": 0.1}
worker_process_shutdown.connect(lambda **_: client.close(), weak=False)


@app.task(name="shout", bind=True)
def shout(task, prompt):
    """It is retried once while its job is in flight, and once when that is done."""
    job = client.submit_job(spec(prompt)) if task.request.retries else client.start_job(spec(prompt))
    note("tries", f"{os.getpid()} {job.id}")
    if task.request.retries < 2:
        raise task.retry(countdown=0)
    note("result", job.output["text"])


if __name__ == "__main__":
    if sys.argv[1] == "send":
        shout.delay(sys.argv[2])
    else:
        settings.configure(ROOT_URLCONF=__name__, SECRET_KEY="test", ALLOWED_HOSTS=["127.0.0.1"])
        execute_from_command_line()
