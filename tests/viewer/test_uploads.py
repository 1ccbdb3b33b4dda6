"""What the live page's routes keep, refuse and clean up."""

import asyncio
import base64
import json
import socket
import sys
from contextlib import suppress
from pathlib import Path

import httpx2
import pytest
from browsing import QUESTION, SIZE, until
from fastapi import FastAPI
from running import marked

from vps import Agent
from vps.images import open_picture, shelf
from vps.serving import traffic
from vps.serving.chat import chat_router
from vps.serving.pages import live_router
from vps.serving.pages.live import UPLOAD_BYTES

linux = pytest.mark.skipif(sys.platform != "linux", reason="counts open files in /proc")


@pytest.fixture
def client(served, model):
    with httpx2.Client(base_url=f"{served.url}/page", timeout=60) as client:
        yield client


def upload(client, content):
    return f"pictures/{client.post('uploads', content=content).raise_for_status().json()['key']}"


def nameless_files(served):
    count = 0
    for link in Path(f"/proc/{served.process.pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            count += str(link.readlink()).endswith("(deleted)")
    return count


def start_upload(served, length):
    connection = socket.create_connection(("127.0.0.1", httpx2.URL(served.url).port))
    head = f"POST /page/uploads HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n"
    connection.sendall(head.encode())
    return connection


@linux
def test_only_the_latest_pictures_are_kept_and_nothing_is_left(served, client):
    before = nameless_files(served)
    pictures = [upload(client, marked(number)) for number in range(shelf.MOST_PICTURES + 3)]
    statuses = [client.get(picture).status_code for picture in pictures]
    assert statuses == [404] * 3 + [204] * shelf.MOST_PICTURES
    for picture in pictures:
        client.delete(picture)
    assert client.post("uploads", content=b"no picture").status_code == 400
    until(lambda: nameless_files(served) <= before)


@linux
def test_uploads_in_progress_are_few_and_a_broken_one_leaves_nothing(served, client):
    before = nameless_files(served)
    stalled = [start_upload(served, 1000) for _ in range(4)]
    until(lambda: nameless_files(served) == before + 4)
    assert client.post("uploads", content=marked(0)).status_code == 429
    for connection in stalled:
        connection.close()
    until(lambda: nameless_files(served) == before)


@pytest.mark.parametrize("path", ["/page/uploads", "/v1/chat/completions"])
async def test_a_body_that_stalls_is_given_up(monkeypatch, model, path):
    async def stalling():
        yield b"{"
        await asyncio.sleep(5)

    monkeypatch.setattr(traffic, "SILENT_SECONDS", 0.05)
    app = FastAPI()
    for router in (chat_router, live_router):
        app.include_router(router(Agent(model.server.model), traffic.Admission(1)))
    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app)) as client:
        response = await client.post(f"http://localhost{path}", content=stalling())
    assert response.status_code == 408


def test_sizes_are_limited_before_a_body_is_read(served, client):
    with start_upload(served, UPLOAD_BYTES + 1) as connection:
        assert b" 413 " in connection.recv(100)
    picture = upload(client, marked(0))
    assert client.post(f"{picture}/questions", json={"question": "?" * 2**21}).status_code == 413


def test_a_crop_is_byte_for_byte_what_the_model_was_sent(client, model, site):
    picture = upload(client, site.read_bytes())
    lines = client.post(f"{picture}/questions", json={"question": QUESTION}).text.splitlines()
    views = [
        view
        for line in map(json.loads, lines)
        for turn in filter(None, line["turns"])
        for step in turn["steps"]
        for view in step["views"] + [tile["view"] for tile in step["tiles"]]
    ]
    paths = {
        "{}/1/{},{},{},{}/{},{}.jpg".format(picture, *view["region"]["box"], *view["size"])
        for view in views + json.loads(lines[-1])["overviews"]
    }
    urls = {url for seen in model.server.seen for url in seen.image_urls}
    assert len(paths) == 1 + 16 + 1
    assert {client.get(path).content for path in paths} == {
        base64.b64decode(url.partition(",")[2]) for url in urls
    }


@pytest.mark.parametrize(
    ("view", "status"),
    [
        (f"1/0,0,{SIZE[0]},{SIZE[1]}/64,40", 200),
        (f"1/0,0,{SIZE[0] + 1},10/10,10", 404),
        ("1/-1,0,10,10/10,10", 404),
        ("1/20,20,10,10/10,10", 404),
        ("2/0,0,10,10/10,10", 404),
        ("1/0,0,10,10/0,10", 400),
        ("1/0,0,10,10/70000,1", 400),
        ("1/0,0,10,10/9000,9000", 400),
        ("1/0,0,10,x/10,10", 400),
    ],
)
def test_a_view_must_lie_in_the_picture_and_be_of_a_sane_size(client, site, view, status):
    assert client.get(f"{upload(client, site.read_bytes())}/{view}.jpg").status_code == status


def test_searches_are_admitted_and_one_that_is_left_frees_its_place(client, model):
    model.handler = lambda seen: asyncio.sleep(60)
    address, body = f"{upload(client, marked(0))}/questions", {"question": QUESTION}
    with client.stream("POST", address, json=body), client.stream("POST", address, json=body):
        until(lambda: model.server.in_flight == 2)
        assert client.post(address, json=body).status_code == 429
    until(lambda: model.server.in_flight == 0)
    model.handler = lambda seen: "Answer: red"
    until(lambda: '"answer":"red"' in client.post(address, json=body).text)


async def test_an_idle_picture_is_closed_but_never_one_in_use(monkeypatch, tmp_path):
    monkeypatch.setattr(shelf, "IDLE_SECONDS", 0.02)
    pictures = shelf.Shelf(lambda key: open_picture(marked(0)))
    async with pictures.use("idle") as idle:
        pass
    async with pictures.use("busy"):
        pass
    async with pictures.use("busy") as busy:
        await asyncio.sleep(0.1)
        pictures.drop("busy")
        assert await busy.save(tmp_path)
    for picture in (idle, busy):
        with pytest.raises(ValueError, match="closed"):
            await picture.save(tmp_path)
