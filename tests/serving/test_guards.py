"""Each guard, against servers and files that the test sets up. No packet leaves loopback."""

import http.client
import json
import socket
from ipaddress import ip_address
from urllib.parse import urlsplit

import httpx2
import openai
import pytest
from running import environment, marked, user, vps_serve

from vps.errors import InputError
from vps.images import open_picture
from vps.images.inputs import download
from vps.serving.chat.public import PublicTransport, is_public

KEY = "the key of this test"


@pytest.fixture(scope="module")
def locked(_behind):
    with vps_serve("-m", _behind.server.model, "--max-body", 1, VPS_SERVE_KEY=KEY) as running:
        yield running


def status(running, path="/v1/models", method="GET", **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return httpx2.request(method, running.url + path, headers=headers).status_code


def test_it_listens_on_loopback(served):
    assert urlsplit(served.url).hostname == "127.0.0.1"


@pytest.mark.parametrize("key", [{}, {"VPS_SERVE_KEY": " "}])
def test_another_address_needs_a_key(cli, model, key):
    done = cli("serve", "--host", "0.0.0.0", "-m", model.server.model, env=environment(**key))
    assert done.returncode == 2
    assert "VPS_SERVE_KEY" in done.stderr


def test_a_port_in_use_is_one_line(cli, served, model):
    done = cli("serve", "--port", urlsplit(served.url).port, "-m", model.server.model)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "in use" in done.stderr


def test_the_key_is_asked_of_everything_but_the_health_check(locked, model):
    for wrong in ("other", KEY[:-1], KEY + "x"):
        with pytest.raises(openai.AuthenticationError):
            locked.client(api_key=wrong).models.list()
    assert [status(locked, path) for path in ("/", "/v1/models", "/health")] == [401, 401, 200]
    assert status(locked, authorization="Basic !") == 401
    assert httpx2.get(f"{locked.url}/v1/models", auth=("anyone", KEY)).status_code == 200
    assert status(locked, authorization=f"Bearer {KEY}", host="vps.example") == 200


def test_the_key_goes_no_further(locked, model):
    model.handler = lambda seen: "Hello."
    locked.client(api_key=KEY).chat.completions.create(model="vps", messages=[user("Hello")])
    assert KEY not in repr(model.server.seen) + locked.log.read_text()


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://pages.example"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
        {"sec_fetch_site": "cross-site", "sec_fetch_dest": "image"},
        {"sec_fetch_site": "same-site", "sec_fetch_dest": "iframe"},
        {"host": "rebound.example", "origin": "http://rebound.example"},
        {"host": "localhost.rebound.example"},
        {"host": "127.0.0.1.rebound.example"},
        {"host": "[oops"},
    ],
)
def test_a_page_from_another_origin_is_refused(served, headers):
    assert status(served, **headers) == 403
    for method in ("POST", "OPTIONS"):
        assert status(served, "/v1/chat/completions", method, **headers) == 403


def test_its_own_page_and_links_to_it_are_let_in(served):
    assert status(served, origin=served.url, sec_fetch_site="same-origin") == 200
    assert status(served, host="LocalHost:9000", origin="http://localhost:9000") == 200
    assert status(served, sec_fetch_site="cross-site", sec_fetch_dest="document") == 200
    headers = httpx2.get(f"{served.url}/v1/models").headers
    assert headers["cross-origin-resource-policy"] == "same-origin"
    assert "access-control-allow-origin" not in headers


def test_a_large_body_is_refused_before_it_is_sent(served):
    connection = http.client.HTTPConnection(urlsplit(served.url).netloc, timeout=10)
    connection.request("POST", "/v1/chat/completions", headers={"Content-Length": "100000001"})
    response = connection.getresponse()
    assert response.status == 413
    assert "100 MB" in json.load(response)["error"]["message"]


def test_a_body_without_a_length_is_cut_off_at_the_limit(locked):
    connection = http.client.HTTPConnection(urlsplit(locked.url).netloc, timeout=10)
    headers = {"Transfer-Encoding": "chunked", "Authorization": f"Bearer {KEY}"}
    connection.request("POST", "/v1/chat/completions", headers=headers)
    connection.send(b"100000\r\n" + b" " * 0x100000 + b"\r\n")  # and it never ends
    assert connection.getresponse().status == 413


def test_too_many_images_or_too_much_text(chat):
    with pytest.raises(openai.BadRequestError, match="at most 64 images"):
        chat(user("What?", *[marked(1)] * 65))
    with pytest.raises(openai.APIStatusError, match="limit of 8 MB"):
        chat(user("word " * 2_000_000))


@pytest.mark.parametrize("form", ["{}", "file://{}", "FILE:{}", "data:{}", " {}", "http:{}"])
def test_a_request_cannot_name_a_file(chat, model, tmp_path, form):
    (tmp_path / "private.png").write_bytes(marked(9))
    with pytest.raises(openai.BadRequestError, match="must be a base64 data: URL"):
        chat(user("What?", form.format(tmp_path / "private.png")))
    assert not model.server.seen


@pytest.mark.parametrize(
    "host", ["127.0.0.1", "localhost", "2130706433", "127.1", "[::ffff:127.0.0.1]", "a@127.0.0.1"]
)
def test_a_request_cannot_reach_a_private_server(chat, host):
    with socket.create_server(("127.0.0.1", 0)) as private:
        with pytest.raises(openai.BadRequestError, match="no public address"):
            chat(user("What?", f"http://{host}:{private.getsockname()[1]}/a.png"), timeout=10)
        private.setblocking(False)
        with pytest.raises(BlockingIOError):
            private.accept()


def test_which_addresses_are_public():
    private = """127.0.0.2 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.7.7 100.64.0.1 192.0.0.8
        198.18.0.1 224.0.0.1 255.255.255.255 :: ::1 fe80::1 fec0::1 fd00::1 ff02::1 ::10.0.0.1
        ::ffff:10.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 2002:a00:1:: 2001::1 2001:db8::1"""
    public = "93.184.216.34 172.32.0.1 2606:2800::1 ::ffff:93.184.216.34 64:ff9b::93.184.216.34"
    judged = [text for text in f"{private} {public}".split() if is_public(ip_address(text))]
    assert judged == public.split()


class Internet:
    """Names and servers that exist only in memory. Each look-up takes a name's next answer."""

    def __init__(self, names, redirect=None):
        self.names, self.redirect, self.requests = names, redirect, []

    async def resolve(self, host):
        return self.names[host].pop(0) if host in self.names else [host]

    def respond(self, request):
        self.requests.append(request)
        if request.url.host == "2606:2800::1":
            raise httpx2.ConnectError("no route")
        if request.url.path == "/moved":
            return httpx2.Response(302, headers={"location": self.redirect})
        return httpx2.Response(200, content=marked(1))

    async def open(self, url):
        transport = PublicTransport(self.resolve, httpx2.MockTransport(self.respond))
        return await open_picture(await download(url, transport))


async def test_a_download_connects_to_the_address_that_was_checked():
    answers = [["2606:2800::1", "93.184.216.34"], ["93.184.216.35"]]
    internet = Internet({"photos.example": answers}, redirect="/a.png")
    with await internet.open("https://photos.example/moved") as picture:
        assert picture.source.pages[1] == (1500, 900)
    assert [str(request.url) for request in internet.requests] == [
        "https://[2606:2800::1]/moved",
        "https://93.184.216.34/moved",
        "https://93.184.216.35/a.png",
    ]
    for request in internet.requests:
        assert request.headers["host"] == request.extensions["sni_hostname"] == "photos.example"


@pytest.mark.parametrize(
    "redirect",
    [
        "http://127.0.0.1/a.png",
        "http://inside.example/a.png",
        "http://mixed.example/a.png",
        "/a.png",  # the same name, which now answers with a private address
    ],
)
async def test_a_redirect_cannot_lead_to_a_private_address(redirect):
    names = {
        "photos.example": [["93.184.216.34"], ["127.0.0.1"]],
        "inside.example": [["10.0.0.1"]],
        "mixed.example": [["93.184.216.34", "::1"]],
    }
    internet = Internet(names, redirect)
    with pytest.raises(InputError, match="no public address"):
        await internet.open("http://photos.example/moved")
    assert [request.url.host for request in internet.requests] == ["93.184.216.34"]


async def test_a_redirect_cannot_lead_to_a_file(tmp_path):
    (tmp_path / "private.png").write_bytes(marked(9))
    names = {"photos.example": [["93.184.216.34"]]}
    with pytest.raises(InputError, match="leads away from the web"):
        await Internet(names, (tmp_path / "private.png").as_uri()).open(
            "http://photos.example/moved"
        )
