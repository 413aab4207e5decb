"""Fetches a distribution's list of wheels from an index's simple API, in either its JSON or its HTML form."""

import asyncio
import json
import ssl
from html.parser import HTMLParser
from urllib.parse import urlsplit

import aiohttp

from ortmatrix.records.errors import FaultError
from ortmatrix.runtimes.install import trust

ATTEMPTS = 3
RETRY_SECONDS = 0.5
_ACCEPT = "application/vnd.pypi.simple.v1+json, text/html;q=0.1"


def wheels_at(page: str, what: str, fix: str) -> dict[str, bool]:
    """Map the name of each wheel on the page to whether it was yanked. `what` and `fix` go into errors."""
    try:
        files = _files(asyncio.run(_get(page)))
    except ssl.SSLCertVerificationError as error:
        refused = trust.refused_certificate(error)
        raise FaultError(f"Could not list the {what}: {refused}. {trust.CERTIFICATE_FIX}") from None
    except ConnectionError as error:
        raise FaultError(f"Could not list the {what}: {error}. {fix}") from None
    except (ValueError, KeyError, TypeError):
        raise FaultError(f"Could not list the {what}: the answer is not an index's. {fix}") from None
    if found := {name: yanked for name, yanked in files.items() if name.endswith(".whl")}:
        return found
    raise FaultError(f"Could not list the {what}: the index has no wheel. {fix}")


async def _get(page: str) -> str:
    """Fetch a page. Raises ConnectionError or a certificate's error: aiohttp's may quote a password."""
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=trust.client_context()),
        trust_env=True,
        timeout=aiohttp.ClientTimeout(total=60, connect=10),
        headers={"Accept": _ACCEPT},
    ) as web:
        for attempt in range(ATTEMPTS):
            await asyncio.sleep(attempt * RETRY_SECONDS)
            try:
                async with web.get(page) as response:
                    if response.ok:
                        return await response.text(errors="replace")
                    problem = f"HTTP {response.status}"
                    if response.status < 500 and response.status not in (408, 429):
                        break
            except aiohttp.ClientConnectorCertificateError as error:  # which is a ValueError too
                raise error.certificate_error from None
            except (ValueError, aiohttp.NonHttpUrlClientError):
                raise ConnectionError("the index's address is not an http or https URL") from None
            except aiohttp.ClientConnectorError as error:
                problem = f"no connection to {error.host} ({error.os_error.strerror or error.os_error})"
            except (aiohttp.ClientError, TimeoutError) as error:
                problem = f"no whole answer from {urlsplit(page).hostname} ({type(error).__name__})"
    raise ConnectionError(problem)


def _files(text: str) -> dict[str, bool]:
    if text.lstrip().startswith("{"):
        return {file["filename"]: bool(file.get("yanked")) for file in json.loads(text)["files"]}
    links = _Links()
    links.feed(text)
    return links.files


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.files: dict[str, bool] = {}
        self._yanked = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._yanked = "data-yanked" in dict(attrs)

    def handle_data(self, data: str) -> None:
        self.files[data.strip()] = self._yanked
