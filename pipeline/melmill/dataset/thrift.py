"""Thrift's compact protocol, as far as Parquet's footers and page headers use it.

A struct is a dict from field number to `(type, value)`, and a list is `(type of the members, members)`.
"""

from typing import Any

Struct = dict[int, tuple[int, Any]]
TRUE, FALSE, BYTE, I16, I32, I64, BINARY, LIST, STRUCT = 1, 2, 3, 4, 5, 6, 8, 9, 12


def varint(number: int) -> bytes:
    out = bytearray()
    while number > 127:
        out.append(number & 127 | 128)
        number >>= 7
    out.append(number)
    return bytes(out)


def encode(kind: int, value: Any) -> bytes:
    if kind in (I16, I32, I64):
        return varint(value << 1 ^ value >> 63)
    if kind == STRUCT:
        parts, last = [], 0
        for number, (field_kind, member) in sorted(value.items()):
            near = number - last <= 15
            parts.append(
                bytes([number - last << 4 | field_kind])
                if near
                else bytes([field_kind]) + encode(I16, number)
            )
            parts.append(encode(field_kind, member))
            last = number
        return b"".join(parts) + b"\0"
    if kind == LIST:
        member_kind, members = value
        head = bytes([min(15, len(members)) << 4 | member_kind]) + varint(len(members)) * (len(members) >= 15)
        return head + b"".join(encode(member_kind, member) for member in members)
    return varint(len(value)) + value if kind == BINARY else value


class Decoder:
    def __init__(self, data: bytes) -> None:
        self.data, self.at = data, 0

    def take(self, count: int) -> bytes:
        self.at += count
        return self.data[self.at - count : self.at]

    def varint(self) -> int:
        number = shift = 0
        while (byte := self.take(1)[0]) > 127:
            number, shift = number | (byte & 127) << shift, shift + 7
        return number | byte << shift

    def decode(self, kind: int) -> Any:
        if kind in (I16, I32, I64):
            return (number := self.varint()) >> 1 ^ -(number & 1)
        if kind == STRUCT:
            fields, number = {}, 0
            while head := self.take(1)[0]:
                number = number + (head >> 4) if head >> 4 else self.decode(I16)
                fields[number] = head & 15, self.decode(head & 15)
            return fields
        if kind == LIST:
            head = self.take(1)[0]
            return head & 15, [
                self.decode(head & 15) for _ in range(self.varint() if head >> 4 == 15 else head >> 4)
            ]
        return self.take(self.varint() if kind == BINARY else {TRUE: 0, FALSE: 0, BYTE: 1}[kind])
