"""Ways in which people and their programs save one and the same text."""

import codecs
import gzip

SAVED_FORMS = {
    "clean": lambda text: text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "utf-16-le": lambda text: codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "gzip": lambda text: gzip.compress(text.encode("utf-8-sig")),
    "no last newline": lambda text: text.rstrip("\n").encode(),
    "trailing blank lines": lambda text: (text + "\n \t\n\n").encode(),
}


def write(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
