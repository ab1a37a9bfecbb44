#!/usr/bin/env python3
"""A login form that asks for a one-time code unless it recognises how the password was typed.

    FED_API_KEY=KEY examples/login/app.py http://127.0.0.1:8080 [MORE_REPLICAS...]

Accounts are in memory, and each code goes to standard error in place of an email.
"""

import argparse
import hashlib
import hmac
import html
import json
import os
import random
import secrets
import sys
import urllib.error
import urllib.parse
import urllib.request
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

MAX_FORM_BYTES = 64 * 1024
PAGE = """<!doctype html><html lang="en"><meta charset="utf-8"><title>Example login</title>
<meta name="viewport" content="width=device-width"><link rel="icon" href="data:,">
<style>body {{ font: 1rem/1.5 system-ui; max-width: 22rem; margin: 3rem auto }}
input, button {{ display: block; font: inherit; margin-bottom: 1rem; padding: 0.4rem }}</style>
<h1 id="title">{title}</h1><p id="message">{message}</p>{form}"""
LOGIN_FORM = """<form method="post" action="/login">
<label>Name <input name="name" autocomplete="username" required autofocus></label>
<label>Password <input name="password" type="password" minlength="8" required></label>
<input name="events" type="hidden"><button>Log in</button></form>
<script src="/recorder.js"></script><script src="/login.js"></script>"""
CODE_FORM = """<form method="post" action="/code"><input name="token" type="hidden" value="{}">
<label>Code <input name="code" autocomplete="one-time-code" required autofocus></label>
<button>Confirm</button></form>"""


@dataclass
class Account:
    user_id: str
    salt: bytes
    password_hash: bytes


@dataclass
class Challenge:
    account: Account
    code: str
    events: Any


accounts: dict[str, Account] = {}
challenges: dict[str, Challenge] = {}
replica_urls: list[str] = []


def call_service(path: str, body: object = None) -> bytes:
    """Tries the replicas in random order, as a load balancer would."""
    headers = {
        "Authorization": f"Bearer {os.environ['FED_API_KEY']}",
        "Content-Type": "application/json",
    }
    data = None if body is None else json.dumps(body).encode()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for url in random.sample(replica_urls, len(replica_urls)):
        request = urllib.request.Request(url.rstrip("/") + path, data, headers)
        try:
            with opener.open(request, timeout=10) as response:
                return bytes(response.read())
        except urllib.error.HTTPError as error:
            if error.code < 500:
                return error.read()
        except OSError as error:
            print(f"cannot reach {url}: {error}", file=sys.stderr)
    return b'{"detail": "the verification service is unavailable"}'


def post_events(account: Account, action: str, events: Any) -> dict[str, Any]:
    """Returns the reply, or the problem details."""
    if not events:
        return {"detail": "the password was pasted, filled in or corrected"}
    path = f"/v1/users/{account.user_id}/{action}"
    return dict(json.loads(call_service(path, {"events": events})))


def hash_password(password: str, salt: bytes) -> bytes:
    return hashlib.scrypt(password.encode(), salt=salt, n=2**14, r=8, p=5)


def render_page(title: str, message: str, form: str = "") -> bytes:
    return PAGE.format(title=title, message=html.escape(message), form=form).encode()


def check_login(name: str, password: str, events: Any) -> bytes:
    if name not in accounts:
        salt = secrets.token_bytes(16)
        created = Account(secrets.token_hex(16), salt, hash_password(password, salt))
        accounts.setdefault(name, created)
    account = accounts[name]
    # The service never sees the password, so it cannot check it.
    password_hash = hash_password(password, account.salt)
    if not hmac.compare_digest(password_hash, account.password_hash):
        return render_page("Log in", "Wrong password.", LOGIN_FORM)
    reply = post_events(account, "verifications", events)
    # Every other outcome, an error included, needs the second factor.
    if reply.get("accepted") is True:
        return render_page("Welcome", "Your typing was recognised.")
    token, code = secrets.token_urlsafe(), f"{secrets.randbelow(10**6):06}"
    challenges[token] = Challenge(account, code, events)
    print(f"{reply.get('reason') or reply.get('detail')}", file=sys.stderr)
    print(f"the code for {name!r} is {code}", file=sys.stderr, flush=True)
    message = "Enter the code that the application has printed."
    return render_page("Confirm", message, CODE_FORM.format(token))


def check_code(token: str, code: str) -> bytes:
    challenge = challenges.pop(token, None)
    if not challenge or not hmac.compare_digest(code.encode(), challenge.code.encode()):
        return render_page("Log in", "Wrong code.", LOGIN_FORM)
    # Only now is it known who typed the password, so only now may it be enrolled.
    reply = post_events(challenge.account, "enrollments", challenge.events)
    if reply.get("enrolled"):
        return render_page("Welcome", "Your typing can now replace the code.")
    return render_page("Welcome", "After ten logins, your typing can replace the code.")


class RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path == "/recorder.js":
            self.send_body(call_service(self.path), "text/javascript")
        elif self.path == "/login.js":
            script = Path(__file__).with_name("login.js").read_bytes()
            self.send_body(script, "text/javascript")
        else:
            message = "The first login with a name creates its account."
            self.send_body(render_page("Log in", message, LOGIN_FORM))

    def do_POST(self) -> None:
        try:
            length = int(self.headers["Content-Length"] or "")
            if not 0 <= length <= MAX_FORM_BYTES:
                raise ValueError
            form = dict(urllib.parse.parse_qsl(self.rfile.read(length).decode()))
            if self.path == "/code":
                page = check_code(form["token"], form["code"])
            else:
                events = json.loads(form.get("events", "[]"))
                page = check_login(form["name"], form["password"], events)
        except (KeyError, ValueError, RecursionError):
            self.send_error(400, "invalid form")
        else:
            self.send_body(page)

    def send_body(self, body: bytes, media_type: str = "text/html") -> None:
        self.send_response(200)
        self.send_header("Content-Type", f"{media_type}; charset=utf-8")
        self.end_headers()
        self.wfile.write(body)

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """Leaves standard error to the codes."""


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("replica_urls", nargs="+", metavar="URL")
    parser.add_argument("--port", type=int, default=8000)
    arguments = parser.parse_args()
    if "FED_API_KEY" not in os.environ:
        parser.error("set FED_API_KEY to the service's API key")
    replica_urls.extend(arguments.replica_urls)
    server = ThreadingHTTPServer(("127.0.0.1", arguments.port), RequestHandler)
    print(f"http://127.0.0.1:{server.server_port}/", flush=True)
    server.serve_forever()


if __name__ == "__main__":
    main()
