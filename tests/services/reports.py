"""Looks at lake's JSON reports."""


def kinds(report):
    return {notice["kind"] for notice in report["notices"]}
