"""Encrypts and authenticates what travels to a pod. The image may hold no library for that, so it uses hashlib."""

import hashlib
import hmac
import os

_SIZE = 32


def encrypt(key: bytes, name: str, data: bytes) -> bytes:
    """The tag covers the file's name, so that one pod's file cannot be passed off as another's."""
    nonce = os.urandom(_SIZE)
    body = nonce + _with_keystream(key, nonce, data)
    return _tag(key, name, body) + body


def decrypt(key: bytes, name: str, sealed: bytes) -> bytes:
    tag, body = sealed[:_SIZE], sealed[_SIZE:]
    if not hmac.compare_digest(tag, _tag(key, name, body)):
        raise ValueError(f"{name} was not written under that name by this run's supervisor")
    return _with_keystream(key, body[:_SIZE], body[_SIZE:])


def _tag(key: bytes, name: str, body: bytes) -> bytes:
    return hmac.digest(_derived(key, b"tag"), name.encode() + b"\0" + body, "sha256")


def _with_keystream(key: bytes, nonce: bytes, data: bytes) -> bytes:
    stream = hashlib.shake_256(_derived(key, b"stream") + nonce).digest(len(data))
    return (int.from_bytes(data) ^ int.from_bytes(stream)).to_bytes(len(data))


def _derived(key: bytes, purpose: bytes) -> bytes:
    return hmac.digest(key, purpose, "sha256")
