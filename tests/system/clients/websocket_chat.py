"""A WebSocket conversation: `serve ADDRESS CERT KEY TOKEN`, or `call URL`."""
import asyncio
import os
import ssl
import sys

import websockets.client
import websockets.server


async def serve(address: str, cert: str, key: str, token: str) -> None:
    async def chat(peer: websockets.server.WebSocketServerProtocol) -> None:
        if peer.request_headers["Authorization"] == f"Bearer {token}":
            await peer.send(f"hello {token}")
            async for message in peer:
                await peer.send(message)

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cert, key)
    async with websockets.server.serve(chat, address, 443, ssl=context):
        await asyncio.Future()


async def call(url: str) -> None:
    headers = {"Authorization": f"Bearer {os.environ['KEY']}"}
    async with websockets.client.connect(url, extra_headers=headers) as peer:
        assert await peer.recv() == f"hello {os.environ['KEY']}"
        for message in "short", os.urandom(500_000), "":
            assert isinstance(message, (str, bytes))
            await peer.send(message)
            assert await peer.recv() == message
        await (await peer.ping())
    print("closed", peer.close_code)


if __name__ == "__main__":
    asyncio.run(serve(*sys.argv[2:]) if sys.argv[1] == "serve" else call(sys.argv[2]))
