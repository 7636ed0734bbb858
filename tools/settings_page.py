"""Write docs/settings.md from the settings' definitions: `python tools/settings_page.py`."""

from pathlib import Path

from adp_ros.settings import SPECS
from adp_ros.settings.schema import Group

PAGE = Path(__file__).resolve().parents[1] / "docs" / "settings.md"
HEAD = """<!-- tools/settings_page.py writes this page from adp_ros/settings/schema.py. -->
# Settings

This page lists every setting. You give one as `name:=value`, or several in a file.
[Configuration](configuration.md) shows how.
"""


def page():
    lines = [HEAD]
    for group in Group:
        lines += [f"## {group.value}", "", "| Name | Default | Meaning |", "|---|---|---|"]
        for name, spec in SPECS.items():
            if spec.group is group:
                meaning = f"{spec.about} {spec.kind.allowed()}".strip()
                lines.append(f"| `{name}` | {spec.default_text or 'not set'} | {meaning} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
