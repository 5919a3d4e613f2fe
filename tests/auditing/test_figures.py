from xml.etree import ElementTree

import pytest

from hf_cosdisc import InputError
from hf_cosdisc.auditing.figures import LITERAL, frequency_axes, save_figure


def test_saved_figures_have_real_fonts(tmp_path):
    figure, (axes,) = frequency_axes("score")
    axes.set_title("$a_$ <b> Größe", **LITERAL)
    for name in "a.pdf", "a.svg", "a.PNG":
        save_figure(figure, tmp_path / name)
    pdf = (tmp_path / "a.pdf").read_bytes()
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf
    assert "$a_$ <b> Größe" in ElementTree.parse(tmp_path / "a.svg").getroot().itertext()
    assert (tmp_path / "a.PNG").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(InputError, match="png, svg, pdf"):
        save_figure(figure, tmp_path / "a.jpg")
