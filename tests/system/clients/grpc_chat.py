"""gRPC streaming both ways: `serve ADDRESS CERT KEY TOKEN`, or `call NAME`."""
import concurrent.futures
import importlib
import os
import queue
import sys
from pathlib import Path
from typing import Any, Iterator, Optional

grpc: Any = importlib.import_module("grpc")  # it has no type stubs


def serve(address: str, cert: str, key: str, token: str) -> None:
    def chat(messages: Iterator[bytes], context: Any) -> Iterator[bytes]:
        if dict(context.invocation_metadata()).get("authorization") != f"Bearer {token}":
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "wrong token")
        yield from (message.upper() for message in messages)
        context.set_trailing_metadata([("seen", token)])
        context.abort(grpc.StatusCode.OUT_OF_RANGE, "that is all")

    handler = grpc.method_handlers_generic_handler(
        "lab.Chat", {"Chat": grpc.stream_stream_rpc_method_handler(chat)})
    server = grpc.server(concurrent.futures.ThreadPoolExecutor(2), [handler])
    pair = Path(key).read_bytes(), Path(cert).read_bytes()
    server.add_secure_port(address, grpc.ssl_server_credentials([pair]))
    server.start()
    server.wait_for_termination()


def call(name: str) -> None:
    """Sends each message only when the one before has been answered."""
    outbox: queue.Queue[Optional[bytes]] = queue.Queue()
    with grpc.secure_channel(name, grpc.ssl_channel_credentials()) as channel:
        replies = channel.stream_stream("/lab.Chat/Chat")(
            iter(outbox.get, None), metadata=[("authorization", f"Bearer {os.environ['KEY']}")],
            timeout=15)
        for message in b"one", b"two" * 300_000, b"three":
            outbox.put(message)
            assert next(replies) == message.upper()
        outbox.put(None)
        print(replies.code().name, replies.details(),
              dict(replies.trailing_metadata()).get("seen") == os.environ["KEY"])


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        serve(*sys.argv[2:])
    else:
        call(sys.argv[2])
