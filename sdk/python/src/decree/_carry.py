"""How a transaction's id goes to another service, and its receipts come back."""

from typing import Any

from .errors import NoReceipt

TRANSACTION_HEADER = "Decree-Transaction"
RECEIPT_HEADER = "Decree-Receipt"


def split(text: str) -> list[str]:
    """A proxy or an HTTP library may join repeated headers with commas."""
    return [receipt for part in text.split(",") if (receipt := part.strip())]


def receipts_of(response: Any) -> list[str]:
    """Reads a response of httpx, requests, aiohttp, urllib3 or urllib. Only a 2xx has receipts."""
    status = response.status_code if hasattr(response, "status_code") else response.status
    if not 200 <= status < 300:
        return []
    values = [v for name, v in response.headers.items() if name.lower() == RECEIPT_HEADER.lower()]
    if receipts := split(",".join(values)):
        return receipts
    raise NoReceipt(
        f"the service answered {status} without a {RECEIPT_HEADER}, so it has not joined the "
        "transaction; does it have Decree's middleware?"
    )
