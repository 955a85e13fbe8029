"""Content Credentials: signing a finished file as AI-generated. Needs the `c2pa` extra."""

import asyncio
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any, Literal, NamedTuple

from orchestral_core import AssetLike, InputError, MediaStore, OrchestralError, StoredAsset, needs_extra

with needs_extra("c2pa"):
    import c2pa

__all__ = ["C2paSigner"]

_AI_GENERATED = "http://cv.iptc.org/newscodes/digitalsourcetype/trainedAlgorithmicMedia"
_AI_COMPOSITE = "http://cv.iptc.org/newscodes/digitalsourcetype/compositeWithTrainedAlgorithmicMedia"
_SETTINGS = {
    # A thumbnail would publish an ingredient, such as a customer's photo.
    "builder": {"thumbnail": {"enabled": False}},
    # An ingredient's bytes must not make us fetch a URL.
    "verify": {"remote_manifest_fetch": False, "ocsp_fetch": False},
}


class _Ingredient(NamedTuple):
    path: Path
    mime: str
    title: str


class C2paSigner:
    """Signs stored pictures, videos and audio as AI-generated, using your certificate.

    `certificate` is the PEM chain, starting with the signing certificate, and `private_key` is its PEM key in PKCS #8
    format. Without a `timestamp_url`, nothing leaves the machine, but signatures become invalid when the certificate
    expires.

    Signing produces different bytes each time. Sign after a job has ended, and do not pass a signed file to a paid
    step, because that step would be paid for again on every run.
    """

    def __init__(
        self,
        media: MediaStore,
        *,
        certificate: bytes | str,
        private_key: bytes | str,
        algorithm: Literal["es256", "es384", "es512", "ps256", "ps384", "ps512", "ed25519"] = "es256",
        timestamp_url: str | None = None,
    ) -> None:
        self.media = media
        pems = (pem.encode() if isinstance(pem, str) else pem for pem in (certificate, private_key))
        self._info = c2pa.C2paSignerInfo(algorithm, *pems, timestamp_url)
        try:
            c2pa.Signer.from_info(self._info).close()
        except c2pa.C2paError:  # its message may quote the key
            message = f"the certificate or the key cannot be read. Pass PEM text, with a PKCS #8 key for {algorithm}."
            raise InputError(message, code="SIGNING_FAILED") from None

    async def sign(
        self, asset_id: str, *, models: Iterable[str] = (), ingredients: Iterable[AssetLike] = ()
    ) -> StoredAsset:
        """Return a signed copy of an asset, stating that AI made it with these `models` from these `ingredients`.

        An ingredient is named by its `label`, if it has one, and its `model` is added to `models`. Existing credentials
        of the asset and its ingredients are preserved. Nothing else about the job, such as a prompt, is written.
        """
        if isinstance(models, str):
            raise InputError(f"models must be a list, such as [{models!r}].")
        parts = list({part.asset_id: part for part in ingredients if part.asset_id != asset_id}.values())
        named = list(dict.fromkeys(filter(None, [*models, *(getattr(part, "model", None) for part in parts)])))
        async with AsyncExitStack() as held:

            async def fetch(asset_id: str, title: str | None = None) -> _Ingredient:
                stored = await self.media.stat(asset_id)
                path = await held.enter_async_context(self.media.local_path(asset_id))
                return _Ingredient(path, stored.mime, title or stored.modality)

            source = await fetch(asset_id)
            if source.mime not in c2pa.Builder.get_supported_mime_types():
                message = f"{source.mime} cannot be signed. Convert it to PNG, JPEG, WebP, MP4, MP3, M4A or WAV."
                raise InputError(message, code="SIGNING_FAILED")
            files = [await fetch(part.asset_id, getattr(part, "label", None)) for part in parts]
            result = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="orchestral-c2pa-")), "signed")
            try:
                await asyncio.to_thread(self._sign, source, files, named, result)
            except c2pa.C2paError as error:
                message = f"signing failed: {error}. Check the certificate chain, its key and the files."
                raise OrchestralError(message, code="SIGNING_FAILED") from error
            return await self.media.put(result)

    def _sign(self, source: _Ingredient, parts: Sequence[_Ingredient], models: Sequence[str], result: Path) -> None:
        with c2pa.Context.from_dict(_SETTINGS) as context, source.path.open("rb") as file:
            earlier = c2pa.Reader.try_create(source.mime, file, None, context)
            if earlier is not None:
                earlier.close()
            manifest = _manifest(models, len(parts), is_signed=earlier is not None)
            with c2pa.Builder(manifest, context=context) as builder, c2pa.Signer.from_info(self._info) as signer:
                labelled = {f"part-{index}": part for index, part in enumerate(parts)}
                for label, part in (labelled if earlier is None else {"parent": source, **labelled}).items():
                    relationship = "parentOf" if label == "parent" else "componentOf"
                    with part.path.open("rb") as stream:
                        description = {"title": part.title, "relationship": relationship, "label": label}
                        builder.add_ingredient(description, part.mime, stream)
                file.seek(0)
                with result.open("w+b") as output:
                    builder.sign(signer, source.mime, file, output)


def _manifest(models: Sequence[str], parts: int, *, is_signed: bool) -> dict[str, Any]:
    """The first action creates the file or, if it has credentials already, opens it."""
    kind = {"digitalSourceType": _AI_COMPOSITE if parts else _AI_GENERATED}
    opened = {"action": "c2pa.opened", "parameters": {"ingredientIds": ["parent"]}}
    actions: list[dict[str, Any]] = [opened if is_signed else {"action": "c2pa.created"}]
    actions[0] |= kind
    for model in models:
        actions.append({"action": "c2pa.edited", "softwareAgent": {"name": model}, "digitalSourceType": _AI_GENERATED})
    actions += [{"action": "c2pa.placed", "parameters": {"ingredientIds": [f"part-{n}"]}} for n in range(parts)]
    return {
        "claim_generator_info": [{"name": "orchestral-python"}],
        "assertions": [{"label": "c2pa.actions", "data": {"actions": actions}}],
    }
