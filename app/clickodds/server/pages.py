"""The dashboard and the API's manual: files of the package, which need no internet."""

from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.staticfiles import StaticFiles

PAGES = {"/": "index.html", "/docs": "docs.html"}
HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self' data:; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",  # Or a browser would mix the files of two versions.
}


class Files(StaticFiles):
    def file_response(self, *arguments: Any, **options: Any) -> Response:
        response = super().file_response(*arguments, **options)
        response.headers.update(HEADERS)
        return response


def mount(api: FastAPI) -> None:
    files = Files(directory=Path(__file__).with_name("static"))

    async def page(request: Request) -> Response:
        return await files.get_response(PAGES[request.scope["route"].path], request.scope)

    for path in PAGES:
        api.add_api_route(path, page, methods=["GET", "HEAD"], include_in_schema=False)
    api.mount("/static", files)
