"""Random rows and filters. Each filter comes with a function that judges one row, in which None is SQL's unknown."""

import operator
import re
from datetime import date

import pyarrow as pa

VALUES = {
    "tenant": ["acme", "Acme", "o'neil", "a%c", "zoë", ""],
    "level": [-1, 0, 3, 40],
    "score": [-2.5, 0.25, 0.5, 1000.0],
    "paid": [True, False],
    "since": [date(2020, 1, 1), date(2024, 2, 29)],
    "meta.region": ["eu-west", "eu_north", "us"],
}
TYPES = {
    "tenant": pa.string(),
    "level": pa.int32(),
    "score": pa.float32(),
    "paid": pa.bool_(),
    "since": pa.date32(),
    "meta": pa.struct([("region", pa.string())]),
}
OPERATORS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def random_value(random, column):
    if random.random() < 0.2:
        return None
    return {"region": random_value(random, "meta.region")} if column == "meta" else random.choice(VALUES[column])


def literal(value):
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    return f"date '{value}'" if isinstance(value, date) else str(value).lower()


def comparison(random):
    column = random.choice(list(VALUES))
    values = VALUES[column]

    def get(row):
        return (row["meta"] or {}).get("region") if column == "meta.region" else row[column]

    def known(test):
        return lambda row: None if get(row) is None else test(get(row))

    match random.choice(["compare", "compare", "in", "null", "like"]):
        case "null":
            return f"{column} IS NULL", lambda row: get(row) is None
        case "in":
            some = random.sample(values, 2)
            return f"{column} IN ({', '.join(map(literal, some))})", known(lambda value: value in some)
        case "like" if isinstance(values[0], str):
            pattern = random.choice(["a%", "%e", "eu_%", "___", "%"])
            regex = re.compile(pattern.replace("%", ".*").replace("_", "."))
            return f"{column} LIKE '{pattern}'", known(lambda value: bool(regex.fullmatch(value)))
    sign, other = random.choice(list(OPERATORS)[: 2 if column == "paid" else 6]), random.choice(values)
    return f"{column} {sign} {literal(other)}", known(lambda value: OPERATORS[sign](value, other))


def random_filter(random, depth=2):
    word = random.choice(["AND", "OR", "NOT", None]) if depth else None
    if word is None:
        return comparison(random)
    (text, test), (other_text, other) = random_filter(random, depth - 1), random_filter(random, depth - 1)
    if word == "NOT":
        return f"NOT ({text})", lambda row: None if test(row) is None else not test(row)

    def both(row):
        deciding, answers = word == "OR", {test(row), other(row)}
        return deciding if deciding in answers else None if None in answers else not deciding

    return f"({text}) {word} ({other_text})", both
