"""Reads the stops from CSV, with Python's standard library."""

import csv
import io

from osier import Ctx, Delta, State


def parse(state: State, ctx: Ctx) -> Delta:
    rows = csv.DictReader(io.StringIO(state.get("csv", "").removeprefix("\ufeff")), restval="", skipinitialspace=True)
    if not {"name", "latitude", "longitude"} <= set(rows.fieldnames or []):
        raise ValueError("the input's `csv` must begin with the line: name,latitude,longitude")
    stops = []
    for row in rows:
        try:
            latitude, longitude = degrees(row["latitude"], 90), degrees(row["longitude"], 180)
        except ValueError as error:
            raise ValueError(f"line {rows.line_num} of the CSV: {error}") from None
        stops.append({"name": row["name"], "latitude": latitude, "longitude": longitude})
    return {"stops": stops}


def degrees(text: str, limit: int) -> float:
    value = float(text)
    if not -limit <= value <= limit:
        raise ValueError(f"{text} is not between -{limit} and {limit} degrees")
    return value
