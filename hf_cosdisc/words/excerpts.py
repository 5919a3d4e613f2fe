"""A marked use, short enough for a table or a legend."""

from hf_cosdisc.encoding.targets import CLOSE, OPEN


def around_target(marked: str, context: int = 45) -> str:
    """The target in square brackets, with up to `context` characters on each side."""
    before, _, rest = marked.partition(OPEN)
    target, _, after = rest.rpartition(CLOSE)
    before = f"…{before[-context:]}" if len(before) > context else before
    after = f"{after[:context]}…" if len(after) > context else after
    return f"{before}[{target.replace(CLOSE, ']').replace(OPEN, '[')}]{after}"
