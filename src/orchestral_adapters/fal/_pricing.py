"""Computing what fal charged: a result's billable units times the endpoint's unit price."""

import time
from contextlib import suppress

from orchestral_core import OrchestralError

from ..http import Call

_KEEP_SECONDS = 3600.0
_RETRY_SECONDS = 60.0


class UnitPrice:
    """An endpoint's price for one unit, looked up when first needed and again after an hour."""

    def __init__(self, api_url: str) -> None:
        self._api_url = api_url
        self._usd: float | None = None
        self._expires = 0.0

    async def of(self, call: Call, stated_units: str) -> float | None:
        """Return the cost of these units, or `None` if it is unknown. A failed lookup never fails the call."""
        try:
            units = float(stated_units)
        except ValueError:
            return None
        if units and time.monotonic() >= self._expires:
            usd = await self._look_up(call)
            self._usd, self._expires = usd, time.monotonic() + (_RETRY_SECONDS if usd is None else _KEEP_SECONDS)
        if not units:
            return 0.0
        return None if self._usd is None else round(units * self._usd, 10)

    async def _look_up(self, call: Call) -> float | None:
        with suppress(OrchestralError, LookupError, TypeError, ValueError):
            url, query = f"{self._api_url}/v1/models/pricing", {"endpoint_id": call.model_id}
            for price in (await call.request("GET", url, params=query, accept=lambda _: True)).json()["prices"]:
                if price["endpoint_id"] == call.model_id and price["currency"].upper() == "USD":
                    return float(price["unit_price"])
        return None
