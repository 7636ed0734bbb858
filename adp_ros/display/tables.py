"""Rows of text, aligned for a terminal."""

Table = list[list[str]]  # the first row is the header


def as_text(table: Table) -> str:
    """The first column is aligned on the left, and the others on the right."""
    rows = []
    for row in table:
        rows.append([_printable(cell) for cell in row])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        label = row[0].ljust(widths[0])
        values = map(str.rjust, row[1:], widths[1:])
        lines.append("  ".join([label, *values]).rstrip())
    return "\n".join(lines)


def _printable(text: str) -> str:
    """Text from a bag or a data set must not be able to steer the terminal."""
    return "".join(character if character.isprintable() else "?" for character in text)
