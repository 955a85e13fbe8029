"""The batch routes. They are included in the main router, so its session and origin checks apply to them."""

import asyncio
import secrets
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import FileResponse, StreamingResponse

from orchestral_core import InputError, sniff_media

from ..batch import Batch, sheet_columns
from ._archive import zip_chunks
from ._batch_bodies import (
    BatchDetail,
    BatchList,
    BatchQuote,
    BatchWork,
    DecisionRequest,
    GridRow,
    QuestionMedia,
    RunRequest,
    UploadedFile,
    UploadedSheet,
)
from ._batch_folders import BatchFolders, check_file_name, is_file_name
from ._batch_review import BatchActivity, BatchReview
from ._bodies import AnswerRequest
from ._route import Route
from ._session_guard import SessionGuard
from ._uploads import UPLOAD_BODY, upload_of

_HEAD_BYTES = 4096


def batch_router(
    folders: BatchFolders,
    activity: BatchActivity,
    session_guard: Callable[..., Any],
    route_class: type[Route],
    max_upload_bytes: int,
) -> APIRouter:
    Guard = Annotated[SessionGuard, Depends(session_guard)]

    async def own_batch(batch_id: str, guard: Guard) -> BatchReview:
        return BatchReview(guard, folders.find(guard.session, batch_id), activity)

    OwnBatch = Annotated[BatchReview, Depends(own_batch)]
    router = APIRouter(prefix="/batches", route_class=route_class, lifespan=activity.lifespan)

    @router.get("")
    async def list_batches(guard: Guard) -> BatchList:
        """List the caller's batches that have been started."""
        started = [location for location in folders.of(guard.session) if Batch.exists(location.output)]
        batches = [BatchReview(guard, location, activity).info() for location in started]
        return BatchList(batches=batches, can_start=folders.root is not None)

    @router.post("", openapi_extra={"requestBody": UPLOAD_BODY})
    async def upload_sheet(name: str, request: Request, guard: Guard) -> UploadedSheet:
        """Upload a sheet for a new batch. The extension of `name` determines its format. Nothing runs yet."""
        uploads = folders.create(guard.session, name)
        try:
            await _save_upload(request, uploads / name, max_upload_bytes)
            return UploadedSheet(id=uploads.parent.name, columns=await asyncio.to_thread(sheet_columns, uploads / name))
        except BaseException:
            shutil.rmtree(uploads.parent, ignore_errors=True)
            raise

    @router.post("/{batch_id}/media", openapi_extra={"requestBody": UPLOAD_BODY})
    async def upload_batch_media(name: str, request: Request, batch: OwnBatch) -> UploadedFile:
        """Upload a media file that the sheet refers to. A sheet can refer only to files that were uploaded this way."""
        check_file_name(name)
        if batch.location.uploads is None or name == batch.location.name:
            raise InputError(
                "media can be added only to an uploaded sheet, and its name must differ from the sheet's.",
                code="UPLOAD_INVALID",
            )
        await _save_upload(request, batch.location.uploads / name, max_upload_bytes)
        return UploadedFile(name=name)

    @router.get("/{batch_id}")
    async def get_batch(batch: OwnBatch) -> BatchDetail:
        """Return the batch, with every row updated from its job."""
        return await batch.detail()

    @router.post("/{batch_id}/quote")
    async def quote_batch(work: BatchWork, batch: OwnBatch) -> BatchQuote:
        """Check the rows and price them. No model is called."""
        return await batch.quote(work)

    @router.post("/{batch_id}/run")
    async def run_batch(request: RunRequest, batch: OwnBatch) -> BatchDetail:
        """Start the work that was quoted, and return the batch immediately."""
        await batch.start(request)
        return await batch.detail()

    @router.post("/{batch_id}/stop")
    async def stop_batch(batch: OwnBatch) -> BatchDetail:
        """Stop starting new rows. Rows that are already running finish."""
        await batch.stop()
        return await batch.detail()

    @router.post("/{batch_id}/decisions")
    async def decide_rows(request: DecisionRequest, batch: OwnBatch) -> list[GridRow]:
        """Approve or reject finished rows, and return the updated rows."""
        return batch.decide(request)

    @router.post("/{batch_id}/answers")
    async def answer_row(request: AnswerRequest, batch: OwnBatch) -> BatchDetail:
        """Answer an open question of one of the rows."""
        await batch.answer(request.ask_id, request.answer)
        return await batch.detail()

    @router.get("/{batch_id}/question")
    async def get_question_media(ask_id: Annotated[str, Query(alias="askId")], batch: OwnBatch) -> QuestionMedia:
        """Return the media to show with an open question."""
        return await batch.question_media(ask_id)

    @router.get("/{batch_id}/files/{name}", response_class=Response)
    def download_result(name: str, batch: OwnBatch) -> Response:
        """Download a row's result file. Range requests are supported."""
        if not is_file_name(name) or not (path := batch.location.output / "files" / name).is_file():
            raise InputError(f"the batch has no file {name[:200]!r}.", code="ASSET_NOT_FOUND")
        with path.open("rb") as file:
            kind = sniff_media(file.read(_HEAD_BYTES))
        # The sandbox ensures that the file runs no script if it is opened in a tab.
        headers = {"Cache-Control": "private, no-cache", "Content-Security-Policy": "sandbox; default-src 'none'"}
        return FileResponse(path, headers=headers, media_type=kind.mime, filename=name)

    @router.get("/{batch_id}/archive", response_class=Response)
    async def download_approved(batch: OwnBatch) -> Response:
        """Download the files of the approved rows as one ZIP archive."""
        name = quote(f"{Path(batch.location.name).stem}-approved.zip", safe="", errors="replace")
        headers = {"Content-Disposition": f"attachment; filename*=utf-8''{name}"}
        return StreamingResponse(zip_chunks(batch.approved_files()), headers=headers, media_type="application/zip")

    return router


async def _save_upload(request: Request, path: Path, limit: int) -> None:
    """Save an upload atomically, so that an interrupted one replaces nothing."""
    draft = path.parent.with_name(f"{secrets.token_hex(6)}.part")
    try:
        with draft.open("xb") as file:
            async for chunk in upload_of(request, limit):
                await asyncio.to_thread(file.write, chunk)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
