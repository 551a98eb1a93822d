"""Turning DOT into pictures with Graphviz's `dot` program, where it is installed."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from leakcheck.reports.files import StrPath

SUFFIXES = (".svg", ".png", ".dot")
INSTALL = "install Graphviz (apt install graphviz, brew install graphviz or conda install graphviz)"
_SECONDS = 60


class GraphvizError(RuntimeError):
    """Graphviz is missing or made no picture."""


def graph_format(path: StrPath) -> str:
    """Return "svg", "png" or "dot", by the file's ending."""
    suffix = Path(path).suffix.lower()
    if suffix not in SUFFIXES:
        raise ValueError(f"cannot draw to {os.fspath(path)!r}: end the name in .svg, .png or .dot")
    return suffix[1:]


def draw(source: str, picture_format: str) -> bytes:
    program = shutil.which("dot")
    if program is None:
        raise GraphvizError(f"Graphviz's dot program was not found: {INSTALL}")
    command = [program, f"-T{picture_format}", *(["-Gdpi=144"] if picture_format == "png" else [])]
    try:
        result = subprocess.run(command, input=source.encode(), capture_output=True, timeout=_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise GraphvizError(f"Graphviz did not run: {error}") from None
    if result.returncode or not result.stdout:
        said = " ".join(result.stderr.decode(errors="replace").split())[:200]
        raise GraphvizError(f"Graphviz failed: {said or f'exit code {result.returncode}'}")
    return result.stdout


def draw_inline(sources: Sequence[str]) -> list[str]:
    """Return an <svg> element for each graph, fit to stand side by side in one page."""
    if not sources:
        return []
    output = draw("".join(sources), "svg").decode(errors="replace")
    output = re.sub(r'<!--.*?-->\n?|<title>.*?</title>\n?|(?<=<g) id="\w+"', "", output, flags=re.DOTALL)
    pictures = re.findall(r"<svg\b.*?</svg>", output, flags=re.DOTALL)
    if len(pictures) != len(sources):
        raise GraphvizError(f"Graphviz drew {len(pictures)} of {len(sources)} graphs")
    return pictures
