"""Patterns that infer a column's content from its name."""

import re
from collections.abc import Sequence

WORD = re.compile(r"[A-Z]+(?![^\W\d_A-Z])|[A-Z]?[^\W\d_A-Z]+")
ELEMENT = re.compile(r"(.+)\[\d+\]")
# The default names that programs generate for rows and columns: 0, V1, X1, column_1.
NUMBERED = re.compile(r"(?:v|x|col|column|var)?_?(\d{1,9})", re.IGNORECASE)
# Found anywhere in the name of a column that has both coordinates in each cell.
LOCATION = re.compile(r"location|gps|geo(?!m)", re.IGNORECASE)
# As `LOCATION`, but the coordinates may also be planar.
COORDINATES = re.compile(r"coord|geom", re.IGNORECASE)
# The affix that distinguishes a pair's columns, as in `id_l` and `id_r`, or `name1` and `name2`.
SIDE = re.compile(r"(?<![^\W_])(left|right|[lrabxy])(?![^\W_])|(?<!\d)[12](?!\d)", re.IGNORECASE)

# Each of these is matched against the name's lowercase words, separated by spaces.
LATITUDE = re.compile(r".*(\b(lat|ylat|laty|breitengrad)\b|latitud).*")
LONGITUDE = re.compile(r".*(\b(lon|lng|long|xlon|xlong|lonx|längengrad)\b|longitud(?!inal)).*")
TIME_OF_DAY = re.compile(r"time ?stamp|time of day|local time|time utc|clock|uhrzeit")
SOURCE = re.compile(r"(source|src|from|origin) ?(id|node)?")
TARGET = re.compile(r"(target|dst|dest|destination|to) ?(id|node)?")
CUSTOMER = re.compile(r"(customer|client|patient|order|household|demand( point)?) ?(id|name|no)?")
SITE = re.compile(r"(site|depot|facility|warehouse|candidate|hub|plant|exemplar) ?(id|name|no)?")
AMOUNT = re.compile(r"(weight|demand|population|orders|volume|quantity)")
SIMILARITY = re.compile(r".*\b(sim|similarity|score|weight|affinity|identity)\b.*")
DISTANCE = re.compile(
    r".*(distan[cz]|dissimilarity|divergence|dist\b"
    r"|\b(length|cost|km|miles|met(er|re)s|minutes|duration|travel time|rmsd|e ?value)\b).*"
)
LABEL = re.compile(r"((true|class|cluster|target) )?(class|labels?)|target|cluster|ground truth")
POSTCODE = re.compile(r"(.* )?(zip ?(code)?|post(al)? ?code|plz)")
CONTACT = re.compile(
    r".*\b(phone|tel|telephone|mobile|fax)\b.*|phonenumber|(street|house) (no|number)"
)
KEY = re.compile(r"(.* )?(id|uuid|guid|key)")
REMARKS = re.compile(r"(remark|comment|note)s?")
PLACE_NAME = re.compile(
    r"(.* )?(name|title|address|place|site|station|town|city|county|region|state|country)"
)


def normalize_name(name: str) -> str:
    """Return the lowercase words of `name`: `decimalLatitude` gives "decimal latitude"."""
    return " ".join(WORD.findall(name)).casefold()


def has_name_like(name: str, pattern: re.Pattern[str]) -> bool:
    return pattern.fullmatch(normalize_name(name)) is not None


def is_label(name: str) -> bool:
    """Whether the column holds known classes. Numbered names such as `class_1` are features."""
    return has_name_like(name, LABEL) and not any(map(str.isdigit, get_vector_name(name) or name))


def get_vector_name(name: str) -> str | None:
    """Return `embedding` for the element name `embedding[3]`, and None for any other name."""
    element = ELEMENT.fullmatch(name)
    return element[1] if element else None


def mask_digits(name: str) -> str:
    """Replace digits with `#`, so that a series' names such as `week 1` and `week 12` are equal."""
    return re.sub(r"\d+", "#", name.casefold())


def is_default_numbering(names: Sequence[str]) -> bool:
    """Whether `names` are generated defaults that count from 0 or 1."""
    numbers = [int(match[1]) if (match := NUMBERED.fullmatch(name)) else -1 for name in names]
    return numbers in (list(range(len(names))), list(range(1, len(names) + 1)))
