"""The commands of docs/shop.md, in their order."""

import json
import re
import shlex
from contextlib import ExitStack
from pathlib import Path

import pyarrow.parquet as pq

from infra.services.commands import Command
from tests.support.servers import Client

PAGE = Path(__file__).parents[2] / "docs" / "shop.md"


def shown(answer):
    reasons = [each["reason"] for each in answer["items"]]
    return [
        f"{each['title']:38}{reason['source']} {reason['title'] or ''}".rstrip()
        for each, reason in zip(answer["items"], reasons, strict=True)
    ]


def test_the_page_goes_from_a_file_to_every_row(data_dir, brokers, topic, tmp_path):
    stand_ins = {
        "online-retail/events.parquet": data_dir / "logs/online-retail/events.parquet",
        "localhost:9092": brokers,
        "orders": topic,
        "8000": 0,
    } | {name: tmp_path / name for name in ("offers.csv", "shop", "exported")}
    rows = []
    with ExitStack() as stack:
        for language, block in re.findall(r"```(sh|csv)\n(.*?)```", PAGE.read_text(), re.DOTALL):
            if language == "csv":
                stand_ins["offers.csv"].write_text(block)
                continue
            for program, *words in map(shlex.split, block.splitlines()):
                words = [stand_ins.get(word, word) for word in words]
                if words[-1] == "&":
                    server = stack.enter_context(Command(*words[:-1]))
                    (url, *_) = server.until(lambda s=server: re.findall(r"http://[\d.:]+", s.log))
                    client = stack.enter_context(Client(url)).wait_until_ready()
                elif program == "driftrec":
                    command = stack.enter_context(Command(*words))
                    assert command.wait(300) == 0, command.log
                else:
                    _, address, *body = words
                    path = address.removeprefix("http://127.0.0.1:8000")
                    answer = (
                        client.post(path, json=json.loads(body[1])) if body else client.get(path)
                    )
                    rows.append(answer.raise_for_status().json())
    print(*("\n".join(shown(row)) for row in rows), sep="\n\n")  # to paste into the page
    home, discovery, again, together, cart, filtered = (row["items"] for row in rows)
    assert [len(row["items"]) for row in rows] == [3, 3, 3, 3, 3, 4]
    events = pq.read_table(
        stand_ins["online-retail/events.parquet"], filters=[("user", "=", "12682")]
    )
    own = set(events["item"].to_pylist())
    assert {each["item"] for each in home + again} <= own
    assert not {each["item"] for each in discovery} & own
    assert all("REGENCY" in each["title"] for each in together)
    for each in cart:
        lead = "22920" if "HERB MARKER" in each["title"] else "22697"
        assert (each["reason"]["item"], each["item"] == lead) == (lead, False)
    offers = {each["item"] for each in filtered}
    ranges = {"22629", "22630"}, {"21238", "22697"}, {"23084"}, {"23355"}
    assert [len(offers & items) for items in ranges] == [1] * 4
    assert pq.read_metadata(tmp_path / "exported" / "lists.parquet").num_rows == 10 * 4372
