"""A stand-in for OpenAI, Anthropic and Gemini, with their prompt caches, bills and refusals.

    with hosted.serve(calls=2) as provider:
        clients.chat_anthropic(provider).invoke("Hello")
        print(provider.calls[-1].cost)

It follows the providers' documentation and their SDKs' types, and was never compared with a real
provider. `Options` lists what a test can set, and `clients` makes real clients that call it.
"""

from tests.support.hosted.ledger import Call
from tests.support.hosted.options import Options
from tests.support.hosted.process import Process, spawn
from tests.support.hosted.server import Provider, serve

__all__ = ["Call", "Options", "Process", "Provider", "serve", "spawn"]
