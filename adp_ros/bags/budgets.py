"""Hold the figures of a profile to limits, so that a script or a test can fail on a slow run."""

from typing import NamedTuple

from adp_ros.bags.tables import Report, figures
from adp_ros.errors import AdpError, unknown


class Budget(NamedTuple):
    figure: str  # its dotted path in the report
    most: float


def parse(options: list[str]) -> list[Budget]:
    """Each option is NAME=MOST, or several of them with commas between."""
    budgets = []
    for option in options:
        for text in option.split(","):
            name, _, most = text.replace(":=", "=").replace("<=", "=").rpartition("=")
            try:
                budgets.append(Budget(name.strip(), float(most)))
            except ValueError:
                raise AdpError(f"The budget '{text}' is not of the form NAME=MOST, like overhead_ms.p99=30.") from None
    return budgets


def misses(report: Report, budgets: list[Budget]) -> list[str]:
    """A sentence for each budget that is not met."""
    found = figures(report)
    sentences = []
    for name, most in budgets:
        if name not in found:  # which must not pass as met
            main_figures = [other for other in found if not other.startswith(("stages_ms.", "topics."))]
            raise unknown("figure", name, main_figures or found)
        is_met = found[name] <= most  # a NaN meets none
        if not is_met:
            sentences.append(f"{name} is {found[name]:.4g}, over its budget of {most:g}.")
    return sentences
