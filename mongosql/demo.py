"""The demo: a temporary local server with a small generated shop database."""

import contextlib
import random
from collections.abc import Iterator
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

import pymongo
from bson import Decimal128, ObjectId

from mongosql import localserver

DATABASE = "shop"
CUSTOMERS = 500
ORDERS = 20_000

_CITIES = {
    "Lisbon": "PT",
    "Porto": "PT",
    "Nairobi": "KE",
    "Osaka": "JP",
    "Sapporo": "JP",
    "Quito": "EC",
    "Tromsø": "NO",
    "Toronto": "CA",
}
_GOODS = {
    "kitchen": ["kettle", "whisk", "skillet", "grinder"],
    "garden": ["spade", "hose", "trellis"],
    "desk": ["lamp", "notebook", "stapler", "chair"],
}
_FINISHES = ["plain", "copper", "oak", "slate"]


@contextlib.contextmanager
def server() -> Iterator[str]:
    """Start the demo server and give the shop's URI. Both are gone when the block ends."""
    with localserver.replica_set() as uri:
        with pymongo.MongoClient[dict[str, Any]](uri) as client:
            shop = client[DATABASE]
            for name, documents in _shop(random.Random(1)).items():
                shop[name].insert_many(documents)
            shop.orders.create_index("customer_id")
            shop.orders.create_index("placed")
        yield uri.replace("/?", f"/{DATABASE}?")


def _shop(rng: random.Random) -> dict[str, list[dict[str, Any]]]:
    products: list[dict[str, Any]] = [
        {
            "_id": f"{good}-{finish}",
            "name": f"{finish.title()} {good}",
            "category": category,
            "price": Decimal128(Decimal(rng.randrange(300, 12_000)) / 100),
        }
        for category, goods in _GOODS.items()
        for good in goods
        for finish in _FINISHES
    ]
    customers: list[dict[str, Any]] = [
        {
            "_id": ObjectId(rng.randbytes(12)),
            "name": f"Customer {number}",
            "address": {"city": city, "country": _CITIES[city]},
            "tags": rng.sample(["newsletter", "trade", "gift card"], rng.randrange(3)),
        }
        for number, city in enumerate(rng.choices(list(_CITIES), range(8, 0, -1), k=CUSTOMERS))
    ]
    orders = [
        {
            "_id": number,
            "customer_id": rng.choice(customers)["_id"],
            "placed": datetime(2025, 1, 1)
            + timedelta(minutes=int(rng.triangular(0, 525_600, 480_000))),
            "status": rng.choices(["delivered", "open", "returned"], [90, 6, 4])[0],
            "items": [
                {"sku": product["_id"], "quantity": rng.randint(1, 4), "price": product["price"]}
                for product in rng.sample(products, rng.randint(1, 4))
            ],
            **({"coupon": rng.choice(["SPRING", "WELCOME"])} if rng.random() < 0.1 else {}),
        }
        for number in range(1, ORDERS + 1)
    ]
    return {"products": products, "customers": customers, "orders": orders}
