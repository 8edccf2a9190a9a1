"""Thrift's compact protocol, as far as Parquet's footers and page headers use it."""

from typing import Any, NamedTuple

TRUE, FALSE, BYTE, I16, I32, I64, BINARY, LIST, STRUCT = 1, 2, 3, 4, 5, 6, 8, 9, 12
FIXED_SIZES = {TRUE: 0, FALSE: 0, BYTE: 1}
MAX_DEPTH = 32


class Field(NamedTuple):
    kind: int
    value: Any


class List(NamedTuple):
    kind: int  # of its members
    members: list[Any]


class Struct(dict[int, Field]):
    """By field number."""

    def struct(self, number: int) -> "Struct":
        return self[number].value

    def structs(self, number: int) -> list["Struct"]:
        return self[number].value.members

    def long(self, number: int) -> int:
        return self[number].value

    def set_long(self, number: int, value: int) -> None:
        self[number] = Field(I64, value)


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
        parts = []
        last = 0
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
        head = bytes([min(15, len(members)) << 4 | member_kind])
        if len(members) >= 15:
            head += varint(len(members))
        return head + b"".join(encode(member_kind, member) for member in members)
    return varint(len(value)) + value if kind == BINARY else value


class ThriftReader:
    """Raises ValueError for what is not Thrift."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.at = 0

    def take(self, count: int) -> bytes:
        self.at += count
        if self.at > len(self.data):
            raise ValueError("the Thrift data end too soon")
        return self.data[self.at - count : self.at]

    def varint(self) -> int:
        number = shift = 0
        while (byte := self.take(1)[0]) > 127:
            number |= (byte & 127) << shift
            shift += 7
        return number | byte << shift

    def struct(self, depth: int = 0) -> Struct:
        fields = Struct()
        number = 0
        while head := self.take(1)[0]:
            number = number + (head >> 4) if head >> 4 else self.value(I16, depth)
            fields[number] = Field(head & 15, self.value(head & 15, depth + 1))
        return fields

    def value(self, kind: int, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise ValueError("the Thrift data are nested too deeply")
        if kind in (I16, I32, I64):
            return (number := self.varint()) >> 1 ^ -(number & 1)
        if kind == STRUCT:
            return self.struct(depth)
        if kind == LIST:
            head = self.take(1)[0]
            count = self.varint() if head >> 4 == 15 else head >> 4
            if count > len(self.data) - self.at:
                raise ValueError("a Thrift list is longer than its data")
            return List(head & 15, [self.value(head & 15, depth + 1) for _ in range(count)])
        if kind != BINARY and kind not in FIXED_SIZES:
            raise ValueError(f"Parquet has no use for Thrift's type {kind}")
        return self.take(self.varint() if kind == BINARY else FIXED_SIZES[kind])
