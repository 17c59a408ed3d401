"""Makes MinIO, behind the proxy, date a multipart object from the start of its upload, as Amazon does."""

import re
import time
from email.utils import formatdate


class AmazonDates:
    def __init__(self):
        self._begun, self._dates = {}, {}

    def __call__(self, method, path, headers, body):
        name, _, query = path.partition("?")
        if method == "POST" and "uploads" in query:
            self._begun[name] = time.time()
        elif method == "POST" and name in self._begun:
            self._dates[name] = self._begun.pop(name)
        elif method in ("PUT", "DELETE") and not query:
            self._dates.pop(name, None)
        if name in self._dates:
            date = formatdate(self._dates[name], usegmt=True)
            headers = [(key, date if key == "Last-Modified" else value) for key, value in headers]
        for file, at in list(self._dates.items()) if b"<ListBucketResult" in body[:200] else ():
            before = b"<Key>" + file.split("/", 2)[2].encode() + b"</Key><LastModified>"
            date = time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(at)).encode()
            body = re.sub(b"(?<=" + re.escape(before) + b")[^<]*", date, body)
        return headers, body
