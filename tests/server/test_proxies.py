"""The routes and the page behind nginx and Caddy, with the manual's configuration and TLS."""

import contextlib
import json
import os
import shutil
import subprocess

import pytest
from playwright.sync_api import expect

from tests.manual import blocks
from tests.server import servers

pytestmark = pytest.mark.thorough
NAME = "models.localhost"  # which is foreign to the server, and loopback to Chromium and curl


def shown_config(language, upstream_port):
    ((_, config),) = blocks("endpoint", language)
    return config.replace("models.example.org", NAME).replace(":8501", f":{upstream_port}")


def nginx(folder, port, upstream_port):
    certificate = f"-subj /CN={NAME} -keyout models.key -out models.crt"
    making = f"openssl req -x509 -newkey rsa:2048 -nodes {certificate}"
    subprocess.run(making.split(), cwd=folder, check=True, capture_output=True)
    site = shown_config("nginx", upstream_port).replace("/etc/ssl", str(folder))
    site = site.replace("listen 443", f"listen 127.0.0.1:{port}")
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    paths = "".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
    process = f"daemon off; master_process off; pid {folder}/pid; events {{}}"
    (folder / "config").write_text(f"{process} http {{ access_log off; {paths} {site} }}")
    return ["nginx", "-e", "stderr", "-c", folder / "config"]


def caddy(folder, port, upstream_port):
    stays_here = ["admin off", "local_certs", "skip_install_trust", "auto_https disable_redirects"]
    options = "\n".join(["{", *stays_here, f"https_port {port}", "default_bind 127.0.0.1", "}\n"])
    (folder / "Caddyfile").write_text(options + shown_config("caddyfile", upstream_port))
    return ["caddy", "run", "--config", folder / "Caddyfile"]


@contextlib.contextmanager
def running(arguments, folder):
    homes = dict.fromkeys(("HOME", "XDG_DATA_HOME", "XDG_CONFIG_HOME"), str(folder))
    with subprocess.Popen(arguments, env=os.environ | homes) as process:
        try:
            yield
        finally:
            process.kill()


@pytest.mark.parametrize("has_key", [True, False], ids=["key", "allowed_host"])
@pytest.mark.parametrize("proxy", [nginx, caddy])
def test_the_routes_and_the_page_work_through_it(page, exports, tmp_path, proxy, has_key):
    if not shutil.which(proxy.__name__):
        pytest.skip(f"needs {proxy.__name__} on PATH")
    port, upstream_port = servers.free_port(), servers.free_port()
    url, folders = f"https://{NAME}:{port}", {"m": exports("embedding")[1]}
    (tmp_path / "key").write_text("sesame")
    flags = {"api_key_file": tmp_path / "key"} if has_key else {"allowed_hosts": [NAME]}

    def curl(path, fields=None):
        options = ["--silent", "--fail", "--insecure", "--resolve", f"{NAME}:{port}:127.0.0.1"]
        options += ["-H", "Authorization: Bearer sesame", *(["-d", "@-"] if fields else [])]
        arguments = ["curl", *options, url + path]
        return subprocess.run(
            arguments, input=json.dumps(fields), capture_output=True, text=True
        ).stdout

    with running(proxy(tmp_path, port, upstream_port), tmp_path):
        with servers.in_process(folders, port=upstream_port, **flags):
            servers.until(lambda: curl("/health"))
            assert '"truncated":true' in curl("/v1/embeddings", {"input": "Good. " * 400_000})
            assert "relevance_score" in curl("/v2/rerank", {"query": "a", "documents": ["b"]})
            assert "predictions" in curl("/v1/models/m:predict", {"instances": ["a"]})
            assert "bert_zoo_rows_total" in curl("/metrics")

            page.goto(url)
            if has_key:
                page.get_by_label("key").fill("sesame")
                page.keyboard.press("Enter")
            page.get_by_role("button", name="Ask").click()
            expect(page.locator(".verdict")).to_contain_text("The best passage is")
        page.get_by_role("button", name="Ask").click()  # which gets the proxy's own 502
        expect(page.get_by_role("alert")).to_contain_text("The server is not answering")
