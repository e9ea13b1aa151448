"""Regular expressions and tokens for numbers, dates and missing values.

The patterns are valid in both Python's `re` and Arrow's RE2.
"""

# Lowercase tokens that are missing values in any column, except NA among two-letter codes.
MISSING_TOKENS = frozenset(
    {"", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "nat", "null", "\\n", "?"}
)
# These can be categories, so in text columns they are missing only if a numeric column uses them.
NUMERIC_MISSING_TOKENS = MISSING_TOKENS | {
    "none",
    "nil",
    "missing",
    "-",
    "--",
    "\u2013",
    "\u2014",
    ".",
    "..",
}

# Even indices are false, and odd indices true.
BOOLEANS = ("false", "true", "no", "yes")

CURRENCY = (
    r"(?:(?:US|AU|CA|NZ|HK|MX|[ACRS])?\$|[€£¥₹₩₽₺₪₫₱₦₴฿]|zł|Kč|(?:kr|USD|EUR|GBP|JPY|CHF|CNY|INR"
    r"|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|BRL|MXN|ZAR|KRW|RUB|SGD|HKD)\b)"
)
GROUP_SEPARATOR = "[ '\u00a0\u2009\u202f\u2019]"
EXPONENT = "([eE][-+]?[0-9]+)?"
# Deliberately permissive: a match is either parsed as a number or reported as invalid.
_DIGITS = (
    f"([0-9]{{1,3}}(([.,]|{GROUP_SEPARATOR})[0-9]{{3}})+|[0-9]+|[.,][0-9]+)([.,][0-9]*)?{EXPONENT}"
)
NUMBER_LIKE = (
    f"[-+\u2212(]?({CURRENCY}{GROUP_SEPARATOR}?)?[-\u2212]?{_DIGITS}({GROUP_SEPARATOR}?({CURRENCY}|%))?[-)]?"
    "|[-+]?(?i:inf|infinity)"
)
NUMBER_WITH_UNIT = (
    f"[-+]?[0-9]+([.,][0-9]+)?{GROUP_SEPARATOR}[^0-9 ]{{1,5}}|[-+]?[0-9]+[.,][0-9]+[^0-9 .]{{1,5}}"
)

_YEAR, _MONTH, _DAY = "[12][0-9]{3}", "(?:0?[1-9]|1[0-2])", "[0-3]?[0-9]"
MONTH_NAME = (
    "(?i:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
WEEKDAY = "(?:(?i:mon|tue|wed|thu|fri|sat|sun)[A-Za-z]*,? )?"
_NTH_DAY = f"{_DAY}(?:st|nd|rd|th)?"
_ANY_YEAR = "(?:[12][0-9])?[0-9]{2}"
_TIME = (
    "(?:(?:T|,? +)[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]+)?)?(?: ?(?i:[ap]m))?"
    "(?: ?(?:Z|UTC|GMT|[-+][0-9]{2}(?::?[0-9]{2})?))?)?"
)
COMPACT_DATE = "(?:19|20)[0-9]{2}(?:0[1-9]|1[0-2])(?:0[1-9]|[12][0-9]|3[01])"
DATE = (
    f"{WEEKDAY}(?:[0-9]{{4}}-{_MONTH}-[0-3][0-9]|{_YEAR}[-/.]{_MONTH}[-/.]{_DAY}|{COMPACT_DATE}"
    f"|{_DAY}[-/]{_DAY}[-/]{_ANY_YEAR}"
    rf"|{_DAY}\.{_DAY}\.{_YEAR}|[0-3][0-9]\.[01][0-9]\.[0-9]{{2}}"
    f"|{_NTH_DAY}[-/ ]?{MONTH_NAME}[-/ ]?{_ANY_YEAR}|{MONTH_NAME}[- ]{_NTH_DAY},?[- ]{_YEAR}"
    f"|{_YEAR}[- ]{MONTH_NAME}[- ]{_DAY}){_TIME}"
    f"|{_YEAR}-(?:0[1-9]|1[0-2])|{_MONTH}/{_YEAR}|{MONTH_NAME}[- ]{_YEAR}"
)


def build_number_pattern(decimal: str) -> str:
    """Return a regex for exactly the numbers that are valid with the `decimal` mark."""
    group = "," if decimal == "." else r"\."
    whole = f"([1-9][0-9]{{0,2}}(({group}|{GROUP_SEPARATOR})[0-9]{{3}})+|[0-9]+)"
    fraction = f"[{decimal}][0-9]"
    return f"[-+]?(({whole}({fraction}*)?|{fraction}+){EXPONENT}|(?i:inf|infinity))"
