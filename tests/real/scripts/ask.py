"""An ordinary client of an OpenAI server. usage: ask.py MODEL [--stream]"""

import sys

from openai import OpenAI

QUESTIONS = [
    "Name three rivers in Europe.",
    "Why does bread rise?",
    "Write one sentence about a lighthouse.",
    "What is a prime number?",
    "How do bees make honey?",
    "Give me a tip for packing a suitcase.",
]

client = OpenAI(api_key="sk-none-is-needed-on-loopback")
stream = "--stream" in sys.argv
for question in QUESTIONS:
    messages = [{"role": "user", "content": question}]
    reply = client.chat.completions.create(
        model=sys.argv[1], messages=messages, temperature=0, max_tokens=24, stream=stream
    )
    pieces = [chunk.choices[0].delta for chunk in reply if chunk.choices] if stream else [reply.choices[0].message]
    print(repr("".join(piece.content or "" for piece in pieces)))
