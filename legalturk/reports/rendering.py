"""Render Jinja templates, with filters that format numbers and escape text for Markdown and LaTeX."""

import re
from pathlib import Path
from typing import Any

import jinja2


def create_template_environment(*template_directories: Path) -> jinja2.Environment:
    """Search `template_directories` and then this package for templates. HTML templates are escaped automatically."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([*template_directories, Path(__file__).with_name("templates")]),
        autoescape=jinja2.select_autoescape(["html"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        count="{:,.0f}".format,
        percent="{:.1%}".format,
        points=lambda fraction: f"{100 * fraction:.1f}",
        loss="{:.3f}".format,
        latex=lambda text: re.sub(r"[_%]", r"\\\g<0>", text).replace("<", "$<$"),  # not a general escape
        markdown=lambda text: re.sub(r"[^\w .-]", lambda match: f"&#{ord(match[0])};", text),
    )
    return environment


_ENVIRONMENT = create_template_environment()


def render_template(template_name: str, **variables: Any) -> str:
    """Render one of this package's templates."""
    return _ENVIRONMENT.get_template(template_name).render(variables)


def get_hub_model_id(name_or_path: str | None) -> str | None:
    """Return `name_or_path`, or None if it is a local path, which a model card must not disclose."""
    return name_or_path if name_or_path and not Path(name_or_path).expanduser().exists() else None
