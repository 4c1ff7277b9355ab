"""A throwaway Superset server and its REST API."""

import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import requests

Json = dict[str, Any]

USER = "admin"
PATIENCE_SECONDS = 180


class Superset:
    """A logged-in session."""

    def __init__(self, url: str, password: str) -> None:
        self.url = url
        self.session = requests.Session()
        self.session.trust_env = False
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not self._is_up():
            if time.monotonic() > deadline:
                raise TimeoutError("Superset did not start")
            time.sleep(0.5)
        self.session.post(f"{url}/login/", data={"username": USER, "password": password}).raise_for_status()

    def _is_up(self) -> bool:
        with suppress(requests.ConnectionError):
            return bool(self.session.get(f"{self.url}/health").ok)
        return False

    def call(self, method: str, path: str, body: Json) -> Json:
        response = self.session.request(method, f"{self.url}/api/v1/{path}", json=body)
        if not response.ok:
            raise RuntimeError(f"{method} {path}: {response.text}")
        return dict(response.json())

    def create(self, kind: str, body: Json) -> int:
        return int(self.call("POST", f"{kind}/", body)["id"])


@contextmanager
def running(port: int) -> Iterator[Superset]:
    """Sets Superset up in a temporary folder, with no chart cache, and serves it on the loopback port."""
    program = str(Path(sys.executable).with_name("superset"))
    password = secrets.token_hex()
    with tempfile.TemporaryDirectory() as home:
        config = Path(home, "superset_config.py")
        config.write_text(f"SECRET_KEY = {secrets.token_hex()!r}\nWTF_CSRF_ENABLED = False\nTALISMAN_ENABLED = False\n")
        environment = os.environ | {
            "SUPERSET_HOME": home,
            "SUPERSET_CONFIG_PATH": str(config),
            "FLASK_APP": "superset",
            "SCARF_ANALYTICS": "false",
        }
        admin = f"--username {USER} --firstname A --lastname Admin --email admin@example.com --password {password}"
        for step in ("db upgrade", f"fab create-admin {admin}", "init"):
            subprocess.run([program, *step.split()], env=environment, check=True, stdout=sys.stderr)
        serve = [program, "run", "--host", "127.0.0.1", "--port", str(port), "--with-threads"]
        with subprocess.Popen(serve, env=environment, stdout=sys.stderr) as server:
            try:
                yield Superset(f"http://127.0.0.1:{port}", password)
            finally:
                server.terminate()
