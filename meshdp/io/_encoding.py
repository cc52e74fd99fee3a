"""The encodings that text files come in."""

import codecs


def encoding_of(head: bytes) -> str:
    """A text file's encoding, by its byte order mark."""
    return "utf-16" if head[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig"


def decoded(name: bytes) -> str:
    """UTF-8, or failing that the Windows code page."""
    try:
        return name.decode()
    except UnicodeDecodeError:
        return name.decode("cp1252", errors="replace")


def plain_bytes(data: bytes) -> bytes:
    """A whole text file with no BOM, with line feeds, and out of UTF-16."""
    if encoding_of(data) == "utf-16":
        data = data.decode("utf-16", errors="replace").encode()
    data = data.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return data.replace("\u00a0".encode(), b" ")
