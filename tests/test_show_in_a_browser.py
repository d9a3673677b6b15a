import pytest

from lib.classroom import show
from tests.support.browser import browser, page

__all__ = ["browser", "page"]

# What JupyterLab leaves for an output in a window of 1280 by 720, with the file browser open.
OUTPUT_WIDTH = 828
REPORT = """| Region | Current (VND) | Prior (VND) | Change | Status |
|---|--:|--:|--:|---|
| Ho Chi Minh City | 1,266,040,000 | 1,237,310,000 | +2.3% | ▲ Growth |"""
RECORD = {
    "id": "0123456789abcdef" * 4,
    "url": "http://127.0.0.1:8765/" + "x" * 60,
    "user": "admin_thiem",
    "revenue_vnd": 1_266_040_000,
}


@pytest.mark.parametrize(("content", "rows"), [("A few words.", 1), (REPORT, 2), ([RECORD], 2)])
def test_panels_stack_only_if_they_must_and_no_column_is_out_of_sight(page, content, rows):
    display = show.side_by_side({"One": content, "Other": content})
    page.set_content(f'<div style="width: {OUTPUT_WIDTH}px">{display._repr_html_()}</div>')
    assert len({panel.bounding_box()["y"] for panel in page.locator(".panel").all()}) == rows
    overflows = "boxes => boxes.some(box => box.scrollWidth > box.clientWidth)"
    assert not page.locator(".ws, .panel, .scroll").evaluate_all(overflows)
