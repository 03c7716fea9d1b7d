"""Reading the options that Flink's connectors have in common."""

from collections.abc import Iterable, Mapping

from panewise.errors import UsageError

CSV = tuple(
    f"csv.{name}"
    for name in ("field-delimiter", "quote-character", "disable-quote-character", "null-literal", "ignore-parse-errors")
)
JSON = tuple(
    f"json.{name}"
    for name in (
        "ignore-parse-errors",
        "timestamp-format.standard",
        "encode.decimal-as-plain-number",
        "fail-on-missing-field",
    )
)
# Only their default is supported.
_FIXED = {
    "csv.allow-comments": "false",
    "json.fail-on-missing-field": "false",
    "byte-delimiter": "10",
    "standard-error": "false",
    "raw.charset": "utf-8",
}


def require(options: Iterable[str], needed: Iterable[str], connector: str) -> None:
    given = set(options)
    if missing := [name for name in needed if name not in given]:
        raise UsageError(f"The {connector} connector needs the option {missing[0]!r}.")


def check_fixed(options: Mapping[str, str]) -> None:
    for name, default in _FIXED.items():
        if options.get(name, default).lower() != default:
            raise UsageError(f"{name!r} = {options[name]!r} is not supported. Remove the option.")


def is_true(options: Mapping[str, str], name: str) -> bool:
    if (value := options.get(name, "false").lower()) not in ("true", "false"):
        raise UsageError(f"{name!r} is {options[name]!r}, but must be 'true' or 'false'.")
    return value == "true"


def _delimiter(options: Mapping[str, str]) -> str:
    written = options.get("csv.field-delimiter", ",")
    escaped = written[:2] in ("\\t", "\\u") and len(written) in (2, 6)
    return written.encode().decode("unicode_escape") if escaped else written


def csv_reading(options: Mapping[str, str]) -> dict[str, str | None]:
    quote = "" if is_true(options, "csv.disable-quote-character") else options.get("csv.quote-character")
    return {"delimiter": _delimiter(options), "quote": quote, "null": options.get("csv.null-literal")}


def csv_writing(options: Mapping[str, str]) -> dict[str, str]:
    if options.get("csv.quote-character", '"') != '"' or is_true(options, "csv.disable-quote-character"):
        raise UsageError(
            "CSV is written with double quotes. Remove 'csv.quote-character' and 'csv.disable-quote-character'."
        )
    return {"delimiter": _delimiter(options), "null": options.get("csv.null-literal", "")}
