"""A paid image service with monthly credits, on the fakes. In this folder: uvicorn paid_service:app

CUSTOMERS is JSON such as {"ada": {"token": "...", "credits": 20}}. WEBHOOK_URL and WEBHOOK_SECRET name your receiver.
"""

import json
import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from orchestral_adapters.fake import fake_models
from orchestral_core import Policy, SpendLimit, SpendRow
from orchestral_hosts.web import create_router
from orchestral_patterns import atomic_patterns
from orchestral_runtime import InlineRuntime, Webhook
from orchestral_runtime.sqlite import SqliteJobStore

CUSTOMERS = json.loads(os.environ["CUSTOMERS"])
credits = SpendLimit(lambda name: CUSTOMERS[name]["credits"], per="session", period="month")
safety_net = SpendLimit(500.00, period="day")

runtime = InlineRuntime(
    store=SqliteJobStore("state/jobs.db"),
    models=fake_models(cost=0.04),
    patterns=atomic_patterns(),
    policy=Policy(prices={"fake": 0.04}, spend_limits=[credits, safety_net], concurrency={"fake": 8}, outage_wait=600),
    webhook=Webhook(os.environ["WEBHOOK_URL"], os.environ["WEBHOOK_SECRET"]),
    ask_user="park",
)


async def customer(given: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> str:
    for name, account in CUSTOMERS.items():
        if secrets.compare_digest(account["token"].encode(), given.credentials.encode()):
            return str(name)
    raise HTTPException(401)


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    async with runtime:
        yield


app = FastAPI(lifespan=lifespan)
app.include_router(create_router(runtime, session=customer), prefix="/api")


@app.get("/usage")
async def usage(name: Annotated[str, Depends(customer)]) -> list[SpendRow]:
    return await runtime.spend_report(["day"], since=datetime.now(UTC).date().replace(day=1), session_id=name)
