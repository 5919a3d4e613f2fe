"""What the oldest supported libraries cannot do themselves."""

from importlib.metadata import version

import pytest
from packaging.version import Version


def before(package, release):
    return Version(version(package)) < Version(release)


saved_by_transformers_5 = pytest.mark.skipif(
    before("transformers", "5"), reason="transformers 4 cannot read the fixture's tokenizer"
)
