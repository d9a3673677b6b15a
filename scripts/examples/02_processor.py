"""A processor: `reduce` remembers, `after_append` acts, on child and parent streams too."""

from lib.events import Append, Event, ProcessorRuntime, Workshop, define_processor, run_workshop_main
from lib.events.testing import fresh_path

TARGET = 5


def reduce(event: Event, sold: int) -> int:
    """Pure, because every start runs it over the whole stream again."""
    return sold + int(event.payload["quantity"]) if event.type == "sale-made" else sold


async def after_append(event: Event, sold: int, append: Append) -> None:
    """Effects belong here: it runs only for events that have not been handled yet."""
    if event.type != "sale-made":
        return
    await append(event={"type": "total-changed", "payload": {"sold": sold}})
    await append(event={"type": "receipt-issued", "payload": event.payload}, path="./receipts")
    if sold - event.payload["quantity"] < TARGET <= sold:
        await append(event={"type": "target-reached", "payload": {"by": event.stream_path}}, path="../")


till = define_processor(slug="till", initial_state=0, reduce=reduce, after_append=after_append)


async def main(workshop: Workshop) -> None:
    client, company = workshop.client, fresh_path("/company")
    shop = f"{company}/hanoi"

    async with ProcessorRuntime(client, till, shop) as runtime:
        for quantity in (2, 4, 1):
            sale = await client.append(shop, {"type": "sale-made", "payload": {"quantity": quantity}})
            print(f"Sold {quantity}; the state is now {await runtime.handled(sale)}")

    for path in (shop, f"{shop}/receipts", company):
        print(f"\n{path}")
        for event in await client.read(path):
            print(event.offset, event.type, event.payload)


if __name__ == "__main__":
    run_workshop_main(main)
