"""Questions on the help desk, each in SQL and as a pipeline on `tickets` with the same rows."""

from datetime import datetime

ONE = {"$sum": 1}
MESSAGES = {"$unwind": "$messages"}
IN_MARCH = {"$match": {"opened": {"$gte": datetime(2024, 3, 1), "$lt": datetime(2024, 4, 1)}}}
VIEW = """CREATE TEMPORARY VIEW work AS
    SELECT serial, priority, m.channel, m.minutes * 1.5::DOUBLE AS billed, m.body
    FROM tickets, unnest(messages) AS u(m)"""


def group(key, **values):
    return {"$group": {"_id": key, **values}}


def show(key, **values):
    return {"$project": {"_id": key, **values}}


def joined(collection, field):
    lookup = {"from": collection, "localField": field, "foreignField": "_id", "as": "other"}
    return [{"$lookup": lookup}, {"$unwind": "$other"}]


def having(array, **tests):
    return {"$match": {array: {"$elemMatch": tests}}}


QUESTIONS = {
    "Minutes by channel": (
        "SELECT m.channel, sum(m.minutes) FROM tickets, unnest(messages) AS u(m) GROUP BY 1",
        [MESSAGES, group("$messages.channel", n={"$sum": "$messages.minutes"})],
    ),
    "Tickets by label": (
        "SELECT label, count(*) FROM (SELECT unnest(labels) AS label FROM tickets) GROUP BY 1",
        [{"$unwind": "$labels"}, group("$labels", n=ONE)],
    ),
    "Long calls by agent": (
        "SELECT m.agent, count(*) FROM tickets, unnest(messages) AS u(m)"
        " WHERE m.channel = 'phone' AND m.minutes > 50 GROUP BY 1",
        [
            having("messages", channel="phone", minutes={"$gt": 50}),
            MESSAGES,
            {"$match": {"messages.channel": "phone", "messages.minutes": {"$gt": 50}}},
            group("$messages.agent", n=ONE),
        ],
    ),
    "Billed time through a view": (
        "SELECT priority, sum(billed) FROM work GROUP BY 1",
        [MESSAGES, group("$priority", n={"$sum": {"$multiply": ["$messages.minutes", 1.5]}})],
    ),
    "A month's minutes by team": (
        "SELECT a.team, sum(m.minutes) FROM tickets, unnest(messages) AS u(m), agents a"
        " WHERE a._id = m.agent AND opened >= '2024-03-01' AND opened < '2024-04-01' GROUP BY 1",
        [
            IN_MARCH,
            MESSAGES,
            group("$messages.agent", n={"$sum": "$messages.minutes"}),
            *joined("agents", "_id"),
            group("$other.team", n={"$sum": "$n"}),
        ],
    ),
    "Tickets by plan": (
        "SELECT a.plan, count(*) FROM tickets t JOIN accounts a ON a._id = t.account_id GROUP BY 1",
        [
            group("$account_id", n=ONE),
            *joined("accounts", "_id"),
            group("$other.plan", n={"$sum": "$n"}),
        ],
    ),
    "Cost by region": (
        "SELECT requester.place.region, max(cost), count(*) FROM tickets GROUP BY 1",
        [group("$requester.place.region", most={"$max": "$cost"}, n=ONE)],
    ),
    "Lengths of threads": (
        "SELECT priority, avg(len(messages)) FROM tickets GROUP BY 1",
        [group("$priority", n={"$avg": {"$size": "$messages"}})],
    ),
    "The first message's channel": (
        "SELECT messages[1].channel, count(*) FROM tickets GROUP BY 1",
        [group({"$first": "$messages.channel"}, n=ONE)],
    ),
    "The last agent of a month's tickets": (
        "SELECT serial, messages[-1].agent FROM tickets"
        " WHERE opened >= '2024-03-01' AND opened < '2024-04-01'",
        [IN_MARCH, show("$serial", agent={"$ifNull": [{"$last": "$messages.agent"}, None]})],
    ),
    "Tickets with most minutes": (
        "SELECT serial, list_sum(list_transform(messages, lambda m: m.minutes)) AS n"
        " FROM tickets ORDER BY n DESC, serial LIMIT 10",
        [
            show("$serial", n={"$sum": "$messages.minutes"}),
            {"$sort": {"n": -1, "_id": 1}},
            {"$limit": 10},
        ],
    ),
    "One build, by its attribute": (
        "SELECT serial, cost FROM tickets"
        " WHERE EXISTS (FROM unnest(attributes) AS u(a) WHERE a.k = 'build' AND a.v = 77)",
        [having("attributes", k="build", v=77), show("$serial", cost="$cost")],
    ),
    "One agent's chats, by a lambda": (
        "SELECT serial, priority FROM tickets"
        " WHERE len(list_filter(messages, lambda m: m.agent = 7 AND m.channel = 'chat')) > 0",
        [having("messages", agent=7, channel="chat"), show("$serial", priority="$priority")],
    ),
    "Tickets without a call": (
        "SELECT priority, count(*) FROM tickets"
        " WHERE NOT EXISTS (FROM unnest(messages) AS u(m) WHERE m.channel = 'phone') GROUP BY 1",
        [{"$match": {"messages.channel": {"$ne": "phone"}}}, group("$priority", n=ONE)],
    ),
    "One agent's messages": (
        "SELECT serial, m.body FROM tickets, unnest(messages) AS u(m) WHERE m.agent = 11",
        [
            {"$match": {"messages.agent": 11}},
            MESSAGES,
            {"$match": {"messages.agent": 11}},
            show("$serial", body="$messages.body"),
        ],
    ),
    "The latest ticket of each region": (
        "SELECT DISTINCT ON (requester.place.region) requester.place.region, subject"
        " FROM tickets ORDER BY requester.place.region, opened DESC",
        [
            group(
                "$requester.place.region",
                subject={"$top": {"sortBy": {"opened": -1}, "output": "$subject"}},
            )
        ],
    ),
    "The three dearest of each priority": (
        "SELECT priority, serial FROM (SELECT priority, serial, row_number() OVER"
        " (PARTITION BY priority ORDER BY cost DESC, serial) AS n FROM tickets) WHERE n <= 3",
        [
            group(
                "$priority",
                n={"$topN": {"n": 3, "sortBy": {"cost": -1, "serial": 1}, "output": "$serial"}},
            ),
            {"$unwind": "$n"},
        ],
    ),
    "The newest subject by priority": (
        "SELECT priority, arg_max(subject, opened) FROM tickets GROUP BY 1",
        [group("$priority", subject={"$top": {"sortBy": {"opened": -1}, "output": "$subject"}})],
    ),
    "The newest tickets, with accounts": (
        "SELECT t.serial, a.name FROM tickets t JOIN accounts a ON a._id = t.account_id"
        " ORDER BY t.opened DESC LIMIT 25",
        [
            {"$sort": {"opened": -1}},
            *joined("accounts", "account_id"),
            {"$limit": 25},
            show("$serial", name="$other.name"),
        ],
    ),
    "The newest tickets of one plan": (
        "SELECT t.serial, a.name FROM tickets t JOIN accounts a ON a._id = t.account_id"
        " WHERE a.plan = 'B' ORDER BY t.serial DESC LIMIT 10",
        [
            {"$sort": {"serial": -1}},
            *joined("accounts", "account_id"),
            {"$match": {"other.plan": "B"}},
            {"$limit": 10},
            show("$serial", name="$other.name"),
        ],
    ),
    "A search in subjects": (
        r"SELECT serial, subject FROM tickets WHERE regexp_matches(subject, 'error \d+ (on|in)')",
        [
            {"$match": {"subject": {"$regex": r"error \d+ (on|in)"}}},
            show("$serial", subject="$subject"),
        ],
    ),
    "Tickets by day, as text": (
        "SELECT strftime(opened, '%d.%m.%Y'), count(*) FROM tickets GROUP BY 1",
        [group({"$dateToString": {"date": "$opened", "format": "%d.%m.%Y"}}, n=ONE)],
    ),
    "Days until closing": (
        "SELECT priority, avg(date_diff('day', opened, closed)) FROM tickets GROUP BY 1",
        [
            group(
                "$priority",
                n={
                    "$avg": {
                        "$dateDiff": {"startDate": "$opened", "endDate": "$closed", "unit": "day"}
                    }
                },
            )
        ],
    ),
    "A week, by its epoch": (
        "SELECT priority, count(*) FROM tickets"
        " WHERE epoch_ms(seen_ms) >= '2024-06-03' AND epoch_ms(seen_ms) < '2024-06-10' GROUP BY 1",
        [
            {"$match": {"seen_ms": {"$gte": 1717372800000, "$lt": 1717977600000}}},
            group("$priority", n=ONE),
        ],
    ),
}
