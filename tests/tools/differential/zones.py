"""Random statements on times around the changes of a zone, with answers from Python's zoneinfo."""

import contextlib
import operator
from collections import Counter
from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

from differential.cases import RANGES, Case, NoAnswer

ZONES = [
    *["America/Sao_Paulo", "Australia/Lord_Howe", "Europe/Berlin", "America/New_York", "UTC"],
    *["America/St_Johns", "Asia/Kolkata", "Asia/Kathmandu", "Pacific/Chatham", "Pacific/Apia"],
]
MAPPING = """CREATE TEMPORARY MAPPING t (*, wall TIMESTAMP, instant TIMESTAMPTZ,
    seconds TIMESTAMP EPOCH SECONDS, millis TIMESTAMPTZ EPOCH MILLISECONDS)"""
# Whether each column is an instant. `seen` is inferred, and so is `v`, which also holds text.
COLUMNS = {
    "seen": True,
    "v": True,
    "instant": True,
    "millis": True,
    "wall": False,
    "seconds": False,
}
COMPARISONS = RANGES | {"=": operator.eq, "<>": operator.ne}
STARTS = {"month": 1, "day": 1, "hour": 0, "minute": 0, "second": 0, "microsecond": 0}
UNITS = ["year", "month", "day", "hour"]


def turning_points(zone):
    """The changes of the zone's offset in 2017, and the local starts of a year and a month."""
    steps = [datetime(2017, 1, 1, tzinfo=UTC) + timedelta(minutes=30 * n) for n in range(17_520)]
    offsets = [step.astimezone(zone).utcoffset() for step in steps]
    changes = [steps[n] for n in range(1, len(steps)) if offsets[n] != offsets[n - 1]]
    return changes * 2 + [datetime(2017, m, 1, tzinfo=zone).astimezone(UTC) for m in (1, 7)]


def stored(moment):
    """The fields of a document in which each column holds the moment's time in UTC."""
    dates = dict.fromkeys(COLUMNS, moment.replace(tzinfo=None))
    return dates | {"seconds": int(moment.timestamp()), "millis": round(moment.timestamp() * 1000)}


class LocalTime(Case):
    """An instant is an aware datetime in UTC here, and a wall-clock time is a naive one."""

    def __init__(self, times):
        super().__init__(times.chance)
        self.times, self.zone = times, times.zone
        self.column = self.pick(["seen", "seen", *COLUMNS])
        self.pick([self.shown] * 5 + [self.grouped] * 4 + [self.extremes, self.insert])()

    def wall(self, value):
        return value.astimezone(self.zone).replace(tzinfo=None) if value.tzinfo else value

    def instant(self, value):
        """A constant in a repeated or a skipped hour has no one meaning."""
        if value.tzinfo:
            return value
        first, second = (value.replace(tzinfo=self.zone, fold=n).astimezone(UTC) for n in (0, 1))
        if first != second:
            raise NoAnswer
        return first

    def later_instant(self, wall):
        """Of the two instants for a repeated or a skipped time, DuckDB takes the later."""
        return max(wall.replace(tzinfo=self.zone, fold=n).astimezone(UTC) for n in (0, 1))

    def truncated(self, value, unit):
        starts = dict(list(STARTS.items())[UNITS.index(unit) :])
        if not value.tzinfo:
            return value.replace(**starts)
        return self.later_instant(self.wall(value).replace(**starts))

    def term(self):
        """The SQL of a function of the column `@`, and that function."""
        unit = self.pick(UNITS)
        return self.pick(
            [
                *[("@", lambda value: value)] * 2,
                ("@::DATE", lambda value: self.wall(value).date()),
                (f"date_trunc('{unit}', @)", lambda value: self.truncated(value, unit)),
                (f"{unit}(@)", lambda value: getattr(self.wall(value), unit)),
            ]
        )

    def value(self, moment):
        moment = moment.replace(microsecond=0) if self.column == "seconds" else moment
        return moment if COLUMNS[self.column] else moment.replace(tzinfo=None)

    def bound(self, like):
        """A constant's SQL, and its value, which is an instant if it or `like` is one."""
        if isinstance(like, int):
            return self.constant(like), like
        if not isinstance(like, datetime):
            return self.pick([f"DATE '{like}'", f"'{like}'"]), like
        wall = self.wall(like)
        form = self.pick(["aware", "aware", "naive", "naive", "string", "date"])
        if form == "aware":
            aware = self.instant(like)
            return self.constant(aware.astimezone(self.pick([UTC, self.zone]))), aware
        wall = datetime.combine(wall.date(), time()) if form == "date" else wall
        value = self.instant(wall) if like.tzinfo else wall
        if form == "naive":
            return self.constant(wall), value
        return (f"DATE '{wall.date()}'" if form == "date" else f"'{wall}'"), value

    def test(self):
        sql, term = self.term()
        form = self.pick([*COMPARISONS, "=", "=", "BETWEEN", "IN"])
        near = [self.pick(self.times.moments) for _ in range(1 if form in COMPARISONS else 2)]
        bounds = [self.bound(term(self.value(moment))) for moment in sorted(near)]
        texts, values = zip(*bounds, strict=True)
        if sql.startswith("date_trunc('hour'") and COLUMNS[self.column]:
            # DuckDB turns the test into a range, which beside a repeated hour keeps other rows.
            for wall in map(self.wall, values):
                for minutes in (0, 30, 60):  # Lord Howe Island repeats half an hour.
                    self.instant(wall + timedelta(minutes=minutes))
        has_instant = any(getattr(value, "tzinfo", None) for value in values)
        values = list(map(self.instant, values)) if has_instant else values

        def function(value):
            value = term(value)
            return self.later_instant(value) if has_instant and not value.tzinfo else value

        if form == "IN":
            return f"{sql} IN ({', '.join(texts)})", lambda v: function(v) in values
        if form == "BETWEEN":
            between = f"{sql} BETWEEN {' AND '.join(texts)}"
            return between, lambda v: values[0] <= function(v) <= values[1]
        return f"{sql} {form} {texts[0]}", lambda v: COMPARISONS[form](function(v), values[0])

    def kept(self, items, count, tail=""):
        """Spells the query with so many tests, and returns each `_id` that passes with its time."""
        tests = [self.test() for _ in range(count)]
        where = " WHERE " + " AND ".join(["type = 'time'", *(sql for sql, _ in tests)])
        where = where.replace("type = 'time' AND ", "") if self.column != "v" else where
        self.sql = f"SELECT {items} FROM t{where}{tail}".replace("@", self.column)
        self.source = f"SELECT _id, type, {self.column} AS x FROM t"
        self.template = f"SELECT {items} FROM {{}}{where}{tail}".replace("@", "x")
        values = enumerate(map(self.value, self.times.moments))
        return [(id, value) for id, value in values if all(test(value) for _, test in tests)]

    def returned_term(self):
        sql, function = self.term()
        return ("@::TIMESTAMPTZ" if sql == "@" and self.column == "v" else sql), function

    def shown(self):
        sql, function = self.returned_term()
        rows = self.kept(f"_id, {sql}", self.pick([1, 1, 2]))
        self.answers = [[(id, function(value)) for id, value in rows]]

    def grouped(self):
        sql, function = self.returned_term()
        rows = self.kept(f"{sql}, count(*)", self.pick([0, 0, 1]), " GROUP BY 1")
        self.answers = [list(Counter(function(value) for _, value in rows).items())]

    def extremes(self):
        values = [value for _, value in self.kept("min(@), max(@)", self.pick([0, 1]))]
        self.answers = [[(min(values, default=None), max(values, default=None))]]

    def insert(self):
        """The document is read back through a mapping whose columns do not depend on the zone."""
        if self.column == "v":
            raise NoAnswer
        sql, value = self.bound(self.value(self.pick(self.times.moments)))
        self.sql = f"INSERT INTO t (_id, {self.column}) VALUES (1000, {sql})"
        self.check = f"SELECT {self.column} FROM as_stored WHERE _id = 1000"
        value = value if COLUMNS[self.column] else self.wall(value)
        self.answers = [[(stored(value.replace(tzinfo=UTC))[self.column],)]]


class Times:
    """The collection of one seed."""

    is_whole = True

    def __init__(self, chance, database):
        self.chance = chance
        self.zone = ZoneInfo(chance.choice(ZONES[:2] + ZONES))
        points = turning_points(self.zone)
        self.moments = [self._near(chance.choice(points)) for _ in range(60)]
        self.setup = [
            MAPPING,
            "CREATE TEMPORARY MAPPING as_stored EXTERNAL NAME t (_id BIGINT, seen TIMESTAMP,"
            " wall TIMESTAMP, instant TIMESTAMP, seconds DOUBLE, millis DOUBLE)",
        ]
        self.options = chance.choice([{"timezone": self.zone.key}, {}, {"timezone": "Asia/Tokyo"}])
        if self.options.get("timezone") != self.zone.key:
            self.setup.insert(chance.randrange(3), f"SET TimeZone = '{self.zone.key}'")
        rows = [{"_id": id, "type": "time", **stored(m)} for id, m in enumerate(self.moments)]
        database.t.insert_many([*rows, {"_id": -1, "type": "text", "v": "soon"}])
        database.u.insert_one({})
        for key in chance.sample(list(COLUMNS), chance.choice([0, 3, 6])):
            database.t.create_index(key)

    def _near(self, point):
        pick = self.chance.choice
        quarters = pick([self.chance.randint(-8, 8), self.chance.randint(-110, 110)])
        return point + timedelta(minutes=15 * quarters, milliseconds=pick([0, 0, -1, 1, 421_000]))

    def draw(self):
        while True:
            with contextlib.suppress(NoAnswer):
                return LocalTime(self)
