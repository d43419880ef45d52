"""Numbers as people read them. One figure looks the same on every page."""

from django.utils.translation import gettext as _

NONE = "–"


def tokens(count: float | None) -> str:
    if not isinstance(count, int | float):
        return NONE
    size = abs(count)
    sign = "−" if count < 0 else ""
    for unit, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if size >= unit * 0.9995:
            return f"{sign}{size / unit:.3g}{suffix}" if size < unit * 999.5 else f"{sign}{size / unit:,.0f}{suffix}"
    return f"{sign}{size:.0f}"


def exact(count: float | None) -> str:
    return f"{count:,.0f}".replace("-", "−") if isinstance(count, int | float) else NONE


def money(dollars: float | None) -> str:
    if not isinstance(dollars, int | float):
        return NONE
    size = abs(dollars)
    if size >= 1000:
        digits = 0
    elif 0.0005 <= size < 0.0995:
        digits = 3
    else:
        digits = 2
    return f"{'−' if round(dollars, digits) < 0 else ''}${size:,.{digits}f}"


def percent(share: float | None) -> str:
    return f"{round(share * 100)}%".replace("-", "−") if isinstance(share, int | float) else NONE


def duration(seconds: float) -> str:
    if seconds < 90:
        return _("%(n)s s") % {"n": f"{seconds:.2g}"}
    if seconds < 5400:
        return _("%(n)s min") % {"n": round(seconds / 60)}
    if seconds < 129_600:
        return _("%(n)s h") % {"n": round(seconds / 3600)}
    return _("%(n)s d") % {"n": round(seconds / 86_400)}
