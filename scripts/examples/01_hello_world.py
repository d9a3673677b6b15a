"""Append an event, and read the stream back."""

from lib.events import Workshop, run_workshop_main
from lib.events.testing import fresh_path


async def main(workshop: Workshop) -> None:
    path = fresh_path("/hello")

    stored = await workshop.client.append(path, {"type": "hello-world", "payload": {"text": "Xin chào!"}})
    print(stored.model_dump_json(indent=2, exclude_none=True))

    # Nobody created the stream: the first append did, and the service noted that at offset 1.
    print(f"\n{path} holds:")
    for event in await workshop.client.read(path):
        print(event.offset, event.type, event.payload)


if __name__ == "__main__":
    run_workshop_main(main)
