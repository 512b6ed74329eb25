"""The part of the protobuf encoding that proto/muster/v1/local.proto needs: varints, and fields that have a length."""

from __future__ import annotations

_VARINT, _FIXED64, _LENGTH, _FIXED32 = 0, 1, 2, 5


def varint(value: int) -> bytes:
    """Encodes a number. A negative one takes 64 bits, as an int64 does."""
    value &= 2**64 - 1
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def read_varint(data: bytes | bytearray, at: int) -> tuple[int, int]:
    """Returns the number at a position, and the position after it. Raises IndexError if data ends within it."""
    value = shift = 0
    while True:
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            return value, at


def field(number: int, value: int | str | bytes) -> bytes:
    """Encodes one field. A message is its fields joined, and goes into another as bytes."""
    if isinstance(value, int):
        return varint(number << 3 | _VARINT) + varint(value)
    if isinstance(value, str):
        # The wrapper drops a call with a string that is not UTF-8, as a file's name may be.
        value = value.encode(errors="backslashreplace")
    return varint(number << 3 | _LENGTH) + varint(len(value)) + value


class Message:
    """A decoded message. A field that is absent reads as its zero value, and one that is never asked for does no harm."""

    def __init__(self, data: bytes = b"") -> None:
        self._numbers: dict[int, int] = {}
        self._blobs: dict[int, bytes] = {}
        at = 0
        while at < len(data):
            tag, at = read_varint(data, at)
            number, kind = tag >> 3, tag & 7
            if kind == _VARINT:
                self._numbers[number], at = read_varint(data, at)
            elif kind == _LENGTH:
                size, at = read_varint(data, at)
                self._blobs[number] = data[at : at + size]
                at += size
            else:
                at += {_FIXED64: 8, _FIXED32: 4}[kind]

    def has(self, number: int) -> bool:
        return number in self._numbers or number in self._blobs

    def integer(self, number: int) -> int:
        return _signed(self._numbers.get(number, 0))

    def integers(self, number: int) -> list[int]:
        """Reads a packed list."""
        data, at = self.blob(number), 0
        values = []
        while at < len(data):
            value, at = read_varint(data, at)
            values.append(_signed(value))
        return values

    def blob(self, number: int) -> bytes:
        return self._blobs.get(number, b"")

    def text(self, number: int) -> str:
        return self.blob(number).decode(errors="replace")

    def message(self, number: int) -> Message:
        return Message(self.blob(number))


def _signed(value: int) -> int:
    return value - 2**64 if value >= 2**63 else value
