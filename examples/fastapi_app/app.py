"""Media jobs in your own FastAPI app, on the fakes. In this folder: uvicorn app:app

Make a token for each user, and pass them as API_TOKENS='{"ada": "...", "bob": "..."}'.
"""

import json
import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Depends, FastAPI
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from orchestral_adapters.fake import fake_models
from orchestral_core import Policy
from orchestral_hosts.web import create_router
from orchestral_patterns import atomic_patterns
from orchestral_runtime import DirectoryMediaStore, InlineRuntime
from orchestral_runtime.sqlite import SqliteJobStore

TOKENS: dict[str, str] = json.loads(os.environ["API_TOKENS"])

runtime = InlineRuntime(
    store=SqliteJobStore("state/jobs.db"),
    media=DirectoryMediaStore("state/media"),
    models=fake_models(),
    patterns=atomic_patterns(),
    policy=Policy(budget=1.00, prices={"fake": 0.04}),
    ask_user="park",
)


async def current_user(given: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> str | None:
    """Your own sign-in goes here. The router answers `None` with a 401."""
    offered = given.credentials.encode()
    return next((user for user, token in TOKENS.items() if secrets.compare_digest(token.encode(), offered)), None)


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    async with runtime:
        yield


app = FastAPI(lifespan=lifespan)
app.include_router(create_router(runtime, session=current_user), prefix="/api")
