"""Encrypts and authenticates what travels to a pod. The image may hold no library for that, so it uses hashlib."""

import hashlib
import hmac
import os

_SIZE = 32


def encrypt(key: bytes, data: bytes) -> bytes:
    nonce = os.urandom(_SIZE)
    body = nonce + _with_keystream(key, nonce, data)
    return hmac.digest(key, body, "sha256") + body


def decrypt(key: bytes, sealed: bytes) -> bytes:
    tag, body = sealed[:_SIZE], sealed[_SIZE:]
    if not hmac.compare_digest(tag, hmac.digest(key, body, "sha256")):
        raise ValueError("the file was not written by this run's supervisor")
    return _with_keystream(key, body[:_SIZE], body[_SIZE:])


def _with_keystream(key: bytes, nonce: bytes, data: bytes) -> bytes:
    stream = hashlib.shake_256(key + nonce).digest(len(data))
    return (int.from_bytes(data) ^ int.from_bytes(stream)).to_bytes(len(data))
