"""A seeded help desk: tickets with messages, attributes and labels, their agents and accounts."""

import random
from datetime import datetime, timedelta

import pymongo
from bson import ObjectId

NAME = "bench_nested"
TICKETS, ACCOUNTS, AGENTS = 100_000, 10_000, 400
START = datetime(2024, 1, 1)
TEXT = """cannot log in after the update invoice shows wrong amount please refund my order
the export is slow and times out thanks for your quick reply we found a workaround
error 502 on checkout"""
WORDS = TEXT.split()
LABELS = ["billing", "login", "bug", "export", "vip", "mobile", "outage", "howto"]
ATTRIBUTES = {"browser": 12, "os": 6, "version": 300, "build": 5_000}  # How many values each has.


def _text(chance, words):
    return " ".join(chance.choices(WORDS, k=words))


def _account_id(number):
    return ObjectId(f"65920080{number * 7919:016x}")


def _ticket(chance, number):
    opened = START + timedelta(seconds=number * 300 + chance.randrange(300))
    messages = [
        {
            "agent": chance.randrange(AGENTS),
            "channel": chance.choice(["mail", "chat", "phone"]),
            "sent": opened + timedelta(minutes=40 * at + chance.randrange(40)),
            "minutes": chance.randrange(1, 60),
            "body": _text(chance, chance.randrange(5, 25)),
        }
        for at in range(chance.randrange(7))
    ]
    is_closed = chance.random() < 0.9
    return {
        "_id": ObjectId(f"{0x65920080 + number * 300:08x}{number:016x}"),
        "serial": number,
        "account_id": _account_id(chance.randrange(ACCOUNTS)),
        "opened": opened,
        "closed": opened + timedelta(hours=chance.expovariate(1 / 60)) if is_closed else None,
        "seen_ms": int((opened - datetime(1970, 1, 1)).total_seconds() * 1000),
        "subject": _text(chance, 6),
        "priority": chance.choices(["low", "normal", "high", "urgent"], [30, 50, 15, 5])[0],
        "cost": chance.randrange(100, 90_000) / 100,
        "requester": {
            "name": f"Person {chance.randrange(50_000)}",
            "place": {"region": f"r{chance.randrange(25)}", "town": _text(chance, 2)},
            "token": f"{chance.getrandbits(128):032x}",
        },
        "labels": chance.sample(LABELS, chance.randrange(4)),
        "attributes": [{"k": k, "v": chance.randrange(n)} for k, n in ATTRIBUTES.items()],
        "messages": messages,
    }


def load(uri):
    chance = random.Random(7)
    with pymongo.MongoClient(uri) as client:
        database = client[NAME]
        if "seen_ms_1" in database.tickets.index_information():
            return
        client.drop_database(database)
        database.agents.insert_many({"_id": n, "team": f"team {n % 12}"} for n in range(AGENTS))
        database.accounts.insert_many(
            {"_id": _account_id(n), "name": f"Account {n}", "plan": chance.choice("ABCD")}
            for n in range(ACCOUNTS)
        )
        database.tickets.insert_many(_ticket(chance, n) for n in range(TICKETS))
        pairs = [("attributes.k", 1), ("attributes.v", 1)]
        for key in ("opened", "account_id", "serial", pairs, "seen_ms"):
            database.tickets.create_index(key)
