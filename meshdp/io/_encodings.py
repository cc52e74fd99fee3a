"""Turning a user's bytes into text. All of it happens here."""


def decoded(data: bytes) -> str:
    """By the byte order mark, or as UTF-8, or failing that as Windows saves it."""
    if data.isascii():  # the same in all of those, and the library is slow to import
        return data.decode()
    from bs4.dammit import EncodingDetector, UnicodeDammit

    if not EncodingDetector.strip_byte_order_mark(data[:8])[0]:  # the library would log a warning
        return ""
    return UnicodeDammit(data, user_encodings=["utf-8", "cp1252", "latin-1"]).unicode_markup or ""


def encoding_of(head: bytes) -> str:
    """The encoding in which to stream a file that starts with these four bytes or more."""
    from bs4.dammit import EncodingDetector

    return EncodingDetector.strip_byte_order_mark(head)[1] or "utf-8"


def plain_bytes(data: bytes) -> bytes:
    """A whole text file as UTF-8, with line feeds and ordinary spaces."""
    return decoded(data).replace("\r\n", "\n").replace("\r", "\n").replace("\u00a0", " ").encode()
