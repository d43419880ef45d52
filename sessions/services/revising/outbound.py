"""Calls of our own, from a worker, to an address that the operator set."""

import asyncio

import aiohttp

from sessions.services.live import upstreams


class CallFailed(Exception):
    pass


def post(url: str, headers: dict[str, str], body: bytes, timeout: float) -> bytes:
    try:
        return asyncio.run(_post(url, headers | {"content-type": "application/json"}, body, timeout))
    except TimeoutError:
        raise CallFailed(f"no answer within {timeout:g} seconds") from None
    except aiohttp.ClientError as error:
        raise CallFailed(f"it could not be reached ({type(error).__name__})") from None


async def _post(url: str, headers: dict[str, str], body: bytes, timeout: float) -> bytes:
    async with (
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(timeout)) as http,
        http.post(
            url, data=body, headers=headers, proxy=upstreams.proxy_for(url), ssl=upstreams.tls(), allow_redirects=False
        ) as response,
    ):
        if response.status >= 300:
            raise CallFailed(f"it answered {response.status}")  # the body may repeat our key or the transcript
        return await response.read()
