"""A web server on loopback for the files of a folder, whose habits a test chooses."""

import email.utils
import hashlib
import re
import threading
from contextlib import contextmanager, suppress
from html import escape
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server
        site.requests.append((self.command, self.path))
        with suppress(ConnectionError):
            if not site.intercept(self):
                self.serve(site, site.folder / unquote(self.path.partition("?")[0]).lstrip("/"))

    do_HEAD = do_GET

    def serve(self, site, path):
        if path.is_dir():
            names = sorted(one.name + "/" * one.is_dir() for one in path.iterdir())
            # As Apache does: apostrophes stay as they are, and there are links that sort.
            links = ["?C=N;O=D", "../", *(escape(quote(name, "/'&"), False) for name in names)]
            page = "".join(f'<a href="{link}">link</a>' for link in links)
            if not self.path.partition("?")[0].endswith("/"):
                return self.answer(
                    301, Location=self.path.replace("?", "/?") + "/"["?" in self.path :]
                )
            return self.answer(200, f"<html>{page}</html>".encode(), Content_Type="text/html")
        if not path.is_file():
            return self.answer(404)
        data, status, headers = path.read_bytes(), 200, {}
        if site.validator == "ETag":
            headers["ETag"] = f'"{hashlib.sha1(data).hexdigest()}"'
        elif site.validator == "Last-Modified":
            headers["Last-Modified"] = email.utils.formatdate(path.stat().st_mtime, usegmt=True)
        if site.has_length and (
            wanted := re.match(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")
        ):
            size, start = len(data), int(wanted[1])
            data, status = data[start : int(wanted[2] or size) + 1], 206
            headers["Content-Range"] = f"bytes {start}-{start + len(data) - 1}/{size}"
        return self.answer(status, data, **headers)

    def answer(self, status, body=b"", reason=None, **headers):
        self.send_response(status, reason)
        if self.server.has_length:
            headers["Content-Length"] = len(body)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(self.server.sent(self.path, body))
        return True

    def log_message(self, *arguments):
        pass


class _Site(ThreadingHTTPServer):
    request_queue_size = 256
    validator, has_length = "ETag", True

    def intercept(self, handler):
        """True if it has dealt with the request."""

    def sent(self, target, body):
        return body

    def gets(self, ending):
        return [path for verb, path in self.requests if verb == "GET" and ending in path]


@contextmanager
def website(folder):
    with _Site(("127.0.0.1", 0), _Handler) as site:
        site.folder, site.requests = folder, []
        site.url = f"http://127.0.0.1:{site.server_port}"
        threading.Thread(target=site.serve_forever, args=(0.01,)).start()
        try:
            yield site
        finally:
            site.shutdown()
