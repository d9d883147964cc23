"""`round_robin.py HOST PORT URL,URL`: a router that hands each request to the next worker."""

import itertools
import os
import sys
from pathlib import Path

from aiohttp import ClientSession, web

host, port, urls = sys.argv[1:]
workers = itertools.cycle(urls.split(","))


async def forward(request):
    if session := request.headers.get("X-Session"):
        with Path(os.environ["SEEN"]).open("a") as seen:
            print(session, port, file=seen)
    url = (next(workers) if request.method == "POST" else urls.split(",")[0]) + request.path
    async with (
        ClientSession(headers={"User-Agent": request.headers["User-Agent"]}) as session,
        session.request(request.method, url, data=await request.read()) as up,
    ):
        response = web.StreamResponse(status=up.status, headers={"Content-Type": up.content_type})
        await response.prepare(request)
        async for chunk in up.content.iter_any():
            await response.write(chunk)
        return response


app = web.Application()
app.router.add_route("*", "/{path:.*}", forward)
web.run_app(app, host=host, port=int(port), print=None)
