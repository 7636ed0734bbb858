"""Read requests' bodies, within limits of memory and time that no number of stalled clients can exceed."""

import asyncio
from dataclasses import dataclass, field

from aiohttp import web

MAX_BODY_BYTES = 24 * 2**20  # two 1920x1080 views
MAX_HELD_BYTES = 4 * MAX_BODY_BYTES  # of all unfinished uploads together
MAX_UPLOAD_S = 30.0  # the largest body takes 20 s at 10 Mbit/s


@dataclass(eq=False)
class Upload:
    pieces: list[bytes] = field(default_factory=list)
    size_bytes: int = 0
    is_dropped: bool = False


class UploadReader:
    """When memory runs short, the upload that has been quiet for longest is dropped. So a stalled one blocks nobody."""

    def __init__(self) -> None:
        self._uploads: list[Upload] = []  # the quietest first

    @property
    def held_bytes(self) -> int:
        return sum(upload.size_bytes for upload in self._uploads)

    async def read(self, request: web.Request) -> bytes:
        _check_size(request.content_length or 0)  # before any of it is read
        upload = Upload()
        try:
            await asyncio.wait_for(self._receive(request, upload), MAX_UPLOAD_S)
            return b"".join(upload.pieces)
        except asyncio.TimeoutError:
            advice = f"The body took over {MAX_UPLOAD_S:g} s to arrive. Check the link, or send smaller images."
            raise web.HTTPRequestTimeout(text=advice) from None
        except (OSError, web.RequestPayloadError):
            raise web.HTTPBadRequest(text="The body was cut off. Send it again.") from None
        finally:
            self._drop(upload)

    async def _receive(self, request: web.Request, upload: Upload) -> None:
        async for piece in request.content.iter_any():
            if upload.is_dropped:
                raise web.HTTPServiceUnavailable(text="Too many bodies are arriving at once. Send it again.")
            _check_size(upload.size_bytes + len(piece))
            if upload.pieces:
                self._uploads.remove(upload)
            self._uploads.append(upload)
            upload.pieces.append(piece)
            upload.size_bytes += len(piece)
            while self.held_bytes > MAX_HELD_BYTES:
                self._drop(self._uploads[0])

    def _drop(self, upload: Upload) -> None:
        if upload.pieces:
            self._uploads.remove(upload)
        upload.pieces.clear()
        upload.is_dropped = True


def _check_size(size_bytes: int) -> None:
    if size_bytes > MAX_BODY_BYTES:
        advice = f"The body has {size_bytes} bytes or more, and may have {MAX_BODY_BYTES}. Send smaller images."
        raise web.HTTPRequestEntityTooLarge(MAX_BODY_BYTES, size_bytes, text=advice)
